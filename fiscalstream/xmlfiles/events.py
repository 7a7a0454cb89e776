"""Events. SEFAZ's come as a request and an answer, both named infEvento. An NFS-e's answer holds its request."""

from typing import Literal

from fiscalstream.xmlfiles import signatures
from fiscalstream.xmlfiles.contents import Event, Skipped
from fiscalstream.xmlfiles.notes import KEY, kind_of_key, unusable
from fiscalstream.xmlfiles.parser import Element
from fiscalstream.xmlfiles.values import digits, integer, local_name, moment, text

_REGISTERED = ("135", "136", "155")
_EFFECTS: dict[str, Literal["canceled", "substituted", "corrected"]] = {
    "110110": "corrected",
    "110111": "canceled",
    "110112": "canceled",  # an NFC-e, because another was issued for the same sale
}
_NFSE_EFFECTS: dict[str, Literal["canceled", "substituted"]] = {
    "e101101": "canceled",
    "e105102": "substituted",
    "e105104": "canceled",  # after the municipality's review
    "e305101": "canceled",  # by the municipality itself
}


Identity = tuple[str | None, str | None, int | None]  # access key, type and sequence


def read_events(elements: list[Element]) -> list[Event | Skipped]:
    """An answer is proof even without its request, as when a program appends it to the canceled note."""
    found: list[Event | Skipped] = []
    requests: dict[Identity, Element] = {}
    answers: dict[Identity, Element] = {}
    for element in elements:
        if (request := element.find("{*}pedRegEvento/{*}infPedReg")) is not None:
            found.append(_read_nfse_event(element, request))
        elif text(element, "chMDFe"):
            continue
        elif (code := text(element, "cStat")) is None:
            requests[_identity(element)] = element
        elif code in _REGISTERED or _identity(element) not in answers:
            answers[_identity(element)] = element
    unanswered = 0
    for identity, request in requests.items():
        if (answer := _take_answer(answers, identity)) is None:
            unanswered += 1
        else:
            found.append(_read_event(request, answer))
    # A request that is filed with another note's answer proves nothing about either note.
    keys = {key for key, _, _ in requests}
    misfiled = {identity for identity in answers if unanswered and identity[0] not in keys}
    found += [Skipped("protocol_of_another_key" if misfiled else "request")] * unanswered
    return found + [_read_event(None, answer) for identity, answer in answers.items() if identity not in misfiled]


def _identity(element: Element) -> Identity:
    return text(element, KEY), text(element, "tpEvento"), integer(element, "nSeqEvento")


def _take_answer(answers: dict[Identity, Element], identity: Identity) -> Element | None:
    """An answer need not repeat all of its request's identity."""
    key, event_type, _ = identity
    closest_first = (identity, (key, event_type, None), (key, None, None), (None, None, None))
    return next((answers.pop(one) for one in closest_first if one in answers), None)


def _read_event(request: Element | None, answer: Element) -> Event | Skipped:
    key, event_type, sequence = _identity(answer if request is None else request)
    if text(answer, "cStat") not in _REGISTERED:
        return Skipped("refused")
    if not key or (kind := kind_of_key(key)) is None or kind == "nfse":
        return unusable(key or "")
    if not event_type or event_type not in _EFFECTS:
        return Skipped("other_event")
    return Event(
        kind=kind,
        access_key=key,
        effect=_EFFECTS[event_type],
        type=event_type,
        sequence=sequence or 1,
        protocol=digits(answer, "nProt"),
        registered_at=moment(answer, "dhRegEvento") or (None if request is None else moment(request, "dhEvento")),
        substituted_by=None,
        is_test=text(answer if request is None else request, "tpAmb") == "2",
        signature="unsigned" if request is None else signatures.check(request)[0],
    )


def _read_nfse_event(answer: Element, request: Element) -> Event | Skipped:
    key = text(request, "chNFSe") or ""
    if kind_of_key(key) != "nfse":
        return Skipped("bad_key")
    name = next((name for name in map(local_name, request) if name in _NFSE_EFFECTS), None)
    if name is None:
        return Skipped("other_event")
    substitute = text(request, "e105102/chSubstituta") or ""
    return Event(
        kind="nfse",
        access_key=key,
        effect=_NFSE_EFFECTS[name],
        type=name[1:],
        sequence=integer(answer, "nSeqEvento") or 1,
        protocol=None,
        registered_at=moment(answer, "dhProc") or moment(request, "dhEvento"),
        substituted_by=substitute if kind_of_key(substitute) == "nfse" else None,
        is_test=text(request, "tpAmb") == "2",
        signature=signatures.check(answer)[0],
    )
