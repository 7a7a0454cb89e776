"""CNPJs and CPFs. Documents hold either in 14 characters, as an access key does: a CPF follows three zeros."""

import re
from itertools import cycle

_CPF_SERIES = range(910, 970)  # the NF-e series that are kept for issuers with a CPF


def parse(text: str) -> str:
    """A tax id as typed, with or without punctuation, in its 14 characters. Raises ValueError."""
    bare = re.sub(r"[\s./-]", "", text).upper()
    if not re.fullmatch(r"[0-9A-Z]{12}[0-9]{2}|[0-9]{11}", bare):
        raise ValueError("it must be a CNPJ of 14 characters or a CPF of 11 digits")
    padded = bare.zfill(14)
    if not (is_cpf(padded) or (bare == padded and is_cnpj(padded))):
        raise ValueError("its check digits are wrong: look for a typo")
    return padded


def is_cnpj(tax_id: str) -> bool:
    return tax_id == with_cnpj_digits(tax_id[:12])


def is_cpf(tax_id: str) -> bool:
    return tax_id.isdigit() and tax_id == "000" + _with_check_digits(tax_id[3:12], range(2, 12))


def with_cnpj_digits(head: str) -> str:
    """A whole CNPJ, from its first 12 characters."""
    return _with_check_digits(head, range(2, 10))


def formatted(tax_id: str, series: str | None = None) -> str:
    """With its usual punctuation. A few ids are valid as both a CNPJ and a CPF, and then the series decides."""
    if is_cpf(tax_id) and (not is_cnpj(tax_id) or (series or "").lstrip("0") in map(str, _CPF_SERIES)):
        return f"{tax_id[3:6]}.{tax_id[6:9]}.{tax_id[9:12]}-{tax_id[12:]}"
    return f"{tax_id[:2]}.{tax_id[2:5]}.{tax_id[5:8]}/{tax_id[8:12]}-{tax_id[12:]}"


def _with_check_digits(head: str, weights: range) -> str:
    """Appends two modulo 11 digits. A letter counts as its ASCII code less 48."""
    for _ in range(2):
        rest = sum((ord(character) - 48) * weight for character, weight in zip(head[::-1], cycle(weights))) % 11
        head += "0" if rest < 2 else str(11 - rest)
    return head
