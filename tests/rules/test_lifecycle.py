"""Each rule of docs/lifecycle.md by example, in every order of arrival."""

from itertools import permutations

import pytest

from fiscalstream.lifecycle.fields import BLANK_OTHER_KEY
from tests.rules.folding import folded
from tests.support.build import at, cancellation, key, result, verdict

K1, K2, C1, C2, S1 = key(1), key(2), key(1, "nfce"), key(2, "nfce"), key(1, "nfse")
WRONG_DIGIT = K1[:43] + str((int(K1[43]) + 1) % 10)


def nfse(event_id, status, hour, **fields):
    return result(event_id, status, "nfse", AtualizadoEm=hour and at(hour), **fields)


def nfce(event_id, status, access_key=C1, **fields):
    return result(event_id, status, "nfce", ChaveAcesso=access_key, **fields)


def rejection(event_id, reason, **fields):
    return result(event_id, "Negada", MotivoStatus=reason, **fields)


def other(access_key, status, **known):
    return BLANK_OTHER_KEY | {"access_key": access_key, "status": status, **known}


def not_found(event_id, time):
    return verdict(event_id, K1, "REJECTED", time, status="NaoEncontrada")


def shows(reason):
    return {"reason": {"code": None, "message": reason}}


AUTHORIZATION = result(1, "Autorizada", ChaveAcesso=K1, DataAutorizacao=at(10), NumeroProtocolo="100")
CASES = {
    "a later stage beats a newer fact, and the rejection lends no field": (
        [AUTHORIZATION, rejection(2, "204 - Duplicidade", ChaveAcesso=K1, DataEmissao=at(12), Numero="9")],
        {"status": "authorized", "reason": None, "number": None, "flags": [], "clearance": "release"},
    ),
    "inside a stage the later fact wins": (
        [nfse(1, "Autorizada", 12), nfse(2, "EmProcessoDeCancelamento", 11)],
        {"status": "authorized"},
    ),
    "a fact with no time is the oldest": (
        [nfse(1, "Autorizada", 1), nfse(2, "EmProcessoDeCancelamento", None)],
        {"status": "authorized"},
    ),
    "a tie goes to the later row": (
        [nfse(2, "Autorizada", 11), nfse(1, "EmProcessoDeCancelamento", 11)],
        {"status": "cancel_pending", "clearance": "hold"},
    ),
    "then to a webhook over an import": (
        [rejection(1, "webhook"), rejection(2, "import")._replace(origin="import")],
        shows("webhook"),
    ),
    "then to the higher id, as a number": ([rejection(9, "nine"), rejection(10, "ten")], shows("ten")),
    "and other ids sort above numbers": ([rejection(99, "number"), rejection("0a", "text")], shows("text")),
    "an empty value erases nothing": (
        [AUTHORIZATION, result(2, "Autorizada", ChaveAcesso=K1, DataAutorizacao=at(11), NumeroProtocolo="")],
        {"authorized_at": at(11), "authorization_protocol": "100"},
    ),
    "a canceled NFC-e's date and protocol are the cancellation's": (
        [nfce(1, "Cancelada", DataAutorizacao=at(12), NumeroProtocolo="199")],
        {"canceled_at": at(12), "cancellation_protocol": "199", "authorized_at": None, "authorization_protocol": None},
    ),
    "a canceled CT-e's are the authorization's": (
        [result(1, "Cancelada", "cte", DataAutorizacao=at(12), NumeroProtocolo="100")],
        {"canceled_at": None, "authorized_at": at(12), "authorization_protocol": "100"},
    ),
    "a refusal shows while authorized, and may mean that it is canceled after all": (
        [nfce(1, "Autorizada", DataAutorizacao=at(10)), nfce(2, "CancelamentoNegado", MotivoStatus="573 - Dup")],
        {"cancel_refusal": {"code": "573", "message": "Dup"}, "flags": ["possibly_canceled"], "clearance": "hold"},
    ),
    "a refusal with no reason still shows": (
        [nfce(1, "CancelamentoNegado")],
        {"status": "authorized", "cancel_refusal": {"code": None, "message": None}},
    ),
    "a refusal goes once it is canceled": (
        [nfce(1, "Cancelada"), nfce(2, "CancelamentoNegado", MotivoStatus="573 - Dup")],
        {"status": "canceled", "cancel_refusal": None, "flags": []},
    ),
    "rejected after the goods left": (
        [nfce(1, "ContingenciaPendente", QrCode="qr"), nfce(2, "Negada")],
        {"status": "rejected", "flags": ["rejected_after_contingency"], "qr_code": "qr"},
    ),
    "a live key shows before a canceled one, which stays on the books": (
        [nfce(1, "Cancelada", Numero="1", DataAutorizacao=at(12)), nfce(2, "ContingenciaPendente", C2)],
        {"access_key": C2, "other_keys": [other(C1, "canceled", number="1", canceled_at=at(12))]},
    ),
    "two live keys are flagged, and the higher wins a tie": (
        [nfce(1, "Autorizada", C2), nfce(2, "ContingenciaPendente")],
        {"access_key": C2, "flags": ["multiple_live_keys"]},
    ),
    "a key that was only rejected used up nothing": (
        [nfce(1, "Negada", C2), nfce(2, "Autorizada")],
        {"access_key": C1, "other_keys": []},
    ),
    "any rejection can say that SEFAZ holds the number": (
        [rejection(1, "539 - x", ChaveAcesso=K1), rejection(2, "later", ChaveAcesso=K2, DataEmissao=at(9))],
        shows("later") | {"flags": ["possibly_authorized"], "access_key": K2},
    ),
    "a fact with no key counts for a key that is not rejected": (
        [nfse(1, "Autorizada", 10, ChaveAcesso=S1), nfse(2, "Cancelada", 11)],
        {"status": "canceled", "access_key": S1, "canceled_at": at(11), "month": "2026-12"},
    ),
    "and never for one that is": (
        [nfse(1, "Negada", 12, ChaveAcesso=S1), nfse(2, "Autorizada", 11)],
        {"status": "authorized", "access_key": None, "flags": []},
    ),
    "facts with no key count together": ([nfse(1, "Autorizada", 10), nfse(2, "Cancelada", 11)], {"status": "canceled"}),
    "an offline fact with no key stands alone": (
        [nfce(1, "ContingenciaPendente", None), nfce(2, "Negada", None)],
        {"status": "contingency_pending", "flags": []},
    ),
    "a malformed key gives way to a well-formed one": (
        [nfce(1, "Autorizada"), nfce(2, "Cancelada", "3526...")],
        {"status": "canceled", "access_key": C1, "flags": []},
    ),
    "a wrong check digit is a flag": (
        [result(1, "Autorizada", ChaveAcesso=WRONG_DIGIT)],
        {"flags": ["invalid_access_key"], "issuer_tax_id": "11222333000181", "clearance": "hold"},
    ),
    "with no key the month is that of São Paulo": (
        [rejection(1, "x", DataEmissao="2027-01-01T02:59:59Z")],
        {"month": "2026-12", "issuer_tax_id": None},
    ),
    "an NFS-e fact newer than the one that beat it is a contradiction": (
        [nfse(1, "Cancelada", 10), nfse(2, "Autorizada", 11)],
        {"status": "canceled", "flags": ["contradiction"]},
    ),
    "so is a cancellation before the authorization": (
        [AUTHORIZATION, cancellation(2, K1, at(9), invoice_id=88)],
        {"status": "canceled", "flags": ["contradiction"], "platform_id": "88"},
    ),
    "a rejected note that is then canceled was issued after all": (
        [rejection(1, "x", ChaveAcesso=K1, Numero="1"), cancellation(2, K1)],
        {"status": "canceled", "number": "1", "reason": None},
    ),
    "a duplicate that a check finds at SEFAZ is authorized": (
        [
            rejection(1, "204 - Duplicidade", ChaveAcesso=K1, Numero="1"),
            verdict(2, K1, "VALIDATED", at(9), protocolo={"numero": "100"}, dataAutorizacao=at(8)),
        ],
        {"status": "authorized", "clearance": "release", "reason": None, "number": "1"}
        | {"authorization_protocol": "100", "authorized_at": at(8)},
    ),
    "but only while that verdict counts": (
        [rejection(1, "x", ChaveAcesso=K1), verdict(2, K1, "VALIDATED", at(9)), verdict(3, K1, "REJECTED", at(10))],
        {"status": "rejected", "flags": ["verification_rejected"]},
    ),
    "a duplicate that a later check does not find is a plain rejection": (
        [rejection(1, "204 - x", ChaveAcesso=K1, DataEmissao=at(8)), not_found(2, at(9))],
        {"status": "rejected", "flags": []},
    ),
    "an earlier check settles nothing": (
        [rejection(1, "204 - x", ChaveAcesso=K1, DataEmissao=at(10)), not_found(2, at(9))],
        {"flags": ["possibly_authorized"]},
    ),
    "nor does it settle a number that is held under another key": (
        [rejection(1, "539 - x", ChaveAcesso=K1, DataEmissao=at(8)), not_found(2, at(9))],
        {"flags": ["possibly_authorized"]},
    ),
    "an authorized note that a check does not find is flagged": (
        [AUTHORIZATION, not_found(2, at(11))],
        {"status": "authorized", "flags": ["verification_rejected"]},
    ),
    "a denied key used up its number": (
        [rejection(2, "302 - Uso Denegado", ChaveAcesso=K2), AUTHORIZATION],
        {"access_key": K1, "other_keys": [other(K2, "rejected")]},
    ),
    "a plain rejection under a denial's old code did not": (
        [rejection(2, "302 - Rejeição: Irregularidade fiscal do destinatário", ChaveAcesso=K2), AUTHORIZATION],
        {"other_keys": []},
    ),
    "an NFS-e with no key has the issuer of its DPS, and the month of its first stage": (
        [nfse(1, "Autorizada", 10, IdentificacaoDps=f"DPS35503081{11144477735:014}00001{7:015}")],
        {"issuer_tax_id": "00011144477735", "month": "2026-12"},
    ),
    "a verdict can cancel, and then disputes nothing": (
        [AUTHORIZATION, verdict(2, K1, "REJECTED", status="cancelada")],
        {"status": "canceled", "canceled_at": None, "flags": []},
    ),
    "a rejected verdict wins a tie": (
        [verdict(2, K1, "VALIDATED", at(9)), verdict(1, K1, "REJECTED", at(9), status="Autorizada")],
        {"status": "unknown", "id": None, "number": "1", "series": "1"},
    ),
    "a platform error replaces no verdict": (
        [verdict(1, K1, "VALIDATED", at(9)), verdict(2, K1, "VALIDATION_ERROR", at(10))],
        {"status": "authorized", "clearance": "release"},
    ),
    "a key-only document may have a malformed key": (
        [cancellation(1, "35/x")],
        {"subject": "shop/nfe/35%2Fx", "status": "canceled", "flags": ["invalid_access_key"], "number": None},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    deliveries, expected = CASES[name]
    for order in permutations(deliveries):
        state = folded(order)
        assert {field: state[field] for field in expected} == expected


@pytest.mark.parametrize(
    ("kind", "code", "is_flagged"),
    [("nfe", code, True) for code in ("204", "539", "218", "562", "613", "635")]
    + [("nfce", "613", True), ("cte", "218", True), ("cte", "640", True), ("dce", "539", True)]
    + [("nfse", "E0014", True), ("nfse", "e0014", True), ("nfse", "E0010", False), ("cte", "635", False)],
)
def test_a_rejection_that_means_exists_already_is_flagged(kind, code, is_flagged):
    flags = folded([result(1, "Negada", kind, MotivoStatus=f"{code} - x")])["flags"]
    assert flags == ["possibly_authorized"] * is_flagged


@pytest.mark.parametrize(
    ("kind", "code", "is_held"),
    [("nfce", code, True) for code in ("218", "420", "573", "580")]
    + [("cte", "631", True), ("dce", "573", True), ("nfse", "E0840", True), ("nfse", "E79", True)]
    + [("nfse", "E0822", False), ("nfce", "501", False), ("cte", "580", False)],
)
def test_a_refusal_that_means_canceled_already_holds_the_goods(kind, code, is_held):
    status = "Autorizada" if kind == "nfse" else "CancelamentoNegado"
    state = folded([result(1, status, kind, MotivoStatus=f"{code} - x")])
    assert (state["flags"], state["clearance"]) == ((["possibly_canceled"], "hold") if is_held else ([], "release"))
