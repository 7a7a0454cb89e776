from datetime import UTC, datetime, timedelta

import orjson
import pytest

from fiscalstream.models import ATTENTION_REASONS
from tests.api.fake_documents import fake_document, subject_of

ISSUER = "40000000000106"
LIST = f"/v1/attention?issuer_tax_id={ISSUER}"
OFFLINE = ("contingency_issued",)
# By name: the kind, its age in hours, what happened to it, and why it then needs attention.
CASES = {
    "authorized": ("nfce", 50, [("authorized",)], None),
    "canceled": ("nfce", 50, [("authorized",), ("canceled", 60)], None),
    "offline, with time left": ("nfce", 23, [OFFLINE], "offline_pending"),
    "offline, transmitted late": ("nfce", 50, [OFFLINE, ("authorized",)], None),
    "overdue": ("nfce", 25, [OFFLINE], "offline_overdue"),
    "long overdue": ("nfce", 50, [OFFLINE], "offline_overdue"),
    "overdue and flagged": ("nfce", 30, [OFFLINE], "offline_overdue"),
    "offline and flagged": ("nfce", 1, [OFFLINE], "flagged"),
    "offline, rejected and so flagged": ("nfce", 50, [OFFLINE, ("rejected", 2, "725 - CFOP")], "offline_rejected"),
    "rejected and flagged": ("nfe", 1, [("rejected", 2, "539 - Duplicidade")], "flagged"),
    "rejected": ("nfe", 1, [("rejected", 2, "778 - NCM \x1b[31m[bold]")], "open_rejection"),
    "cancellation requested": ("nfse", 1, [("authorized",), ("cancel_requested", 60)], "cancel_pending"),
    "cancellation refused": ("dce", 1, [("authorized",), ("cancel_rejected", 60, "501 - Prazo")], "cancel_refused"),
    "refused and flagged": ("dce", 1, [("authorized",), ("cancel_rejected", 60, "573 - Duplicidade")], "flagged"),
}


@pytest.fixture(scope="module")
async def fakes(cluster):
    made, webhooks = {}, []
    for name, (kind, hours, events, _) in CASES.items():
        made[name] = one = fake_document(kind, ISSUER, len(made) + 1, datetime.now(UTC) - timedelta(hours=hours))
        if name in ("overdue and flagged", "offline and flagged"):
            one.key = one.key[:43] + str((int(one.key[43]) + 1) % 10)
        webhooks += [one.result(*event) for event in events]
    await cluster.deliver(*webhooks)
    return made


async def test_each_document_is_listed_once_under_the_first_reason_that_fits(cluster, fakes):
    listed = [(item["document"]["subject"], item["why"]) for item in await cluster.everywhere(LIST)]
    assert sorted(listed) == sorted((subject_of(fakes[name]), case[3]) for name, case in CASES.items() if case[3])


async def test_the_oldest_comes_first_and_an_offline_note_is_as_old_as_its_issue(cluster, fakes):
    times = [datetime.fromisoformat(item["since"]) for item in await cluster.everywhere("/v1/attention")]
    assert times == sorted(times)
    since = {item["subject"]: item["since"] for item in await cluster.everywhere(LIST)}
    for name in ("long overdue", "overdue and flagged", "offline, with time left"):
        assert since[subject_of(fakes[name])] == fakes[name].at(0)


async def test_the_list_is_narrowed_by_reason_and_by_app(cluster, fakes):
    everything, published = await cluster.everywhere("/v1/attention"), await cluster.documents()
    assert all(item["document"] == published[item["document"]["subject"]] for item in everything)
    for why in set(ATTENTION_REASONS) - {"xml_missing", "no_answer", "voided_number_used"}:  # which other files list
        expected = [item for item in everything if item["why"] == why]
        assert await cluster.everywhere(f"/v1/attention?why={why}") == expected != []
    of_lab = [item for item in everything if item["document"]["app"] == "lab"]
    assert await cluster.everywhere("/v1/attention?app=lab") == of_lab != []


async def test_a_document_leaves_the_list_once_it_is_put_right(cluster):
    note, path = fake_document("nfce", "40000000000297"), "/v1/attention?issuer_tax_id=40000000000297"
    await cluster.deliver(note.result("contingency_issued"))
    assert [item["why"] for item in await cluster.everywhere(path)] == ["offline_overdue"]
    await cluster.deliver(note.result("authorized"))
    assert await cluster.everywhere(path) == []


async def test_the_command_prints_the_list_as_json_or_as_a_harmless_table(cluster, fakes, command):
    printed = await command("attention", "--issuer-tax-id", ISSUER, "--json")
    assert [orjson.loads(line) for line in printed.splitlines()] == await cluster.listing(LIST)

    _, row = (await command("attention", "--issuer-tax-id", ISSUER, "--why", "open_rejection")).splitlines()
    assert row.split()[3:] == [subject_of(fakes["rejected"]), "rejected", "778", "NCM", r"\x1b[31m[bold]"]
    assert await command("attention", "--app", "none") == "Nothing needs attention.\n"
