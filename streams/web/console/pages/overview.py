"""The overview: whether events are arriving, and how many documents need attention."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from aiohttp import web

from fiscalstream.models import Feed, LastEvent
from streams.web.access.caller import CALLER
from streams.web.api.context import WORKER, queries_of
from streams.web.console.rendering import render

routes = web.RouteTableDef()
_HOUR = timedelta(hours=1)


class Pulse(NamedTuple):
    """One app's feed. `hours` are the last 24, the present one last."""

    app: str
    state: str
    last: LastEvent | None
    hours: dict[datetime, int]


@routes.get("/")
async def overview(request: web.Request) -> web.Response:
    queries, scope = queries_of(request), request[CALLER].scope
    feed = Feed.model_validate(await queries.feed())
    documents: Counter[tuple[str, str]] = Counter()
    for count in feed.documents:
        documents[count.kind, count.status] += count.documents
    attention, overdue = await queries.attention_totals()
    apps = {
        *request.config_dict[WORKER].settings.apps,
        *(event.app for event in feed.last_events),
        *(c.app for c in feed.documents),
    }
    return render(
        request,
        "overview",
        feed=feed,
        pulses=[pulse(feed, app, datetime.now(UTC)) for app in sorted(apps) if scope.has(app, None)],
        documents=documents,
        attention=attention,
        overdue=overdue,
    )


def pulse(feed: Feed, app: str, now: datetime) -> Pulse:
    last = max((event for event in feed.last_events if event.app == app), key=lambda e: e.received_at, default=None)
    if last is None:
        state = "never"
    else:
        silence = now - last.received_at
        state = "receiving" if silence < _HOUR else "quiet" if silence < 24 * _HOUR else "silent"
    counted = {count.hour: count.events for count in feed.hourly if count.app == app}
    hours = (now.replace(minute=0, second=0, microsecond=0) - n * _HOUR for n in reversed(range(24)))
    return Pulse(app, state, last, {hour: counted.get(hour, 0) for hour in hours})
