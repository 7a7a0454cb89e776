"""Documents by their day of issue, and by several statuses."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from fiscalstream.times import SAO_PAULO
from tests.api.fake_documents import fake_document, subject_of

TAX_ID = "40000000000160"


async def subjects(cluster, query):
    return {document["subject"] for document in await cluster.listing(f"/v1/documents?{query}")}


async def test_any_range_of_days_in_brasilia_finds_just_its_documents(cluster):
    chance, new_year = Random(1), datetime(2026, 1, 1, 3, tzinfo=UTC)
    times = [new_year + timedelta(hours=chance.randrange(-9000, 9000)) for _ in range(60)]
    times += [new_year, new_year - timedelta(seconds=1), datetime(2018, 12, 1, 2, 30, tzinfo=UTC)]  # in summer time
    made = [fake_document("nfce", TAX_ID, n, issued, "dates") for n, issued in enumerate(times, 1)]
    undated = fake_document("cte", TAX_ID, company="dates").result("rejected", DataEmissao=None)
    await cluster.play([*(one.result("authorized") for one in made), undated])
    await cluster.play([one.result("canceled", 60) for one in made[::3]])
    days = {subject_of(one): one.issued.astimezone(SAO_PAULO).date().isoformat() for one in made}
    assert list(days.values())[-3:] == ["2026-01-01", "2025-12-31", "2018-12-01"]

    ranges = [sorted(chance.choices(list(days.values()), k=2)) for _ in range(25)]
    ranges += [[day, day] for day in ("2026-01-01", "2025-12-31", "2018-12-01", "2018-11-30")]
    for first, last in [*ranges, ["2026-01-01", None], [None, "2025-12-31"], ["0001-01-01", "9999-12-31"]]:
        query = "company_id=dates" + f"&issued_from={first}" * bool(first) + f"&issued_to={last}" * bool(last)
        expected = {subject for subject, day in days.items() if (first or day) <= day <= (last or day)}
        assert await subjects(cluster, query) == expected, query


async def test_several_statuses_give_the_documents_of_each(cluster):
    rejected, canceled = [await subjects(cluster, f"status={status}") for status in ("rejected", "canceled")]
    assert rejected
    assert canceled
    for query in (
        "status=rejected,canceled",
        "status=rejected&status=canceled",
        "status=canceled,%20rejected,canceled",
    ):
        assert await subjects(cluster, query) == rejected | canceled


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("issued_from=31/12/2026", "issued_from is not valid: it must be a day"),
        ("issued_to=2026-02-30", "issued_to is not valid: it must be a day"),
        ("issued_to=2026-12-31T00:00:00Z", "issued_to is not valid: it must be a day"),
        ("issued_from=2026-12-02&issued_to=2026-12-01", "issued_from is later than issued_to"),
        ("status=rejected,lost", "status is not valid"),
        ("status=", "status is not valid"),
    ],
)
async def test_an_impossible_day_or_status_is_named(cluster, query, said):
    status, problem = await cluster.view(f"/v1/documents?{query}")
    assert (status, said in problem["detail"]) == (400, True), problem
