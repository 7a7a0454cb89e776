"""Fetching and producing record batches as bytes, which aiokafka's consumer and producer do not offer."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from aiokafka import TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.sender import ALL_REPLICAS
from fiscalstream.retries import retry

_FETCH_BYTES = 4 * 1024 * 1024
_READ_COMMITTED = 1
_PRODUCE_MS = 20_000
_RETRY_SECONDS = 60
_PERMANENT = tuple(error for error in errors.kafka_errors.values() if not error.retriable)
_T = TypeVar("_T")


class Fetched(NamedTuple):
    batches: bytes  # the last may be cut short
    aborted: list[tuple[int, int]]  # the producer id and first offset of each aborted transaction among them


async def retried(attempt: Callable[[], Awaitable[_T]]) -> _T:
    """Tries for a minute, which outlasts the election of a leader or a coordinator."""
    return await retry(attempt, on=(TryAgainError, *KAFKA_TROUBLE), unless=_PERMANENT, every=0.1, within=_RETRY_SECONDS)


class RawClient:
    """Methods retry, and then raise one of KAFKA_TROUBLE."""

    def __init__(self, consumer: Any) -> None:
        self._client = consumer._client

    async def fetch(self, tp: TopicPartition, offset: int, most: int = _FETCH_BYTES) -> Fetched:
        """At least the batch that holds `offset`, which must be below the partition's end."""

        async def attempt() -> Fetched:
            request = FetchRequest(0, 1, most, _READ_COMMITTED, [(tp.topic, [(tp.partition, offset, most)])])
            answer = await self._ask_leader(tp, request)
            if not answer["message_set"]:
                raise TryAgainError(
                    f"partition {tp.partition} of {tp.topic} cannot be read at offset {offset}, "
                    "as when another program has left a transaction open: try again once that has ended"
                )
            aborted = answer["aborted_transactions"] or ()
            return Fetched(answer["message_set"], [(one["producer_id"], one["first_offset"]) for one in aborted])

        return await retried(attempt)

    async def new_producer_id(self) -> int:
        """For idempotent writes, with epoch 0."""

        async def attempt() -> int:
            answer = await self._client.send(self._client.get_random_node(), InitProducerIdRequest(None, _PRODUCE_MS))
            if answer.error_code:
                raise errors.for_code(answer.error_code)()
            return int(answer.producer_id)

        return await retried(attempt)

    async def produce(self, tp: TopicPartition, batch: bytes) -> int:
        """On return every in-sync replica holds the batch, at the offset returned. The batch must be idempotent."""
        request = ProduceRequest(None, ALL_REPLICAS, _PRODUCE_MS, [(tp.topic, [(tp.partition, batch)])])
        try:
            return int((await retried(lambda: self._ask_leader(tp, request)))["offset"])
        except errors.InvalidTimestampError:
            raise NeedsOperatorError(
                f"Kafka refuses the records' own times on {tp.topic}: lift its message.timestamp limits"
            ) from None

    async def _ask_leader(self, tp: TopicPartition, request: Any) -> dict[str, Any]:
        try:
            await self._client.add_topic(tp.topic)
            leader = self._client.cluster.leader_for_partition(tp)
            if leader in (None, -1):
                raise errors.LeaderNotAvailableError(tp.topic)
            topics = (await self._client.send(leader, request)).to_object()["topics"]
            if not topics:
                raise errors.LeaderNotAvailableError(tp.topic)  # a quota's answer is empty
            answer: dict[str, Any] = topics[0]["partitions"][0]
            if answer["error_code"]:
                raise errors.for_code(answer["error_code"])(tp.topic)
        except KAFKA_TROUBLE:
            self._client.force_metadata_update()
            raise
        return answer
