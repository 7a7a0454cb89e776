"""Access keys and DPS ids: their shape, their check digit and what they say of a document."""

import re
from typing import NamedTuple

_is_sefaz_key = re.compile(r"[0-9]{6}[0-9A-Z]{12}[0-9]{26}").fullmatch
_is_nfse_key = re.compile(r"[0-9]{9}[0-9A-Z]{12}[0-9]{29}").fullmatch
_is_dps_id = re.compile(r"DPS[0-9]{8}[0-9A-Z]{12}[0-9]{22}").fullmatch
_PASTED = re.compile(r"(?:NFCE|NFSE|NFS|NFE|CTE|DCE)?([0-9A-Z]{44}|[0-9A-Z]{50})")
_WEIGHTS = [2 + position % 8 for position in range(43)]  # from the last character back
_ZEROS = ord("0") * sum(_WEIGHTS)
_PACKED_WEIGHTS = sum(weight << 16 * (42 - position) for position, weight in enumerate(_WEIGHTS))
# By the IBGE code with which an access key, or a municipality's code, begins.
_STATES = {
    "11": "RO", "12": "AC", "13": "AM", "14": "RR", "15": "PA", "16": "AP", "17": "TO", "21": "MA", "22": "PI",
    "23": "CE", "24": "RN", "25": "PB", "26": "PE", "27": "AL", "28": "SE", "29": "BA", "31": "MG", "32": "ES",
    "33": "RJ", "35": "SP", "41": "PR", "42": "SC", "43": "RS", "50": "MS", "51": "MT", "52": "GO", "53": "DF",
}  # fmt: skip


class Numbering(NamedTuple):
    model: str
    series: str
    number: str


def is_well_formed(kind: str, key: str) -> bool:
    """Whether the key has the shape of its kind, whatever its check digit."""
    return (_is_nfse_key if kind == "nfse" else _is_sefaz_key)(key) is not None


def check_digit(head: str) -> str:
    """The last character of a 44-character key, from the other 43."""
    # As in long multiplication in base 65,536, the product's middle digit is the sum of each character by its weight.
    product = int.from_bytes(head.encode("utf-16-be")) * _PACKED_WEIGHTS
    rest = ((product >> 16 * 42 & 0xFFFF) - _ZEROS) % 11
    return "0" if rest < 2 else str(11 - rest)


def issuer_and_month(key: str) -> tuple[str, str | None]:
    """The tax id and YYYY-MM in a well-formed key. The month is None if the calendar has no such month."""
    issuer, yymm = (key[6:20], key[2:6]) if len(key) == 44 else (key[9:23], key[36:40])
    return issuer, f"20{yymm[:2]}-{yymm[2:]}" if "01" <= yymm[2:] <= "12" else None


def issuer_in(key: str | None) -> str | None:
    """Of a key of any kind. None unless it is well-formed."""
    return issuer_and_month(key)[0] if key and (_is_sefaz_key(key) or _is_nfse_key(key)) else None


def state(key: str) -> str | None:
    """The state in a well-formed key, such as SP."""
    return _STATES.get(key[:2])


def issuer_and_state_of_dps(dps_id: str | None) -> tuple[str | None, str | None]:
    """From the id of the declaration that an NFS-e is issued on. Both are None unless it is well-formed."""
    return (dps_id[11:25], _STATES.get(dps_id[3:5])) if dps_id and _is_dps_id(dps_id) else (None, None)


def numbering(key: str) -> Numbering:
    """Of a well-formed key. An NFS-e's has no model and no series."""
    if len(key) == 44:
        return Numbering(key[20:22], without_leading_zeros(key[22:25]), without_leading_zeros(key[25:34]))
    return Numbering("", "", without_leading_zeros(key[23:36]))


def block(key: str) -> str:
    """A well-formed key as far as the thousands of its number."""
    return key[:31] if len(key) == 44 else key[:33]


def without_leading_zeros(text: str) -> str:
    """A number or a series in the form in which it is compared. Text with anything but digits stays as it is."""
    return (text.lstrip("0") or "0") if text.isdigit() else text


def from_pasted(text: str) -> str | None:
    """The key in text copied from a DANFE or an XML id: in groups, or after a prefix such as `NFe`."""
    found = _PASTED.fullmatch(re.sub(r"[\s./\u200b-]", "", text).upper())
    return found[1] if found else None
