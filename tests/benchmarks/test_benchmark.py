"""The benchmark's own checks and arithmetic. Nothing here is timed."""

import asyncio
import re
from xml.etree import ElementTree

import orjson
import pytest

from benchmarks import chart, checks, report, sizing, tables, waits
from benchmarks.contenders import CONTENDERS, ROOT
from benchmarks.load import Load
from benchmarks.meters import percentile
from benchmarks.ratios import RATIOS
from benchmarks.results import Results
from benchmarks.traffic import Traffic
from fiscalstream.simulator import Outcome, Webhook


async def topic(records):
    for key, value in records:
        yield key.encode(), orjson.dumps(value)


def status(subject, version, status, clearance="release"):
    document = {"version": version, "status": status, "clearance": clearance, "flags": []}
    return subject, {"data": {"document": document}}


def saved(directory, **parts):
    for name, figures in parts.items():
        (directory / f"{name}.json").write_bytes(orjson.dumps({"figures": figures}))
    return Results(directory)


OUTCOMES = {"a": Outcome("canceled", "hold"), "b": Outcome("authorized", "release")}
WHOLE = [status("a", 1, "authorized"), status("b", 1, "authorized"), status("a", 2, "canceled", "hold")]


@pytest.mark.parametrize(
    "wrong",
    [WHOLE[:2], WHOLE[::2], WHOLE[1:], [*WHOLE, WHOLE[1]], [*WHOLE, status("c", 1, "authorized")]],
    ids=["stale", "missing", "version skipped", "repeated", "invented"],
)
async def test_the_whole_job_fails_on_wrong_output(wrong):
    await checks.whole_job(topic([*WHOLE, status("key", 1, "merged")]), OUTCOMES)
    with pytest.raises(checks.WrongOutputError):
        await checks.whole_job(topic(wrong), OUTCOMES)


async def test_two_contenders_may_differ_in_versions_but_in_no_field():
    ours = await checks.last_documents(topic([*WHOLE, status("key", 1, "merged")]))
    assert ours == await checks.last_documents(topic([status("a", 1, "canceled", "hold"), WHOLE[1]]))
    assert ours != await checks.last_documents(topic([status("a", 2, "canceled"), WHOLE[1]]))


SMALL = [("a", {"event_id": str(n), "version": n, "latest": {"n": n}}) for n in (1, 2)]


@pytest.mark.parametrize(
    "wrong",
    [SMALL[:1], SMALL[::-1], [*SMALL, SMALL[0]], [SMALL[0], ("a", SMALL[1][1] | {"latest": {}})]],
    ids=["missing", "out of order", "not deduplicated", "another payload"],
)
async def test_the_small_job_fails_on_wrong_output(wrong):
    job = checks.SmallJob()
    for n in (1, 2, 1):
        job.given(b"a", str(n), orjson.dumps({"n": n}))
    assert job.records == 2
    await job.check(topic(SMALL))
    with pytest.raises(checks.WrongOutputError):
        await job.check(topic(wrong))


CSV = ["access_key,month,status", "1,2026-11,authorized", "2,2026-11,canceled"]


@pytest.mark.parametrize(
    "wrong",
    [CSV[:2], [*CSV, CSV[1]], [*CSV, "3,2026-12,authorized"], [*CSV[:2], "2,2026-11,authorized"]],
    ids=["cut short", "repeated", "another month", "stale"],
)
def test_the_export_fails_on_wrong_rows(wrong):
    statuses = {"1": "authorized", "2": "canceled"}
    assert checks.export(CSV, "2026-11", statuses) == 2
    with pytest.raises(checks.WrongOutputError):
        checks.export(wrong, "2026-11", statuses)


async def test_a_load_fails_on_any_answer_but_200():
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        with pytest.raises(checks.WrongOutputError, match="503"):
            await Load([b"POST / HTTP/1.1\r\n\r\n"]).run(server.sockets[0].getsockname()[1], 1)


def test_every_contender_gets_the_same_days_and_no_day_repeats_an_event():
    one, other = Traffic(), Traffic()
    days = [one.day(50).webhooks for _ in range(2)]
    assert days == [other.day(50).webhooks for _ in range(2)]
    assert not {webhook.event_id for webhook in days[0]} & {webhook.event_id for webhook in days[1]}


def test_a_wait_counts_from_when_its_event_was_first_due():
    webhook, record = Webhook("nfce.authorized", "7", b""), orjson.dumps({"data": {"cause": {"event_id": "7"}}})
    assert waits.to_status([(1, webhook), (3, webhook)], [(4, record)]) == [(1, 3)]
    assert percentile(range(1, 201), 0.99) == 198


@pytest.mark.parametrize(("seconds_each", "growth"), [(0.5, 0), (1.25, 0.2), (2, 0.5)])
def test_growth_is_the_share_of_arrivals_that_a_queue_keeps(seconds_each, growth):
    done, queue = 0, []
    for due in range(100):
        done = max(done, due) + seconds_each
        queue.append((due, done - due))
    assert waits.growth(queue) == pytest.approx(growth)


def test_a_ratio_divides_run_by_run_or_else_by_the_median(tmp_path):
    results = saved(tmp_path, workers={"ours.cpu_us": [90, 100], "faust.cpu_us": [900, 200], "quix.cpu_us": [1, 5, 90]})
    assert [ratio.values(results) for ratio in RATIOS[:2]] == [[0.1, 0.5], [18, 20]]


def test_sizing_follows_from_the_figures(tmp_path):
    results = saved(
        tmp_path,
        workers={"ours.deliveries": [150], "ours.documents": [100], "disk.worker_bytes": [1000]},
        scale={"tenfold_restore.wall_us": [40]},
        latency={"at_2200.ingress_cpu_us": [100], "at_2200.worker_cpu_us": [300], "at_2200.kafka_bytes": [2000]},
    )
    year = 3000 * 86_400 * 365
    assert sizing.size(results, 2000 * 86_400) == pytest.approx((9000, 2, 4, 16, year * 1000, year * 2000, year / 1e5))


def test_the_chart_draws_bars_to_scale(tmp_path):
    costs = {f"{contender.name}.cpu_us": [100 * n] for n, contender in enumerate(CONTENDERS, 1)}
    _, *bars = ElementTree.fromstring(chart.draw(saved(tmp_path, workers=costs))).iterfind("{*}rect")
    widths = [float(bar.get("width")) for bar in bars]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 2, 3, 4, 5])


def test_the_page_shows_the_saved_results(tmp_path):
    (tmp_path / report.RESULTS).parent.mkdir()
    (tmp_path / report.RESULTS).symlink_to(ROOT / report.RESULTS)
    report.write(tmp_path)
    page = (ROOT / report.PAGE).read_text("utf-8")
    assert set(re.findall(r"<!-- generated: (\w+) -->", page)) == set(tables.SECTIONS)
    assert page == (tmp_path / report.PAGE).read_text("utf-8"), "run `python -m benchmarks --redraw`"
