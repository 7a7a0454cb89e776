"""Times as the public records write them: UTC, ending in Z, with a fraction only where there is one."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

SAO_PAULO = ZoneInfo("America/Sao_Paulo")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def write_time(moment: datetime) -> str:
    """`moment` must be in UTC."""
    fraction = moment.microsecond
    precision = "seconds" if not fraction else "microseconds" if fraction % 1000 else "milliseconds"
    return moment.isoformat("T", precision)[:-6] + "Z"


def read_time(value: object) -> datetime | None:
    """An ISO 8601 time in UTC, which a time without an offset is taken to be. None if unreadable."""
    if not value or type(value) is not str:
        return None
    try:
        moment = datetime.fromisoformat(value)
        if moment.tzinfo is not UTC:
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
    # Serializers write an unset date as year 1 or 9999, and neither survives a change of time zone.
    return moment if 1 < moment.year < 9999 else None


@lru_cache(maxsize=256)  # a batch of records shares one timestamp
def from_millis(millis: int) -> str:
    return write_time(_EPOCH + millis * _MILLISECOND)


@lru_cache(maxsize=8192)  # a batch's times are asked for by the metrics and again by the index
def to_millis(written: str) -> int:
    return (datetime.fromisoformat(written) - _EPOCH) // _MILLISECOND


def day_in_sao_paulo(moment: datetime) -> str:
    """As YYYY-MM-DD. That city keeps Brasília time."""
    return moment.astimezone(SAO_PAULO).date().isoformat()


def month_in_sao_paulo(moment: datetime) -> str:
    """As YYYY-MM."""
    return day_in_sao_paulo(moment)[:7]
