"""The things that can happen to a document, each with how it must end.

Outcomes are spelled out here, never computed by the lifecycle, so they can catch it out.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from fiscalstream.simulator.paper import Paper
from fiscalstream.simulator.webhook import Webhook

_MINUTE, _HOUR = 60, 3600
_BAD_CFOP = "725 - Rejeicao: NFC-e com CFOP invalido"


class Outcome(NamedTuple):
    status: str
    clearance: str
    flags: tuple[str, ...] = ()


class Story(NamedTuple):
    """`webhooks` are in the order in which things happened. A story of notices alone has no outcome."""

    name: str
    subject: str
    access_key: str
    webhooks: list[Webhook]
    outcome: Outcome | None


Told = tuple[list[Webhook], Outcome | None]


class Plot(NamedTuple):
    name: str
    kind: str
    weight: float
    tell: Callable[[Paper], Told]
    is_key_only: bool = False


AUTHORIZED, CANCELED = Outcome("authorized", "release"), Outcome("canceled", "hold")
REJECTED, OFFLINE = Outcome("rejected", "hold"), Outcome("contingency_pending", "release")


def _authorized(p: Paper) -> Told:
    return [p.result("authorized")], AUTHORIZED


def _canceled(p: Paper) -> Told:
    authorization = p.result("authorized")
    return [authorization, p.cancellation(_HOUR) if p.kind == "nfe" else p.result("canceled", 20 * _MINUTE)], CANCELED


def _rejected(p: Paper) -> Told:
    reason = "E0312 - Código de tributação não administrado" if p.kind == "nfse" else "225 - Rejeicao: Falha no schema"
    return [p.result("rejected", reason=reason)], REJECTED


def _corrected(p: Paper) -> Told:
    rejection = p.result("rejected", reason="778 - Rejeicao: NCM inexistente")
    p.issued += timedelta(minutes=10)
    p.renumber(same_number=True)
    return [rejection, p.result("authorized")], AUTHORIZED


def _already_at_sefaz(p: Paper) -> Told:
    rejection = p.result("rejected", reason="539 - Rejeicao: Duplicidade de NF-e, com diferenca na chave")
    return [rejection], Outcome("rejected", "hold", ("possibly_authorized",))


def _cancel_refused(p: Paper) -> Told:
    refusal = "501 - Rejeicao: Prazo de cancelamento superior ao previsto"
    return [p.result("authorized"), p.result("cancel_rejected", _HOUR, refusal)], AUTHORIZED


def _offline(p: Paper) -> Told:
    p.renumber(offline=True, same_number=True)
    return [p.result("contingency_issued")], OFFLINE


def _offline_overdue(p: Paper) -> Told:
    p.issued -= timedelta(hours=26)
    return _offline(p)


def _offline_authorized(p: Paper) -> Told:
    return [*_offline(p)[0], p.result("authorized")], AUTHORIZED


def _offline_rejected(p: Paper) -> Told:
    webhooks = [*_offline(p)[0], p.result("rejected", reason=_BAD_CFOP)]
    return webhooks, Outcome("rejected", "hold", ("rejected_after_contingency",))


def _reissued(p: Paper) -> Told:
    first, _ = _canceled(p)
    p.renumber(offline=True)
    return [*first, p.result("authorized")], AUTHORIZED


def _verified(p: Paper) -> Told:
    return [p.result("authorized"), p.verdict("VALIDATED", _MINUTE), p.verdict("VALIDATION_ERROR", _HOUR)], AUTHORIZED


def _denied(p: Paper) -> Told:
    webhooks = [p.result("authorized"), p.verdict("REJECTED", _MINUTE)]
    return webhooks, Outcome("authorized", "hold", ("verification_rejected",))


def _suppliers(p: Paper) -> Told:
    return [p.verdict("VALIDATED", _HOUR)], AUTHORIZED


def _corrected_by_letter(p: Paper) -> Told:
    letter = p.envelope("invoice.cce.registered", _HOUR, invoice_id=str(8800 + p.serial), chave=p.key, n_seq="1")
    return [p.result("authorized"), p.email(), letter], AUTHORIZED


def _delivered(p: Paper) -> Told:
    receipt = p.envelope("cte.event.registered", _HOUR, event_code="110180", n_seq="1", protocolo=p.protocol)
    return [p.result("authorized"), receipt], AUTHORIZED


def _cancel_requested(p: Paper) -> Told:
    return [p.result("authorized"), p.result("cancel_requested", 10 * _MINUTE)], Outcome("cancel_pending", "hold")


def _cancel_denied(p: Paper) -> Told:
    return [*_cancel_requested(p)[0], p.result("cancel_denied", _HOUR, "E0822 - Prazo expirado")], AUTHORIZED


def _substituted(p: Paper) -> Told:
    """The next story is always its substitute's."""
    webhooks = [p.result("authorized"), p.email(failure="Caixa postal inexistente")]
    return [*webhooks, p.result("substituted", _HOUR, ChaveSubstituta=p.substitute)], Outcome("substituted", "hold")


