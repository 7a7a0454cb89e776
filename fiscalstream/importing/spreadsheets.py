"""What a spreadsheet makes of an id that it takes for a number, a date or a formula."""

import re

_EXACT_DIGITS = 15  # it writes the rest as zeros
_MONTH = "(?:jan|fe[bv]|mar|a[bp]r|ma[iy]|jun|jul|a[gu][go]|se[pt]|o[cu]t|nov|de[cz])"
_DAMAGE = [
    (re.compile(pattern, re.IGNORECASE).fullmatch, damage)
    for pattern, damage in (
        (r"\d(?:[.,]\d+)?E[+-]\d+|\d[.,]\d+E\d+", "rounded"),
        (r"\d+[.,]0+", "given decimals"),
        (r"\d{1,3}(?:[.,'\s]\d{3})+(?:[.,]0+)?", "given thousands separators"),
        (rf"(?:\d\d?[/-])?{_MONTH}[/-]\d{{2,4}}|\d\d?[/-]{_MONTH}|\d\d?/\d\d?/\d{{4}}(?: .*)?", "turned into a date"),
        (r"#[A-ZÚ/0]+[!?]|#N/[AD]|#+", "replaced by an error"),
    )
]
_is_kept_as_text = re.compile(r"""="(.*)"|'([^']*)""").fullmatch


def damage_to(text: str) -> str | None:
    """Worded to follow "a spreadsheet has". Lost leading zeros leave no trace."""
    return next((damage for matches, damage in _DAMAGE if matches(text)), None)


def may_be_rounded(text: str) -> bool:
    """This is only a suspicion: one genuine number of 16 digits in ten looks like this too."""
    return len(text) > _EXACT_DIGITS and text.isdecimal() and not text[_EXACT_DIGITS:].strip("0")


def as_shown(cell: str) -> str:
    """Without the space around it, or the `="007"` or `'007` by which an export keeps a number as text."""
    cell = cell.strip("\ufeff").strip()  # files that were joined have a byte order mark in the middle
    guarded = _is_kept_as_text(cell)
    return (guarded[1] or guarded[2] or "") if guarded else cell
