"""Reading the installation topic: what is permanent at offset 0, and then losses, version steps and tokens."""

from contextlib import suppress
from typing import Any

import orjson
from aiokafka import TopicPartition


async def later_records(reader: Any, topic: str) -> list[dict[str, Any]]:
    """The JSON objects after offset 0. Anything else is a stranger's. `reader` is a consumer in no group."""
    records, _ = await records_from(reader, topic, 1)
    return records


async def records_from(reader: Any, topic: str, start: int) -> tuple[list[dict[str, Any]], int]:
    """Like `later_records`, from any offset, and with the offset at which they end."""
    tp, records = TopicPartition(topic, 0), []
    end = (await reader.end_offsets([tp]))[tp]
    if end > start:
        reader.assign([tp])
        try:
            reader.seek(tp, start)
            while await reader.position(tp) < end:
                for record in (await reader.getmany(timeout_ms=200)).get(tp, ()):
                    with suppress(ValueError):
                        records.append(orjson.loads(record.value))
            end = await reader.position(tp)
        finally:
            reader.unsubscribe()  # or it would go on fetching
    return [record for record in records if isinstance(record, dict)], end
