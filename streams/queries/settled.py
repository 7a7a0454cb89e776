"""Leaving out of the attention list what something in another partition has settled.

A rejection's number may have been voided, or authorized under another id, and a failed e-mail may have been sent
again. Neither side knows of the other, so a query joins them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import orjson

from fiscalstream.lifecycle import blocks, ranges
from fiscalstream.lifecycle.attention import settles
from fiscalstream.lifecycle.emails import Email
from streams.queries import issuers
from streams.queries.router import Views
from streams.queries.views.base import Position, as_json

_IDS_AT_ONCE = 100  # in one question to the inverted index
Linked = list[tuple[Position, Any]]  # each item is some value and its link
_Numbers = dict[str, set[int]]  # by the name of a book
_NamesOf = Callable[[str], Sequence[str]]  # all names of the book that has this one


class _Rejections(NamedTuple):
    """Of one book and reason."""

    book: str
    why: str
    numbers: list[int]
    issued: list[int | None]


async def unsettled(router: Views, entries: Linked) -> Linked:
    links = [link for _, (_, link) in entries]
    rejections = {n: _Rejections(*link["rejection"]) for n, link in enumerate(links) if "rejection" in link}
    failures = {n: Email(*link["email"]) for n, link in enumerate(links) if "email" in link}
    is_open = dict(zip(rejections, map(all, await _open_rejections(router, [*rejections.values()])), strict=True))
    is_open |= zip(failures, await _open_emails(router, [*failures.values()]), strict=True)
    return [entry for n, entry in enumerate(entries) if is_open.get(n, True)]


async def totals(router: Views, **of: Any) -> tuple[Counter[str], Counter[str]]:
    """By reason: all entries that are not settled, and those that are overdue."""
    found = await router.collect("attention_counts", **of)
    rejections = [
        [book, why, *map(orjson.loads, arrays)] for book, why, *arrays in await router.collect("rejections", **of)
    ]
    are_open = await _open_rejections(router, [_Rejections(*group[:4]) for group in rejections])
    for (_, why, *_, is_overdue), is_open in zip(rejections, are_open, strict=True):
        found.append((why, sum(is_open), sum(compress(is_overdue, is_open))))
    failures = _emails_in(await router.collect("failed_emails", **of))
    found.append(("email_failed", sum(await _open_emails(router, failures)), 0))
    counts, overdue = Counter[str](), Counter[str]()
    for why, n, n_overdue in found:
        counts[why] += n
        overdue[why] += n_overdue
    return +counts, +overdue


async def completed(router: Views, items: list[Any]) -> list[str]:
    """Fills in the document of each failed e-mail's entry. `items` are pairs of an entry as JSON and its link."""
    entries: list[str] = [entry for entry, _ in items]
    for some in _in_parts({n: Email(*link["email"]) for n, (_, link) in enumerate(items) if "email" in link}):
        pages = [page async for page in router.pages("documents", filters={"id": _ids(some.values())})]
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


async def _open_rejections(router: Views, groups: list[_Rejections]) -> list[list[bool]]:
    """For each number of each group, whether its rejection still needs attention."""
    if not groups:
        return []
    names_of = cache((await issuers.aliases(router)).names_of)
    wanted = defaultdict[str, set[int]](set)
    for group in groups:
        for name in names_of(group.book):
            wanted[name].update(group.numbers)
    uses, voided = await _uses(router, wanted, names_of), await _voided(router, wanted, names_of)

    def are_open(group: _Rejections) -> list[bool]:
        name = names_of(group.book)[0]
        used, void = uses[name], group.why != "offline_rejected" and voided.get(name)  # that sale still has no note
        return [
            not (number in used and any(settles(standing, at, issued) for standing, at in used[number]))
            and not (void and ranges.within(void, number, number))
            for number, issued in zip(group.numbers, group.issued, strict=True)
        ]

    return [*map(are_open, groups)]


async def _uses(router: Views, wanted: _Numbers, names_of: _NamesOf) -> defaultdict[str, dict[int, list[Any]]]:
    """By a book's first name, and by number: the standing and the time of each key that has it."""
    uses = defaultdict[str, dict[int, list[Any]]](dict)
    for name, number, *use in await router.collect("number_uses", wanted={n: _by_block(wanted[n]) for n in wanted}):
        uses[names_of(name)[0]].setdefault(number, []).append(use)
    return uses


async def _voided(router: Views, wanted: _Numbers, names_of: _NamesOf) -> dict[str, ranges.Ranges]:
    """By a book's first name: the voided ranges among the numbers."""
    bounds, voids = {name: (min(numbers), max(numbers)) for name, numbers in wanted.items()}, defaultdict(list)
    for name, *numbers in await router.collect("voided_ranges", wanted=bounds):
        voids[names_of(name)[0]].append(numbers)
    return {name: ranges.union(some) for name, some in voids.items()}


def _by_block(numbers: set[int]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for number in numbers:
        found[number // blocks.SIZE].append(number)
    return {str(block): found[block] for block in sorted(found)}


async def _open_emails(router: Views, failures: list[Email]) -> list[bool]:
    by_id = defaultdict(list)
    for email in _emails_in(await router.collect("emails", ids=_ids(failures))) if failures else ():
        by_id[email.document_id].append(email)
    return [not any(one != failed and one.ends(failed) for one in by_id[failed.document_id]) for failed in failures]


def _emails_in(arrays: list[str]) -> list[Email]:
    return [Email._make(one) for array in arrays for one in orjson.loads(array)]


def _in_parts(emails: dict[int, Email]) -> list[dict[int, Email]]:
    listed = list(emails.items())
    return [dict(listed[start : start + _IDS_AT_ONCE]) for start in range(0, len(listed), _IDS_AT_ONCE)]


def _ids(emails: Iterable[Email]) -> list[str]:
    """The empty id matches nothing."""
    return sorted({email.document_id or "" for email in emails})
