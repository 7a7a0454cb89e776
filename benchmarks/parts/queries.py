"""Look-ups, first pages and every other interface, at two sizes, and a month's export from the same load."""

import time
from collections.abc import Iterator
from itertools import repeat
from random import Random
from typing import Any, NamedTuple

import orjson
from yarl import URL

from benchmarks import checks, meters, waits
from benchmarks.meters import Figures
from benchmarks.parts import export, interfaces, rederive, subscriber, writes
from benchmarks.rig import Bench, Rig
from benchmarks.traffic import DECEMBER, NOVEMBER, as_received
from tests.support import access
from tests.support.stack import API_TOKEN, AUTH

LOOK_UPS = {"subject": "By subject", "access_key": "By access key", "id": "By id"}
PAGES = {
    "status": {"status": "canceled"},
    "kind_status": {"kind": "cte", "status": "rejected"},
    "issuer_month": {"issuer_tax_id": "12ABC34501DE35", "month": export.MONTH},
}
_DAYS = 100  # into which the load is cut
_WARM_UP = 50


class Known(NamedTuple):
    """A document of the company's own that has used up its number."""

    subject: str
    access_key: str
    status: str


async def measure(bench: Bench, *, with_queries: bool, with_export: bool) -> dict[str, Figures]:
    """The first half of the load is the month that is exported."""
    queries, day_size = Figures(), bench.size(1_000_000, 20_000) // _DAYS
    known: list[Known] = []
    async with Rig(bench) as rig:
        rig.worker = rig.launch("worker")
        await rig.ready(rig.worker)
        for n in range(1, (_DAYS if with_queries else _DAYS // 2) + 1):
            day = rig.traffic.day(day_size, NOVEMBER if n <= _DAYS // 2 else DECEMBER)
            await rig.publisher.publish(as_received(day.webhooks))
            known += (
                Known(case.subject, case.access_key, case.outcome.status)
                for case in day.cases
                if case.outcome and case.outcome.status != "rejected" and case.subject.count("/") == 3
            )
            if n == _DAYS // 2:
                month = {one.access_key: one.status for one in known}
            if with_queries and n in (_DAYS // 10, _DAYS):
                await rig.worked_off(rig.worker)
                await _of_size(bench, rig, queries, "large" if n == _DAYS else "small", known, n * day_size)
            if with_queries and n == _DAYS // 10:
                await rederive.measure(rig, queries, "small", n * day_size)
        await rig.worked_off(rig.worker)
        parts = {"queries": queries} if with_queries else {}
        if with_export:
            parts["export"] = await export.measure(rig, month, day_size * _DAYS // 2)
        if with_queries:
            await rederive.measure(rig, queries, "large", day_size * _DAYS)
        await rig.check_whole_job()
    return parts


async def _of_size(bench: Bench, rig: Rig, figures: Figures, size: str, known: list[Known], documents: int) -> None:
    """With the token that sees all, and with one that is limited to the largest issuer."""
    for name, questions in _questions(known, bench.size(1000, 100)).items():
        figures.add(size, **waits.spread(name, await _timed(rig, questions)))
    scoped = await access.new_token(rig, size, "operator", issuer_tax_ids=[interfaces.ISSUER])
    one = next(one for one in reversed(known) if interfaces.ISSUER in one.access_key)
    for of, token in {size: API_TOKEN, f"{size}_scoped": scoped}.items():
        await writes.measure(rig, figures, of, token, is_quick=bench.is_quick)
        await interfaces.measure(rig, figures, of, token, one.subject, one.access_key)
    await subscriber.measure(rig, figures, size, bench.size(50_000, 1000))
    figures.add(size, documents=documents, peak_mib=meters.peak_mib(rig.worker))


def _questions(known: list[Known], samples: int) -> dict[str, Iterator[tuple[str, dict[str, str]]]]:
    """Each path, with the fields that every document in its answer must have."""
    chance = Random(1)

    def drawn() -> Iterator[Known]:
        return iter(chance.choices(known, k=_WARM_UP + 3 * samples))

    def ask(path: str, one: Known) -> tuple[str, dict[str, str]]:
        return f"/v1/documents{path}", one._asdict()

    return {
        "subject": (ask(f"/{one.subject}", one) for one in drawn()),
        "access_key": (ask(f"?access_key={one.access_key}", one) for one in drawn()),
        "id": (ask(f"?id={one.subject.rpartition('/')[2]}", one) for one in drawn()),
    } | {
        name: repeat((str(URL("/v1/documents").with_query(filters)), filters), _WARM_UP + samples)
        for name, filters in PAGES.items()
    }


async def _timed(rig: Rig, questions: Iterator[tuple[str, dict[str, str]]]) -> list[float]:
    seconds = []
    for path, fields in questions:
        url, began = URL(rig.worker.url + path, encoded=True), time.perf_counter()
        async with rig.http.get(url, headers=AUTH) as answer:
            body = await answer.read()
        seconds.append(time.perf_counter() - began)
        parsed: dict[str, Any] = orjson.loads(body)
        for document in parsed.get("items") or [parsed]:  # an empty list or a problem has none of the fields
            checks.same(f"fields from {path}", {name: document.get(name) for name in fields}, fields)
    return seconds[_WARM_UP:]
