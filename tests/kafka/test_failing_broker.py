"""What our consumer does at two moments of a broker's failure, where aiokafka's own goes wrong."""

import asyncio

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.commit import OffsetFetchRequest

from fiscalstream.kafka.connection import Consumer, client_options
from fiscalstream.kafka.installation import prepare


@pytest.fixture
async def tp(stack):
    return TopicPartition((await prepare(stack.settings)).topics.deliveries, 0)


@pytest.mark.parametrize(("kind", "expected"), [(Consumer, 7), (AIOKafkaConsumer, None)])
async def test_a_moving_coordinator_is_not_taken_for_a_group_with_no_commit(stack, tp, monkeypatch, kind, expected):
    send, failures = AIOKafkaConnection.send, [errors.NotCoordinatorForGroupError, errors.GroupLoadInProgressError]

    async def as_while_moving(answer):
        offsets = await answer
        offsets.topics, offsets.error_code = [], failures.pop().errno
        return offsets

    def failing(connection, request, *args, **options):
        answer = send(connection, request, *args, **options)
        return as_while_moving(answer) if type(request) is OffsetFetchRequest and failures else answer

    options = client_options(stack.settings) | {"group_id": tp.topic, "enable_auto_commit": False}
    async with Consumer(**options) as committing:
        committing.assign([tp])
        await committing.commit({tp: 7})
    async with kind(**options) as consumer:
        monkeypatch.setattr(AIOKafkaConnection, "send", failing)
        assert await consumer.committed(tp) == expected


@pytest.mark.parametrize(("kind", "looks_cancelled"), [(Consumer, False), (AIOKafkaConsumer, True)])
async def test_stopping_while_a_fetch_waits_to_retry_does_not_cancel_the_caller(stack, tp, kind, looks_cancelled):
    consumer, has_failed = kind(retry_backoff_ms=60_000, **client_options(stack.settings)), asyncio.Event()
    await consumer.start()

    async def refuse(*_, **__):
        has_failed.set()
        raise errors.NodeNotReadyError

    await consumer._client._wait_on_metadata(tp.topic)
    consumer._client.send = refuse
    consumer.assign([tp])
    consumer.seek(tp, 0)
    await has_failed.wait()
    await asyncio.wait([stopping := asyncio.create_task(consumer.stop())])
    await consumer._client.close()
    assert stopping.cancelled() == looks_cancelled
