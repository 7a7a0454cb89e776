"""The times that the law gives, as the national agreements have them. docs/books.md names the sources.

A state may shorten a window, and a municipality sets its own for an NFS-e. All times are in milliseconds.
"""

from datetime import datetime, timedelta

from fiscalstream.times import SAO_PAULO

VOIDABLE = ("nfe", "nfce")
_MINUTE = 60_000
_TO_CANCEL = {"nfe": 24 * 60 * _MINUTE, "nfce": 30 * _MINUTE, "cte": 168 * 60 * _MINUTE, "dce": 24 * 60 * _MINUTE}


def to_void(kind: str, month: str) -> int | None:
    """The last second of the 10th of the next month, in Brasília."""
    if kind not in VOIDABLE or not "1900" < month < "9999":
        return None
    next_month = datetime(int(month[:4]), int(month[5:]), 28, tzinfo=SAO_PAULO) + timedelta(days=4)
    return int(next_month.replace(day=10, hour=23, minute=59, second=59).timestamp()) * 1000


def to_cancel(kind: str, authorized_at: int) -> int | None:
    return authorized_at + _TO_CANCEL[kind] if kind in _TO_CANCEL else None
