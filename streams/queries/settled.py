"""Leaving out of the attention list what something in another partition has settled.

A rejection's number may have been voided, or authorized under another id, and a failed e-mail may have been sent
again. Neither side knows of the other, so a query joins them.
"""

from collections import defaultdict
from functools import cache
from typing import Any

import orjson

from fiscalstream.lifecycle.attention import settles
from fiscalstream.lifecycle.emails import Email
from streams.queries import issuers
from streams.queries.router import Views
from streams.queries.views.base import Position, as_json

_IDS_AT_ONCE = 100  # in one question to the inverted index
Linked = list[tuple[Position, Any]]  # each item is some value and its link


async def unsettled(router: Views, entries: Linked) -> Linked:
    links = [link for _, (_, link) in entries]
    rejections = {n: link["rejection"] for n, link in enumerate(links) if "rejection" in link}
    failures = {n: Email(*link["email"]) for n, link in enumerate(links) if "email" in link}
    settled = await _rejections(router, rejections) if rejections else set()
    by_id = defaultdict(list)
    for email in map(Email._make, await router.collect("emails", ids=_ids(failures)) if failures else ()):
        by_id[email.document_id].append(email)
    settled.update(n for n, failed in failures.items() if any(one.ends(failed) for one in by_id[failed.document_id]))
    return [entry for n, entry in enumerate(entries) if n not in settled]


async def completed(router: Views, items: list[Any]) -> list[str]:
    """Takes entries as JSON, each with its link. Gives every failed e-mail its document."""
    entries: list[str] = [entry for entry, _ in items]
    for some in _in_parts({n: Email(*link["email"]) for n, (_, link) in enumerate(items) if "email" in link}):
        pages = [page async for page in router.pages("documents", filters={"id": _ids(some)})]
        documents = [orjson.loads(document) for page in pages for _, document in page]
        for n, email in some.items():
            entry, found = orjson.loads(entries[n]), filter(email.is_about, documents)
            blank = email.blank_document(entry["subject"], entry["since"])
            best = max(found, key=lambda one: one["access_key"] == email.access_key, default=blank)
            entries[n] = as_json(entry | {"document": best})
    return entries


async def clashes(router: Views) -> list[Any]:
    """The entries of documents that use a number which somebody has recorded as voided."""
    if not (recorded := await router.collect("recorded_voids")):
        return []
    aliases = await issuers.aliases(router)
    voided = [[name, first, last] for book, first, last in recorded for name in aliases.names_of(book)]
    return await router.collect("clashes", voided=voided)


async def _rejections(router: Views, numbered: dict[int, list[Any]]) -> set[int]:
    aliases = await issuers.aliases(router)
    entries: defaultdict[str, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    names_of = cache(aliases.names_of)
    for n, (book, number, *_) in numbered.items():
        for name in names_of(book):
            entries[name][number].append(n)
    wanted = {name: list(numbers) for name, numbers in entries.items()}
    settled: set[int] = set()
    for book, number, standing, authorized_at in await router.collect("number_uses", wanted=wanted):
        settled.update(n for n in entries[book][number] if settles(standing, authorized_at, numbered[n][2]))
    for book, number in await router.collect("voided_numbers", wanted=wanted):
        settled.update(n for n in entries[book][number] if numbered[n][3] != "offline_rejected")  # it still has no note
    return settled


def _in_parts(emails: dict[int, Email]) -> list[dict[int, Email]]:
    listed = list(emails.items())
    return [dict(listed[start : start + _IDS_AT_ONCE]) for start in range(0, len(listed), _IDS_AT_ONCE)]


def _ids(emails: dict[int, Email]) -> list[str]:
    """The empty id matches nothing."""
    return sorted({email.document_id or "" for email in emails.values()})
