"""Acceptances of format 1 are read, each for the topic that it was given for."""

from pathlib import Path

import pytest

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import prepare
from fiscalstream.kafka.losses import Loss, find_losses
from tests.support import brokers


async def test_format_1_is_read_among_other_records_and_a_later_format_is_refused(stack):
    installation, topics = await prepare(stack.settings), stack.topics

    async def found_after(*values):
        await brokers.write(stack, *[(topics.installation, 0, b"key", value.encode(), []) for value in values])
        async with reading(stack.settings, fetch_max_wait_ms=10) as reader:
            return await find_losses(reader, installation, {topics.deliveries: [0]})

    topic_id = (await found_after("hello", '{"format": 1, "partitions": 1}')).topic_ids[topics.deliveries]
    assert len(topic_id) == 32
    sample = Path(__file__).with_name("accepted-losses-1.jsonl").read_text()
    found = await found_after(
        *sample.replace("<id>", topic_id).replace("<prefix>", stack.settings.topic_prefix).split()
    )
    assert (found.accepted, found.offset_base) == ((Loss(topics.deliveries, 0, 0, 41),), 10**12)
    with pytest.raises(NeedsOperatorError, match="later format: upgrade"):
        await found_after('{"format": 2, "lost": "something"}')
