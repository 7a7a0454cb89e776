"""The installation topic as a log that a worker follows and adds to."""

import uuid
from typing import Any

import orjson

from fiscalstream.kafka.installation_records import records_from
from fiscalstream.kafka.sender import NO_HEADERS, Sender


class InstallationLog:
    """Methods raise one of KAFKA_TROUBLE, and need a timeout around them."""

    def __init__(self, topic: str, reader: Any, sender: Sender) -> None:
        """`reader` is a consumer in no group, for this log alone."""
        self._topic, self._reader, self._sender = topic, reader, sender

    async def read(self, start: int) -> tuple[list[dict[str, Any]], int]:
        """The records from `start` on, and the topic's end. With nothing new, it is one small request."""
        try:
            return await records_from(self._reader, self._topic, start)
        except BaseException:
            self._reader._client.force_metadata_update()  # or a silent broker would be asked again
            raise

    async def append(self, record: dict[str, Any]) -> None:
        """On return every in-sync replica holds it. It has a key of its own, since the topic may be compacted."""
        await self._sender.send([(self._topic, 0, uuid.uuid4().hex.encode(), orjson.dumps(record), NO_HEADERS)])
