"""Scenarios: the sequences of events that a document can go through, each with its expected outcome.

Outcomes are written out here, never computed by the lifecycle, so they are an independent check of it.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from fiscalstream.simulator.fake_document import FakeDocument
from fiscalstream.simulator.webhook import Webhook

_MINUTE, _HOUR = 60, 3600
_BAD_CFOP = "725 - Rejeicao: NFC-e com CFOP invalido"


class Outcome(NamedTuple):
    status: str
    clearance: str
    flags: tuple[str, ...] = ()


class Case(NamedTuple):
    """A scenario played for one document. `webhooks` are in the order of events. Notices alone have no outcome."""

    name: str
    subject: str
    access_key: str
    webhooks: list[Webhook]
    outcome: Outcome | None


Played = tuple[list[Webhook], Outcome | None]


class Scenario(NamedTuple):
    name: str
    kind: str
    weight: float
    play: Callable[[FakeDocument], Played]
    is_key_only: bool = False


AUTHORIZED, CANCELED = Outcome("authorized", "release"), Outcome("canceled", "hold")
REJECTED, OFFLINE = Outcome("rejected", "hold"), Outcome("contingency_pending", "release")


def _authorized(doc: FakeDocument) -> Played:
    return [doc.result("authorized")], AUTHORIZED


def _canceled(doc: FakeDocument) -> Played:
    authorization = doc.result("authorized")
    return [
        authorization,
        doc.cancellation(_HOUR) if doc.kind == "nfe" else doc.result("canceled", 20 * _MINUTE),
    ], CANCELED


def _rejected(doc: FakeDocument) -> Played:
    reason = (
        "E0312 - Código de tributação não administrado" if doc.kind == "nfse" else "225 - Rejeicao: Falha no schema"
    )
    return [doc.result("rejected", reason=reason)], REJECTED


def _corrected(doc: FakeDocument) -> Played:
    rejection = doc.result("rejected", reason="778 - Rejeicao: NCM inexistente")
    doc.issued += timedelta(minutes=10)
    doc.renumber(same_number=True)
    return [rejection, doc.result("authorized")], AUTHORIZED


def _already_at_sefaz(doc: FakeDocument) -> Played:
    rejection = doc.result("rejected", reason="539 - Rejeicao: Duplicidade de NF-e, com diferenca na chave")
    return [rejection], Outcome("rejected", "hold", ("possibly_authorized",))


def _cancel_refused(doc: FakeDocument) -> Played:
    refusal = "501 - Rejeicao: Prazo de cancelamento superior ao previsto"
    return [doc.result("authorized"), doc.result("cancel_rejected", _HOUR, refusal)], AUTHORIZED


def _offline(doc: FakeDocument) -> Played:
    doc.renumber(offline=True, same_number=True)
    return [doc.result("contingency_issued")], OFFLINE


def _offline_overdue(doc: FakeDocument) -> Played:
    doc.issued -= timedelta(hours=26)
    return _offline(doc)


def _offline_authorized(doc: FakeDocument) -> Played:
    return [*_offline(doc)[0], doc.result("authorized")], AUTHORIZED


def _offline_rejected(doc: FakeDocument) -> Played:
    webhooks = [*_offline(doc)[0], doc.result("rejected", reason=_BAD_CFOP)]
    return webhooks, Outcome("rejected", "hold", ("rejected_after_contingency",))


def _reissued(doc: FakeDocument) -> Played:
    first, _ = _canceled(doc)
    doc.renumber(offline=True)
    return [*first, doc.result("authorized")], AUTHORIZED


def _verified(doc: FakeDocument) -> Played:
    return [
        doc.result("authorized"),
        doc.verdict("VALIDATED", _MINUTE),
        doc.verdict("VALIDATION_ERROR", _HOUR),
    ], AUTHORIZED


def _denied(doc: FakeDocument) -> Played:
    webhooks = [doc.result("authorized"), doc.verdict("REJECTED", _MINUTE)]
    return webhooks, Outcome("authorized", "hold", ("verification_rejected",))


def _suppliers(doc: FakeDocument) -> Played:
    return [doc.verdict("VALIDATED", _HOUR)], AUTHORIZED


def _corrected_by_letter(doc: FakeDocument) -> Played:
    letter = doc.envelope("invoice.cce.registered", _HOUR, invoice_id=str(8800 + doc.serial), chave=doc.key, n_seq="1")
    return [doc.result("authorized"), doc.email(), letter], AUTHORIZED


def _delivered(doc: FakeDocument) -> Played:
    receipt = doc.envelope("cte.event.registered", _HOUR, event_code="110180", n_seq="1", protocolo=doc.protocol)
    return [doc.result("authorized"), receipt], AUTHORIZED


def _cancel_requested(doc: FakeDocument) -> Played:
    return [doc.result("authorized"), doc.result("cancel_requested", 10 * _MINUTE)], Outcome("cancel_pending", "hold")


def _cancel_denied(doc: FakeDocument) -> Played:
    return [*_cancel_requested(doc)[0], doc.result("cancel_denied", _HOUR, "E0822 - Prazo expirado")], AUTHORIZED


def _substituted(doc: FakeDocument) -> Played:
    """The next case is always the NFS-e that replaces this one."""
    webhooks = [doc.result("authorized"), doc.email(failure="Caixa postal inexistente")]
    return [*webhooks, doc.result("substituted", _HOUR, ChaveSubstituta=doc.substitute)], Outcome("substituted", "hold")


def _inbound(doc: FakeDocument) -> Played:
    """TF Fiscal documents these as envelopes, but documents no field of their data except `motivo`."""
    steps = ("received", "manifest_failed", "manifested", "substituted", "canceled")
    failure = {"manifest_failed": {"motivo": "Prefeitura indisponível"}}
    return [
        doc.envelope(f"nfse.inbound.{step}", n * _MINUTE, chave=doc.key, **failure.get(step, {}))
        for n, step in enumerate(steps)
    ], None


SUBSTITUTED = Scenario("nfse substituted", "nfse", 0.3, _substituted)
SUBSTITUTE = Scenario("nfse authorized", "nfse", 4, _authorized)
SCENARIOS = (
    Scenario("nfce authorized", "nfce", 58, _authorized),
    Scenario("nfce canceled", "nfce", 3, _canceled),
    Scenario("nfce rejected", "nfce", 0.5, _rejected),
    Scenario("nfce cancellation refused", "nfce", 0.3, _cancel_refused),
    Scenario("nfce offline", "nfce", 0.5, _offline),
    Scenario("nfce offline and overdue", "nfce", 0.1, _offline_overdue),
    Scenario("nfce offline then authorized", "nfce", 3, _offline_authorized),
    Scenario("nfce offline then rejected", "nfce", 0.1, _offline_rejected),
    Scenario("nfce canceled and issued again", "nfce", 0.3, _reissued),
    Scenario("nfe authorized", "nfe", 10, _authorized),
    Scenario("nfe canceled", "nfe", 3, _canceled),
    Scenario("nfe rejected then corrected", "nfe", 1.5, _corrected),
    Scenario("nfe already at SEFAZ", "nfe", 0.2, _already_at_sefaz),
    Scenario("nfe verified", "nfe", 1, _verified),
    Scenario("nfe denied on verification", "nfe", 0.1, _denied),
    Scenario("nfe with e-mail and correction letter", "nfe", 1, _corrected_by_letter),
    Scenario("nfe of a supplier", "nfe", 1, _suppliers, is_key_only=True),
    Scenario("cte delivered", "cte", 3, _delivered),
    Scenario("cte canceled", "cte", 0.5, _canceled),
    Scenario("cte rejected", "cte", 0.3, _rejected),
    Scenario("dce authorized", "dce", 3, _authorized),
    Scenario("dce canceled", "dce", 0.5, _canceled),
    Scenario("dce rejected", "dce", 0.3, _rejected),
    Scenario("dce cancellation refused", "dce", 0.2, _cancel_refused),
    Scenario("nfse canceled", "nfse", 0.5, _canceled),
    Scenario("nfse rejected", "nfse", 0.3, _rejected),
    Scenario("nfse cancellation requested", "nfse", 0.3, _cancel_requested),
    Scenario("nfse cancellation denied", "nfse", 0.5, _cancel_denied),
    Scenario("nfse of a supplier", "nfse", 0.2, _inbound, is_key_only=True),
    SUBSTITUTE,
    SUBSTITUTED,
)
