"""What each action does, and that every way of getting a store gives the same."""

import asyncio
from random import Random

import pytest

from fiscalstream.action_requests import DismissalRequest, RefusedError
from fiscalstream.filters import ActionFilters, DeadLetterFilters
from fiscalstream.kafka import records
from fiscalstream.lifecycle import actions
from streams.web.actions.desk import Desk
from tests.support import files
from tests.support.build import at, cancellation, delivery, key, verdict
from tests.support.desk import (
    answers,
    dismiss,
    expect,
    note,
    play_actions,
    play_events,
    reasons,
    rejected,
    subject,
    void,
)
from tests.support.seeds import seeds
from tests.support.table import TOPICS, CrashError, Table

OPEN = {"N1": "open_rejection"}


def refusal(n, **more):
    return files.refused(files.link(subject(n), key(n, "nfce")), "forbidden", is_final=True)._replace(**more)


async def refused(taking):
    with pytest.raises(RefusedError) as raised:
        await taking
    return raised.value.code, raised.value.about


@pytest.mark.parametrize(
    ("later", "listed"),
    [
        (rejected(1), {}),
        (files.refused(files.link(subject(1), key(1, "nfce"), kind="pdf"), "forbidden", is_final=True), {}),
        (rejected(1, event_id="new"), OPEN),
        (note(1), {}),
        (note(1, "Inventada"), {"N1": "flagged"}),
    ],
    ids=["a repeat", "a report", "the same rejection anew", "an authorization", "a dead letter"],
)
async def test_a_dismissal_lasts_until_a_new_event_gives_a_reason(table, later, listed):
    await table.run(rejected(1))
    published = table.read(TOPICS.status)
    await dismiss(table, subject=subject(1))
    assert (await reasons(table), table.read(TOPICS.status)) == ({}, published)
    await table.run(later)
    assert await reasons(table) == listed


async def test_a_report_ends_a_dismissal_only_with_a_new_reason(table):
    await table.run(note(1, LinkXml="https://files.example/a"), note(1, "CancelamentoNegado", DataEmissao=at(11)))
    await dismiss(table, subject=subject(1))
    await table.run(refusal(1, received_at=at(19)))
    assert await reasons(table) == {"N1": "xml_missing"}
    await dismiss(table, subject=subject(1))
    await table.run(refusal(1, event_id="again", received_at=at(20)))
    assert await reasons(table) == {}


async def test_an_event_by_access_key_ends_a_dismissal(table):
    await table.run(rejected(1, kind="nfe"))
    await dismiss(table, subject=subject(1, "nfe"))
    await table.run(verdict("v", key(1), "VALIDATION_ERROR"))
    assert await reasons(table) == OPEN


async def test_a_dismissal_does_not_cover_a_new_reason_that_was_waiting_in_the_log(table):
    await table.run(rejected(1))
    table.put(rejected(1, "225 - Schema", event_id="waiting", DataEmissao=at(11)))
    await dismiss(table, subject=subject(1))
    assert await reasons(table) == OPEN


async def test_only_a_listed_entry_as_it_was_seen_can_be_dismissed(table):
    await table.run(rejected(1), note(2))
    assert await refused(dismiss(table, subject=subject(1), version=2)) == ("changed", subject(1))
    assert await refused(dismiss(table, subject=subject(3))) == ("not_found", subject(3))
    both = [DismissalRequest(subject=subject(n), note="seen") for n in (1, 2)]
    assert await refused(table.desk.take(both, None)) == ("not_listed", subject(2))
    assert await reasons(table) == OPEN
    await dismiss(table, subject=subject(1), version=1)
    assert await refused(dismiss(table, subject=subject(1))) == ("not_listed", subject(1))


