"""The small job in Faust, as its manual teaches: an agent, a RocksDB table and default settings."""

import os
from typing import Any

import faust

PREFIX = os.environ["FISCALSTREAM_TOPIC_PREFIX"]

app = faust.App(
    PREFIX,
    broker="kafka://" + os.environ["FISCALSTREAM_KAFKA_BOOTSTRAP"],
    store="rocksdb://",
    topic_partitions=int(os.environ["FISCALSTREAM_PARTITIONS"]),
)
deliveries = app.topic(f"{PREFIX}.deliveries", key_type=str, key_serializer="raw")
status = app.topic(f"{PREFIX}.status", key_type=str, key_serializer="raw")
documents = app.Table("documents")


@app.agent(deliveries)
async def keep_latest(stream: Any) -> None:
    async for event in stream.events():
        event_id = event.headers["fiscalstream-event-id"].decode()
        seen = documents.get(event.key, {"seen": []})["seen"]
        if event_id not in seen:
            documents[event.key] = {"seen": [*seen, event_id], "latest": event.value}
            await status.send(
                key=event.key, value={"event_id": event_id, "version": len(seen) + 1, "latest": event.value}
            )


if __name__ == "__main__":
    app.main()
