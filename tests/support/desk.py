"""Small days at a `Table`'s desk."""

import orjson

from fiscalstream.action_requests import DismissalRequest, ExpectationRequest, VoidRequest
from fiscalstream.filters import ActionFilters, AttentionFilters, BookFilters, DeadLetterFilters, DocumentFilters
from streams.queries import closing
from tests.support import files
from tests.support.build import ISSUER, at, envelope, key, result

BOOK = {"app": "shop", "issuer_tax_id": ISSUER, "kind": "nfce", "series": "1"}


def subject(n, kind="nfce"):
    return f"shop/{kind}/7001/N{n}"


def note(n, status="Autorizada", kind="nfce", event_id=None, **fields):
    known = {"ChaveAcesso": key(n, kind), "DataEmissao": at(9)}
    known |= {"DataAutorizacao": at(10)} if status == "Autorizada" else {}
    return result(event_id or f"{n}-{status}", status, kind, f"N{n}", **known | fields)


def rejected(n, reason="778 - NCM", **more):
    return note(n, "Negada", MotivoStatus=reason, **more)


def email(event_id, n, outcome, hour, **changes):
    data = {"tipo_documento": "NFe", "documento_id": f"N{n}", "chave": key(n, "nfce")}
    data |= {"destinatarios": ["ana@example.com"], "motivo_falha": "no such mailbox"}
    return envelope(event_id, f"email.{outcome}", at(hour), **data | changes)


async def dismiss(table, **target):
    return (await table.desk.take([DismissalRequest(note="seen", **target)], None))[0]


async def void(table, first, last, **changes):
    asked = VoidRequest.of(BOOK | {"first": first, "last": last, "protocol": "135"} | changes)
    return (await table.desk.take([asked], None))[0]


async def expect(table, n, submitted_at=None, kind="nfce"):
    asked = ExpectationRequest(app="shop", kind=kind, company_id="7001", id=f"N{n}", submitted_at=submitted_at)
    return (await table.desk.take([asked], None))[0]


async def reasons(table, **filters):
    """By the subject's last segment, having checked that the counts agree."""
    items = await table.listed("attention", AttentionFilters, **filters)
    counts = await table.queries.attention_counts(AttentionFilters(**filters))
    assert sorted(counts.elements()) == sorted(item["why"] for item in items)
    return {item["subject"].rpartition("/")[2]: item["why"] for item in items}


async def play_events(table):
    await table.run(note(1), *map(rejected, (2, 3, 4)), note(9), note(10, "Inventada"), note(11, "Inventada"), note(10))
    await table.run(files.held(files.link(subject(1), key(1, "nfce"))), email("m1", 1, "failed", 11))
    await table.run(email("m9", 9, "failed", 11))


async def play_actions(table):
    """After `play_events`: one of each action that stands, and one of each that is undone."""
    letters = await table.listed("dead_letters", DeadLetterFilters)
    await dismiss(table, subject=subject(2))
    await dismiss(table, subject="shop/m1")
    await dismiss(table, dead_letter=next(one["id"] for one in letters if one["subjects"] == [subject(10)]))
    await void(table, 3, 3)
    await void(table, 5, 6)
    await expect(table, 20, at(8))
    await expect(table, 1, at(8))
    await table.run(note(6))
    for name, action in (
        ("dismissals", await dismiss(table, subject=subject(4))),
        (
            "dismissals",
            await dismiss(table, dead_letter=next(o["id"] for o in letters if o["subjects"] == [subject(11)])),
        ),
        ("voids", await void(table, 7, 7)),
        ("expected", await expect(table, 21, at(8))),
    ):
        await table.desk.undo(name, action.id)


async def answers(table):
    """All that actions have a part in, less what depends on the order of arrival."""
    queries, attention = table.queries, await table.listed("attention", AttentionFilters)
    books, _ = await closing.books(queries.router, "2026-12", BookFilters())
    found = {
        "attention": sorted([item["subject"], item["why"], item["since"], item["due"]] for item in attention),
        "books": [book.model_dump(mode="json") for book in books],
        "letters": [one["subjects"] for one in await table.listed("dead_letters", DeadLetterFilters)],
        "held": [one["id"] for one in await table.listed("documents", DocumentFilters, flag="unreadable_event")],
        "names": await queries.issuer_names(),
        "by_id": [one["id"] for one in await table.listed("documents", DocumentFilters, id_any_case="n1")],
    }
    found["letters"].sort()
    for name in ("dismissals", "voids", "expected"):
        listed = (await queries.actions(name, ActionFilters(with_undone=True))).items
        found[name] = sorted(map(orjson.loads, listed), key=lambda one: one["id"])
    return found
