"""Following the status and notices topics."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar, get_args

from aiokafka import TopicPartition, errors

from fiscalstream.client.consumer_task import ConsumerTask
from fiscalstream.client.events import data_of
from fiscalstream.client.poller import Poller, TopicDeletedError
from fiscalstream.client.positions import Positions
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering
from fiscalstream.kafka.metadata import TopicInfo, describe_topic
from fiscalstream.kafka.topics import Topics
from fiscalstream.models import Change, Notice, NoticeEvent, StatusEvent
from fiscalstream.retries import retry
from fiscalstream.settings import PREFIX, Settings, load_settings

Start = Literal["earliest", "latest"]
_Data = TypeVar("_Data")
_RETRY_SECONDS = 1
_log = logging.getLogger("fiscalstream")  # the application decides where this goes


def subscribe(
    group: str | None, *, start: Start = "earliest", settings: Settings | None = None
) -> AsyncGenerator[Change, None]:
    """Every change of every document, each document's in order, at least once. It never ends by itself.

    `group` names the subscriber. Processes with one name share the work, and resume where it left off;
    `start` counts only for a name that has never read the topic. With None, nothing is remembered.

    A change is handled once the loop asks for the next, and is committed within a second of that. The
    current one comes again if the loop raises, breaks or is killed. To apply each exactly once, skip
    those whose `document.version` is not above the last that you stored for `document.subject`.

    Waits for a broker or a topic that is not there, and reads a rebuilt topic from its start. Raises
    NeedsOperatorError where Kafka refuses us, or where records expired before they were read.
    """
    settings = settings or load_settings()
    return follow(settings, Topics.under(settings.topic_prefix).status, group, start, reader_of(StatusEvent))


def subscribe_notices(
    group: str | None, *, start: Start = "earliest", settings: Settings | None = None
) -> AsyncGenerator[Notice, None]:
    """Like `subscribe`, for events that change no document. A repeat has the same `app` and `event_id`."""
    settings = settings or load_settings()
    return follow(settings, Topics.under(settings.topic_prefix).notices, group, start, reader_of(NoticeEvent))


async def follow(
    settings: Settings,
    topic: str,
    group: str | None,
    start: Start,
    read: Callable[[Any], _Data | None],
    positions: Positions | None = None,
) -> AsyncGenerator[_Data, None]:
    """What `read` makes of each record, unless that is None. `positions` decides what is committed."""
    if start not in get_args(Start):
        raise BadRequestError(f"start is {start!r}: make it 'earliest' or 'latest'")
    if group in ("", settings.topic_prefix):
        raise BadRequestError(f"the group {group!r} is empty or is the workers' own: name it after your system")
    positions = positions or Positions(topic, group, Topics.under(settings.topic_prefix).installation)
    try:
        while True:
            info, latest = await _wait_for_topic(settings, topic, start)
            positions.use_topic(info, latest)
            with suppress(TopicDeletedError):
                async with ConsumerTask(settings, group, positions) as consumer:
                    poller = Poller(consumer, positions, topic, info.id)
                    while True:
                        record = await poller.next_record()
                        if (data := read(record)) is not None:
                            yield data
                        positions.handled(record)
                        await asyncio.sleep(0)  # a backlog never blocks, so let the heartbeat task run
            start = "earliest"  # the topic was recreated, so none of its records has been read
    except errors.TopicAuthorizationFailedError:
        raise NeedsOperatorError(f"Kafka does not let this user read {topic}: allow it Read on that topic") from None
    except errors.GroupAuthorizationFailedError:
        raise NeedsOperatorError(f"Kafka does not let this user join {group}: allow it Read on that group") from None
    except errors.KafkaError as error:
        failure = TryAgainError if error.retriable else NeedsOperatorError
        raise failure(f"Kafka ended the subscription to {topic} ({error}): check the broker, then restart") from error


async def _wait_for_topic(settings: Settings, topic: str, start: Start) -> tuple[TopicInfo, dict[int, int] | None]:
    """Gives the topic, and its end offsets if a new subscriber is to start there."""
    last_warning = ""

    async def find_topic() -> tuple[TopicInfo, dict[int, int] | None]:
        nonlocal start
        async with administering(settings) as admin:
            info = None
            with suppress(errors.TopicAuthorizationFailedError):  # its ACLs may not exist yet either
                info = await describe_topic(admin._client, topic)
            if info:
                return info, await _end_offsets(settings, topic, info) if start == "latest" else None
        start = "earliest"  # the topic will be newer than this subscriber, so every record in it is wanted
        raise TryAgainError(
            f"{topic} does not exist or is hidden from this user: start a worker, or check {PREFIX}TOPIC_PREFIX"
        )

    def warn_if_new(error: BaseException) -> None:
        nonlocal last_warning
        if str(error) != last_warning:
            last_warning = str(error)
            _log.warning("Waiting: %s", last_warning)

    return await retry(find_topic, on=TryAgainError, every=_RETRY_SECONDS, on_retry=warn_if_new)


async def _end_offsets(settings: Settings, topic: str, info: TopicInfo) -> dict[int, int]:
    async with reading(settings) as consumer:
        ends = await consumer.end_offsets([TopicPartition(topic, n) for n in range(info.partitions)])
    return {partition.partition: offset for partition, offset in ends.items()}


def reader_of(model: type[StatusEvent] | type[NoticeEvent]) -> Callable[[Any], Any]:
    """A function from a record to its `data`, or to None for a tombstone or a type that is not the model's."""

    def read(record: Any) -> Any:
        return data_of(model, record.value, f"offset {record.offset} of partition {record.partition} of {record.topic}")

    return read
