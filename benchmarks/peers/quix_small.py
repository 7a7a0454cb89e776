"""The small job in Quix Streams, as its manual teaches: a stateful function and default settings."""

import os
from typing import Any

from quixstreams import Application, State

PREFIX = os.environ["FISCALSTREAM_TOPIC_PREFIX"]


def keep_latest(value: Any, _key: bytes, _timestamp: int, headers: Any, state: State) -> list[dict[str, Any]]:
    event_id = dict(headers)["fiscalstream-event-id"].decode()
    seen = state.get("document", {"seen": []})["seen"]
    if event_id in seen:
        return []
    state.set("document", {"seen": [*seen, event_id], "latest": value})
    return [{"event_id": event_id, "version": len(seen) + 1, "latest": value}]


app = Application(
    os.environ["FISCALSTREAM_KAFKA_BOOTSTRAP"], consumer_group=PREFIX, auto_offset_reset="earliest", state_dir=PREFIX
)
frame = app.dataframe(app.topic(f"{PREFIX}.deliveries"))
frame.apply(keep_latest, stateful=True, metadata=True, expand=True).to_topic(app.topic(f"{PREFIX}.status"))
app.run()
