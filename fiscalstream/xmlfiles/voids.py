"""Voided ranges. The request and SEFAZ's answer are both named infInut, and the answer repeats the range."""

from fiscalstream.tffiscal import access_key
from fiscalstream.xmlfiles import signatures
from fiscalstream.xmlfiles.contents import Skipped, VoidedRange
from fiscalstream.xmlfiles.parser import Element
from fiscalstream.xmlfiles.values import digits, integer, moment, tax_id, text

_VOIDED = "102"
_KINDS_BY_MODEL: dict[int | None, str] = {55: "nfe", 65: "nfce"}
_LAST_SERIES, _LAST_NUMBER = 999, 999_999_999

Range = tuple[str | None, int | None, int | None, int | None, int | None]


def read_voids(elements: list[Element]) -> list[VoidedRange | Skipped]:
    answers = {(_range(element), code): element for element in elements if (code := text(element, "cStat"))}
    requests = {_range(element): element for element in elements if not text(element, "cStat")}
    if not answers:
        return [Skipped("request") for _ in requests]
    return [_read_void(requests.get(numbers), answer) for (numbers, _), answer in answers.items()]


def _range(element: Element) -> Range:
    model, series, first, last = (integer(element, name) for name in ("mod", "serie", "nNFIni", "nNFFin"))
    return tax_id(element, "CNPJ|CPF"), model, series, first, last


def _read_void(request: Element | None, answer: Element) -> VoidedRange | Skipped:
    if text(answer, "cStat") != _VOIDED:
        return Skipped("refused")
    issuer, model, series, first, last = _range(answer)
    if not (issuer and model in _KINDS_BY_MODEL and series is not None and first and last):
        return Skipped("bad_range")
    if series > _LAST_SERIES or not first <= last <= _LAST_NUMBER:
        return Skipped("bad_range")
    year = integer(answer, "ano")
    return VoidedRange(
        kind=_KINDS_BY_MODEL[model],
        issuer_tax_id=issuer,
        state=access_key.state(digits(answer, "cUF") or ""),
        series=str(series),
        first=first,
        last=last,
        year=None if year is None else 2000 + year % 100,
        protocol=digits(answer, "nProt"),
        voided_at=moment(answer, "dhRecbto"),
        is_test=text(answer, "tpAmb") == "2",
        signature="unsigned" if request is None else signatures.check(request)[0],
    )
