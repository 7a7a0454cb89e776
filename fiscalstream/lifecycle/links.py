"""Which download link a key shows. Links expire, so one that an import brings later replaces an older one."""

from fiscalstream.lifecycle.facts import Fact, Order
from fiscalstream.times import to_millis

LINKS = ("pdf_url", "xml_url")
# By field and link: when it was first imported, so that a second run changes nothing, and its latest fact's order.
Imported = dict[tuple[str, str], tuple[int, Order]]


def of_import(fact: Fact) -> Imported:
    return {
        (name, fact.fields[name]): (to_millis(fact.received_at), fact.order) for name in LINKS if name in fact.fields
    }


def union(some: Imported, more: Imported) -> Imported:
    both = some | more
    for link in some.keys() & more.keys():
        both[link] = min(some[link][0], more[link][0]), max(some[link][1], more[link][1])
    return both


def newer(imported: Imported, sources: dict[str, Fact]) -> dict[str, str]:
    """The newest imported link of each field, if it came after the event that would otherwise give that field."""
    return {
        name: link
        for (at, _), (name, link) in sorted((when, link) for link, when in imported.items())
        if name not in sources or at > to_millis(sources[name].received_at)
    }
