"""The endpoints that write, on the load of `queries`. What they take stands, so the reads that follow meet it."""

import time
from collections import defaultdict
from itertools import islice
from statistics import median
from typing import Any

from benchmarks import checks
from benchmarks.meters import Figures
from benchmarks.parts.export import MONTH
from benchmarks.parts.interfaces import ISSUER, SAMPLES
from benchmarks.rig import Rig
from benchmarks.traffic import APP
from tests.support import access
from tests.support.stack import AUTH

WRITES = {
    "dismissals_one": "Dismissing an entry",
    "dismissals_many": "Dismissing 50",
    "voids_one": "Recording a void",
    "voids_many": "Recording 50",
    "expected_one": "Expecting a document",
    "expected_many": "Expecting 1,000",
    "undo": "Undoing an action",
    "token": "Making and revoking a token",
}


async def measure(rig: Rig, figures: Figures, of: str, token: str, *, is_quick: bool) -> None:
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    headers = access.bearer(token)

    async def timed(
        method: str, path: str, body: object = None, headers: dict[str, str] = headers
    ) -> tuple[float, Any]:
        began = time.perf_counter()
        status, answer = await access.call(rig, method, path, body, headers)
        checks.same(f"answers to {method} {path}", {"answer": status // 100 == 2 or answer}, {"answer": True})
        return time.perf_counter() - began, answer

    for name, (bodies, many) in (await _bodies(rig, of)).items():
        for _ in range(SAMPLES):
            took, action = await timed("POST", f"/v1/{name}", next(bodies))
            seconds[f"{name}_one"].append(took)
            seconds["undo"].append((await timed("DELETE", f"/v1/{name}/{action['id']}"))[0])
            some = [*islice(bodies, 1 if is_quick else many)]
            seconds[f"{name}_many"].append((await timed("POST", f"/v1/{name}", some))[0])
    for _ in range(SAMPLES):  # always as API_TOKEN, since the scoped token is no admin
        made, _ = await timed("POST", "/v1/tokens", {"name": "timed", "role": "reader"}, AUTH)
        seconds["token"].append(made + (await timed("DELETE", "/v1/tokens/timed", None, AUTH))[0])
    figures.add(of, **{f"{name}_ms": median(some) * 1000 for name, some in seconds.items()})


async def _bodies(rig: Rig, name: str) -> dict[str, tuple[Any, int]]:
    """By list: things that no action is about yet, and how many a large request has."""
    _, entries = await rig.view(f"/v1/attention?issuer_tax_id={ISSUER}&why=cancel_refused&limit=200")
    _, books = await rig.view(f"/v1/months/{MONTH}?issuer_tax_id={ISSUER}")
    (document,) = (await rig.view(f"/v1/documents?issuer_tax_id={ISSUER}&kind=nfce&limit=1"))[1]["items"]
    book = next(book for book in books["items"] if book["kind"] == "nfce")
    void = {"app": APP, "issuer_tax_id": ISSUER, "kind": "nfce", "series": book["series"], "protocol": "135"}
    expected = {"app": APP, "kind": "nfce", "company_id": document["company_id"]}
    return {
        "dismissals": (({"subject": entry["subject"], "note": "seen"} for entry in entries["items"]), 50),
        "voids": ((void | {"first": first, "last": last} for first, last in book["gaps"]), 50),
        "expected": ((expected | {"id": f"{name}-{n}"} for n in range(10_000)), 1000),
    }
