"""An entry's times, the list's orders and filters, imports and e-mails."""

from datetime import UTC, datetime, timedelta

import pytest

from fiscalstream.filters import AttentionFilters
from fiscalstream.lifecycle import deadlines
from fiscalstream.models import AttentionItem
from fiscalstream.times import from_millis, write_time
from tests.support import files
from tests.support.build import at, key, verdict
from tests.support.desk import dismiss, email, note, reasons, rejected, subject

OFFLINE, TENTH, NEXT_DAY = "ContingenciaPendente", "2027-01-11T02:59:59Z", "2026-12-11T{:02}:00:00Z".format
NFSE = {"kind": "nfse", "ChaveAcesso": key(1, "nfse")}
REFUSAL = note(1, "CancelamentoNegado", "dce", DataEmissao=at(11))
REQUEST = note(1, "EmProcessoDeCancelamento", AtualizadoEm=at(15), **NFSE)


def twice(kind):
    again = note(1, kind=kind, event_id="again", ChaveAcesso=key(2, kind), DataAutorizacao=at(12))
    return [note(1, kind=kind), again]


@pytest.mark.parametrize(
    ("deliveries", "why", "since", "due"),
    [
        ([rejected(1)], "open_rejection", at(9), TENTH),
        ([rejected(1, kind="nfe")], "open_rejection", at(9), TENTH),
        ([rejected(1, kind="cte")], "open_rejection", at(9), None),
        ([rejected(1, ChaveAcesso=None)], "open_rejection", at(9), None),
        ([rejected(1, "302 - Uso Denegado")], "open_rejection", at(9), None),
        ([rejected(1, "539 - Duplicidade")], "flagged", at(9), None),
        ([note(1, OFFLINE)], "offline_overdue", at(9), NEXT_DAY(9)),
        ([note(1, OFFLINE), rejected(1)], "offline_rejected", at(9), NEXT_DAY(9)),
        (twice("nfe"), "flagged", at(12), NEXT_DAY(10)),
        (twice("nfce"), "flagged", at(12), "2026-12-10T10:30:00Z"),
        (twice("cte"), "flagged", at(12), "2026-12-17T10:00:00Z"),
        ([note(1, kind="nfe"), verdict("v", key(1), "REJECTED", at(14))], "flagged", at(14), None),
        ([note(1, kind="dce"), REFUSAL], "cancel_refused", at(11), NEXT_DAY(10)),
        ([note(1, **NFSE), REQUEST], "cancel_pending", at(15), None),
    ],
)
async def test_since_and_due_follow_the_vendors_dates_whatever_is_sent_again(table, deliveries, why, since, due):
    for round in (deliveries, [one._replace(event_id=one.event_id + "b") for one in deliveries]):
        await table.run(*round)
        (item,) = await table.listed("attention", AttentionFilters)
        assert (item["why"], item["since"], item["due"]) == (why, since, due)
        table.clock += 3_600_000


def test_the_tenth_ends_in_brasilia():
    assert [from_millis(deadlines.to_void("nfe", month)) for month in ("2027-01", "2018-10")] == [
        "2027-02-11T02:59:59Z",
        "2018-11-11T01:59:59Z",  # in summer time
    ]


async def test_the_urgent_order_and_the_overdue_counts(table):
    now = datetime.now(UTC)
    recent, this_month = write_time(now - timedelta(hours=1)), key(5, "nfce", month=f"{now:%y%m}")
    await table.run(rejected(1, kind="cte", DataEmissao=at(1)), rejected(2, ChaveAcesso=key(2, "nfce", month="2001")))
    await table.run(note(3, OFFLINE, DataEmissao=recent), note(4, OFFLINE, DataEmissao=recent))
    await table.run(rejected(4, DataEmissao=recent), rejected(5, ChaveAcesso=this_month, DataEmissao=at(2)))
    assert list(await reasons(table))[:3] == ["N1", "N5", "N2"]
    assert list((await reasons(table, order="urgent")).items()) == [
        ("N4", "offline_rejected"),
        ("N3", "offline_pending"),
        *((name, "open_rejection") for name in ("N2", "N5", "N1")),
    ]
    assert (await table.queries.attention_totals())[1] == {"open_rejection": 1}
    assert await reasons(table, month="2020-01") == await reasons(table, subject=subject(2)) == {"N2": "open_rejection"}


@pytest.mark.parametrize(("days", "listed"), [(6, {"N1": "open_rejection"}), (8, {})])
async def test_a_rejection_that_was_old_when_imported_needs_nobody_until_a_webhook_repeats_it(table, days, listed):
    await table.run(rejected(1)._replace(origin="import", received_at=f"2026-12-{10 + days}T09:00:00Z"))
    assert await reasons(table) == listed
    await table.run(rejected(1, event_id="live"))
    assert await reasons(table) == {"N1": "open_rejection"}


async def test_a_failed_email_has_its_document_and_ends_with_a_later_success_of_the_same(table):
    await table.run(
        note(1), email("a", 1, "failed", 12), email("earlier", 1, "sent", 11), email("other", 2, "sent", 13)
    )
    await table.run(email("namesake", 1, "sent", 13, chave=key(1, issuer="99888777000100")))
    (item,) = await table.listed("attention", AttentionFilters)
    assert (item["subject"], item["why"], item["since"]) == ("shop/a", "email_failed", at(12))
    assert item["document"] == table.document(subject(1))
    assert item["email"] == {"event_id": "a", "recipients": ["ana@example.com"], "reason": "no such mailbox"}

    await table.run(email("b", 1, "failed", 13))
    assert await reasons(table) == {"b": "email_failed"}
    await dismiss(table, subject="shop/b")
    assert await reasons(table) == {}
    await table.run(email("c", 1, "failed", 14, chave=None))
    assert await reasons(table) == {"c": "email_failed"}
    await table.run(email("d", 1, "sent", 14))
    assert await reasons(table) == {}


async def test_a_failed_email_of_an_unknown_document_has_a_blank_one(table):
    odd = {"destinatarios": {"a": 1.5}, "motivo_falha": [], "documento_id": None, "tipo_documento": 7, "chave": 1e99}
    await table.run(email("a", 1, "failed", 12, chave=None, tipo_documento="NFSe"), email("b", 2, "failed", 13, **odd))
    first, second = [AttentionItem(**item) for item in await table.listed("attention", AttentionFilters)]
    assert (first.document.version, first.document.kind, first.document.id) == (0, "nfse", "N1")
    assert (second.document.id, second.email.recipients) == (None, [])


async def test_an_undone_import_takes_its_void_back_and_so_its_rejection_returns(table):
    run = files.batch()
    await table.run(rejected(1), files.void(run, 1, 1))
    assert await reasons(table) == {}
    await table.run(files.batch(hour=20).undone())
    assert await reasons(table) == {"N1": "open_rejection"}