def _inbound(p: Paper) -> Told:
    """TF Fiscal documents these as envelopes, but of their data only `motivo`."""
    steps = ("received", "manifest_failed", "manifested", "substituted", "canceled")
    failure = {"manifest_failed": {"motivo": "Prefeitura indisponível"}}
    return [
        p.envelope(f"nfse.inbound.{step}", n * _MINUTE, chave=p.key, **failure.get(step, {}))
        for n, step in enumerate(steps)
    ], None


SUBSTITUTED = Plot("nfse substituted", "nfse", 0.3, _substituted)
SUBSTITUTE = Plot("nfse authorized", "nfse", 4, _authorized)
PLOTS = (
    Plot("nfce authorized", "nfce", 58, _authorized),
    Plot("nfce canceled", "nfce", 3, _canceled),
    Plot("nfce rejected", "nfce", 0.5, _rejected),
    Plot("nfce cancellation refused", "nfce", 0.3, _cancel_refused),
    Plot("nfce offline", "nfce", 0.5, _offline),
    Plot("nfce offline and overdue", "nfce", 0.1, _offline_overdue),
    Plot("nfce offline then authorized", "nfce", 3, _offline_authorized),
    Plot("nfce offline then rejected", "nfce", 0.1, _offline_rejected),
    Plot("nfce canceled and issued again", "nfce", 0.3, _reissued),
    Plot("nfe authorized", "nfe", 10, _authorized),
    Plot("nfe canceled", "nfe", 3, _canceled),
    Plot("nfe rejected then corrected", "nfe", 1.5, _corrected),
    Plot("nfe already at SEFAZ", "nfe", 0.2, _already_at_sefaz),
    Plot("nfe verified", "nfe", 1, _verified),
    Plot("nfe denied on verification", "nfe", 0.1, _denied),
    Plot("nfe with e-mail and correction letter", "nfe", 1, _corrected_by_letter),
    Plot("nfe of a supplier", "nfe", 1, _suppliers, is_key_only=True),
    Plot("cte delivered", "cte", 3, _delivered),
    Plot("cte canceled", "cte", 0.5, _canceled),
    Plot("cte rejected", "cte", 0.3, _rejected),
    Plot("dce authorized", "dce", 3, _authorized),
    Plot("dce canceled", "dce", 0.5, _canceled),
    Plot("dce rejected", "dce", 0.3, _rejected),
    Plot("dce cancellation refused", "dce", 0.2, _cancel_refused),
    Plot("nfse canceled", "nfse", 0.5, _canceled),
    Plot("nfse rejected", "nfse", 0.3, _rejected),
    Plot("nfse cancellation requested", "nfse", 0.3, _cancel_requested),
    Plot("nfse cancellation denied", "nfse", 0.5, _cancel_denied),
    Plot("nfse of a supplier", "nfse", 0.2, _inbound, is_key_only=True),
    SUBSTITUTE,
    SUBSTITUTED,
)
