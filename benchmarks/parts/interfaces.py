"""The endpoints, console pages and commands that read, on the load of `queries`. `package.py` times the files."""

import asyncio
import time
from statistics import median

from yarl import URL

from benchmarks import checks, meters
from benchmarks.meters import Figures
from benchmarks.parts.export import MONTH
from benchmarks.rig import Rig
from tests.support import access

ISSUER = "11222333000181"  # the simulator's largest
_OF_ISSUER = f"issuer_tax_id={ISSUER}"
# By name: its label, and a path or a command. {subject} and {key} are a document's.
INTERFACES = {
    "document": ("A document", "/v1/documents/{subject}"),
    "key": ("A key's status", "/v1/keys/{key}"),
    "keys": ("Which keys are known", "/v1/keys?access_keys={key}"),
    "history": ("A history", "/v1/history/{subject}"),
    "list": ("1,000 documents", "/v1/documents?limit=1000"),
    "updated": ("Canceled ones, by update", "/v1/documents?status=canceled&updated_since=2020-01-01T00:00:00Z"),
    "changes": ("A page of changes", "/v1/changes"),
    "notices": ("Notices", "/v1/notices"),
    "dead_letters": ("Dead letters", "/v1/dead-letters"),
    "imports": ("Imports", "/v1/imports"),
    "issuers": ("Own issuers", "/v1/issuers"),
    "dismissals": ("Dismissals", "/v1/dismissals"),
    "voids": ("Voids", "/v1/voids"),
    "expected": ("Expected documents", "/v1/expected"),
    "metrics": ("Metrics", "/metrics"),
    "feed": ("The feed", "/v1/feed"),
    "attention": ("Attention", "/v1/attention"),
    "urgent": ("Attention, most urgent first", "/v1/attention?order=urgent"),
    "month": ("An issuer's month", f"/v1/months/{MONTH}?{_OF_ISSUER}"),
    "overview_page": ("Console: overview", "/console/"),
    "list_page": ("Console: documents", "/console/documents"),
    "search_page": ("Console: a search by number", "/console/documents?q=1234"),
    "document_page": ("Console: a document", "/console/document?subject={subject}"),
    "attention_page": ("Console: attention", "/console/attention"),
    "notices_page": ("Console: notices", "/console/notices"),
    "letters_page": ("Console: dead letters", "/console/dead-letters"),
    "actions_page": ("Console: actions", "/console/actions"),
    "whole_month_page": ("Console: the month of all issuers", f"/console/month?month={MONTH}"),
    "month_page": ("Console: an issuer's month", f"/console/month?month={MONTH}&{_OF_ISSUER}"),
    "keys_page": ("Console: its canceled keys", f"/console/month-documents?month={MONTH}&status=canceled&{_OF_ISSUER}"),
    "version_command": ("`fiscalstream --version`", "--version"),
    "get_command": ("`fiscalstream get`", "get {key}"),
    "list_command": ("`fiscalstream list`", "list --access-key {key}"),
    "attention_command": ("`fiscalstream attention`, of one reason", "attention --why offline_rejected"),
    "month_command": ("`fiscalstream month`", f"month {MONTH} --issuer-tax-id {ISSUER}"),
}
SAMPLES = 3
_EMPTY = ("/v1/dead-letters", "/v1/imports")  # the load has neither


async def measure(rig: Rig, figures: Figures, of: str, token: str, subject: str, key: str) -> None:
    """The subject and the key are those of one of ISSUER's documents."""
    headers, found = access.bearer(token) | await access.session_of(rig, token), {}
    settings = rig.variables | {"API_URL": rig.worker.url, "API_TOKEN": token}
    for name, (_, what) in INTERFACES.items():
        what = what.format(subject=subject, key=key)
        if what.startswith("/"):
            seconds = [await _get(rig, what, headers) for _ in range(SAMPLES)]
        else:
            costs = [await asyncio.to_thread(meters.command_cost, what.split(), settings) for _ in range(SAMPLES)]
            seconds = [wall for _, wall, _ in costs]
        found[f"{name}_ms"] = median(seconds) * 1000
    figures.add(of, **found)


async def _get(rig: Rig, path: str, headers: dict[str, str]) -> float:
    began = time.perf_counter()
    async with rig.http.get(URL(rig.worker.url + path, encoded=True), headers=headers, allow_redirects=False) as answer:
        body = await answer.read()
    seconds = time.perf_counter() - began
    found = {"status": answer.status, "is empty": b'"items":[]' in body}
    checks.same(f"answers to {path}", found, {"status": 200, "is empty": path in _EMPTY})
    return seconds
