"""Leaving out of the attention list the rejections whose number another id has since had authorized.

The two documents lie in different partitions and neither knows of the other, so a query joins them.
"""

from typing import Any

from fiscalstream.lifecycle.attention import settles
from streams.queries import issuers
from streams.queries.router import Views
from streams.queries.views.base import Position


async def unsettled(router: Views, entries: list[tuple[Position, Any]]) -> list[tuple[Position, Any]]:
    """Takes entries whose item is some value and then a book, a number and a time. Keeps the value alone."""
    numbered = {n: item[1:] for n, (_, item) in enumerate(entries) if item[1]}
    settled = set()
    if numbered:
        aliases = await issuers.aliases(router)
        wanted = [[n, name, number] for n, (book, number, _) in numbered.items() for name in aliases.names_of(book)]
        uses = await router.collect("number_uses", wanted=wanted)
        settled = {n for n, standing, authorized_at in uses if settles(standing, authorized_at, numbered[n][2])}
    return [(position, item[0]) for n, (position, item) in enumerate(entries) if n not in settled]