async def test_a_dismissed_letter_lets_go_of_the_document_that_claims_its_key_until_that_is_undone(table):
    await table.run(note(1, kind="nfe"), delivery(cancellation("c", key(1)).body[:-1], "c", "invoice.canceled"))
    (letter,) = await table.listed("dead_letters", DeadLetterFilters, subject=f"shop/nfe/{key(1)}")
    assert await table.listed("dead_letters", DeadLetterFilters, subject=subject(2)) == []

    class Slow:
        """Applies one hop at a time, so that an answer that does not wait for all of them would come too soon."""

        async def write(self, deliveries):
            table.put(*deliveries)
            self.task = asyncio.create_task(self.apply())

        async def apply(self):
            while waiting := table.waiting():
                await asyncio.sleep(0.03)
                await table.pipeline.handle(waiting)

    desk = Desk(table.queries, log := Slow(), "ana")
    (action,) = await desk.take([DismissalRequest(dead_letter=letter["id"], note="a copy came")], None)
    assert table.document(subject(1, "nfe"))["clearance"] == "release"
    assert await table.listed("dead_letters", DeadLetterFilters) == []
    await log.task
    await desk.undo("dismissals", action.id)
    assert table.document(subject(1, "nfe"))["clearance"] == "hold"
    assert [one["id"] for one in await table.listed("dead_letters", DeadLetterFilters)] == [letter["id"]]
    await log.task


async def test_a_letter_with_no_app_can_be_dismissed_and_one_of_two_apps_needs_its_app(table):
    await table.run(delivery(b"{}", app=""), delivery(b"x"), delivery(b"x", app="lab"))
    await dismiss(table, dead_letter=delivery(b"{}").body_hash())
    assert await refused(dismiss(table, dead_letter=delivery(b"x").body_hash())) == ("invalid", "app")
    await dismiss(table, dead_letter=delivery(b"x").body_hash(), app="lab")
    assert [one["app"] for one in await table.listed("dead_letters", DeadLetterFilters)] == ["shop"]


@pytest.mark.parametrize(
    "user", [note(3), note(3, "Cancelada"), note(3, "ContingenciaPendente"), rejected(3, "302 - Uso Denegado")]
)
async def test_a_used_number_cannot_be_voided(table, user):
    await table.run(note(1), rejected(2), user)
    assert await refused(void(table, 2, 999_999_999)) == ("number_used", "3")


async def test_a_void_settles_its_rejections_even_a_doubtful_or_keyless_one(table):
    keyless = rejected(4, ChaveAcesso=None, Numero="4", Serie="1")
    await table.run(note(1), rejected(2), rejected(3, "539 - Duplicidade"), keyless, rejected(5))
    action = await void(table, 2, 4)
    assert await reasons(table) == {"N5": "open_rejection"}
    await table.desk.undo("voids", action.id)
    assert len(await reasons(table)) == 4


@pytest.mark.parametrize("ended_by", ["a dismissal", "undoing the void"])
async def test_a_later_authorization_outranks_a_void_and_needs_attention(table, ended_by):
    await table.run(note(1), note(5), rejected(7, DataEmissao=at(11)), rejected(8, DataEmissao=at(1)))
    action = await void(table, 2, 4)
    await table.run(note(3))
    (book,) = (await answers(table))["books"]
    assert (book["voided"], book["counts"]) == ([[2, 2], [4, 4]], {"authorized": 3})
    assert list(await reasons(table)) == ["N8", "N3", "N7"]
    assert next(iter((await reasons(table, order="urgent")).items())) == ("N3", "voided_number_used")
    await (dismiss(table, subject=subject(3)) if ended_by == "a dismissal" else table.desk.undo("voids", action.id))
    assert list(await reasons(table)) == ["N8", "N7"]


async def test_a_void_needs_a_known_issuer_and_a_state_where_there_are_several(table):
    assert (await refused(void(table, 2, 2)))[0] == "not_found"
    await table.run(note(1))
    assert (await void(table, 2, 2, series="002")).state == "SP"
    assert await refused(void(table, 2, 2, state="RJ")) == ("invalid", "state")
    await table.run(note(2, ChaveAcesso=key(2, "nfce", state="52")))
    assert await refused(void(table, 2, 2)) == ("state_needed", "state")
    assert (await refused(void(table, 2, 2, state="go")))[0] == "number_used"
    assert (await void(table, 2, 2, state="SP")).state == "SP"


@pytest.mark.parametrize("kind", ["nfe", "nfce"])
async def test_an_expected_document_has_no_answer_only_until_a_result_in_either_order(table, kind):
    await table.run(note(1, kind=kind))
    for n in (1, 2, 3):
        await expect(table, n, at(8), kind)
    await expect(table, 4, None, kind)  # just now
    assert await reasons(table) == await reasons(table, issuer_tax_id=key(1)[6:20], month="2026-12")
    assert await reasons(table) == {"N2": "no_answer", "N3": "no_answer"}
    await dismiss(table, subject=subject(3, kind))
    await table.run(note(2, kind=kind))
    assert await reasons(table) == {}
    await table.run(rejected(3, kind=kind))
    assert await reasons(table) == {"N3": "open_rejection"}


async def test_expecting_again_changes_nothing(table):
    first = await expect(table, 1, at(8))
    await dismiss(table, subject=subject(1))
    assert (await expect(table, 1, at(9)), await reasons(table)) == (first, {})


async def test_an_answer_that_came_by_import_goes_when_that_is_undone(table):
    await expect(table, 1, at(8))
    await table.run(note(1)._replace(origin="import", delivery_id="batch:a"))
    assert await reasons(table) == {}
    await table.run(files.batch().undone())
    assert await reasons(table) == {"N1": "no_answer"}


@pytest.mark.parametrize("origin", ["webhook", "import", "archive"])
async def test_no_other_origin_can_pose_as_an_action(table, origin):
    await table.run(rejected(1))
    about = {"id": "a", "key": subject(1), "by": "x", "request": "r", "digest": "d", "issuers": [], "note": "n"}
    action = actions.delivery_of("shop", actions.Dismissed(**about, why="", covers=["open_rejection 778"]), at(19))
    table.put(action._replace(origin=origin), key=subject(1))
    await table.run()
    assert (await reasons(table), table.reasons()) == (OPEN, ["unsupported_version"])
    await table.run(action)
    assert await reasons(table) == {}


async def test_a_late_copy_of_an_action_does_not_outlive_its_undoing(table):
    await table.run(rejected(1))
    action = await dismiss(table, subject=subject(1))
    await table.desk.undo("dismissals", action.id)
    taken = next(one for one in table.read(TOPICS.deliveries) if b'"dismissed"' in one.value)
    await table.run(records.incoming(taken.value, taken.headers, 0)[0])
    assert (await reasons(table), (await table.queries.actions("dismissals", ActionFilters())).items) == (OPEN, [])


@pytest.mark.parametrize("seed", seeds(3))
async def test_a_replay_a_restore_and_a_rebuild_with_crashes_give_the_same(table, tmp_path, seed):
    await play_events(table)
    await play_actions(table)
    expected, chance = await answers(table), Random(seed)
    assert [one[:2] for one in expected["attention"]] == [
        ["shop/m9", "email_failed"],
        [subject(20), "no_answer"],
        [subject(4), "open_rejection"],
        [subject(6), "voided_number_used"],
    ]
    assert (expected["letters"], expected["held"]) == ([[subject(11)]], [])

    rebuilt = Table(tmp_path / "rebuilt")
    for partition in table.partitions:
        rebuilt.logs[TOPICS.deliveries, partition] = list(table.logs[TOPICS.deliveries, partition])
    while waiting := rebuilt.waiting():
        partition, batch = chance.choice(list(waiting.items()))
        rebuilt.sends_left = chance.randrange(30)
        try:
            await rebuilt.pipeline.handle({partition: batch[: chance.randint(1, 4)]})
            rebuilt.commit()
        except CrashError:
            rebuilt.start()
    assert await answers(rebuilt) == expected

    table.start()  # with an empty disk, and no commit
    assert await answers(table) == expected
    await table.run()
    assert await answers(table) == expected
