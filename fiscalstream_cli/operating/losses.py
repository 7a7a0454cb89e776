"""Showing an operator what was lost, and recording that they accept it."""

import re

import typer
import uvloop
from aiokafka import TopicPartition

from fiscalstream.errors import BadRequestError, NeedsOperatorError
from fiscalstream.kafka import losses
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import Installation, administering, describe_existing, find
from fiscalstream.kafka.losses import Loss, Losses
from fiscalstream.kafka.topics import Topics
from fiscalstream.settings import PREFIX, Settings
from fiscalstream_cli.output import plain


def accept_loss(settings: Settings, offsets: list[str], *, is_replaced: bool, is_sure: bool) -> None:
    """Records exactly what it has listed. Whatever is lost later needs accepting again."""
    topics = Topics.under(settings.topic_prefix)
    gaps = [_gap(topics, text) for text in offsets]
    installation, found = uvloop.run(_look(settings, gaps))
    lost = [loss for loss in found.unaccepted() if loss.topic != topics.rows]
    lost += [gap for gap in gaps if not found.is_accepted(gap)]
    new_id = found.topic_ids[topics.deliveries]
    is_replaced = is_replaced and not (new_id and new_id in found.replacements)

    for loss in lost:
        print(loss)
    if is_replaced:
        print(f"{topics.deliveries} replaces a lost topic, and is read from its start")
    if lost or is_replaced:
        if not is_sure:
            typer.confirm("These records do not come back. Go on without them?", abort=True, err=True)
        uvloop.run(_accept(settings, installation, found, lost, is_replaced))
        print("Accepted. Start any worker that has stopped, and have TF Fiscal resend what never took effect.")
    for loss in found.unaccepted():
        if loss.topic == topics.rows:
            raise NeedsOperatorError(f"{loss}, and no worker can do without those: {losses.RESTORE_OR_REBUILD}")
    if not lost and not is_replaced:
        print("There is no loss to accept.")


def _gap(topics: Topics, text: str) -> Loss:
    parts = re.fullmatch(r"([0-9]{1,9}):([0-9]{1,18})-([0-9]{1,18})", text)
    if not parts or int(parts[2]) > int(parts[3]):
        raise BadRequestError(f"--offsets {plain(text)} cannot be used: write PARTITION:FIRST-LAST, such as 3:120-135")
    return Loss(topics.deliveries, *map(int, parts.groups()))


async def _look(settings: Settings, gaps: list[Loss]) -> tuple[Installation, Losses]:
    topics = Topics.under(settings.topic_prefix)
    async with administering(settings) as admin, reading(settings, fetch_max_wait_ms=10) as reader:
        existing = await describe_existing(admin, topics)
        installation = await find(settings, existing)
        if installation is None:
            raise NeedsOperatorError(f"no service has set {settings.topic_prefix} up: check {PREFIX}TOPIC_PREFIX")
        if topics.deliveries not in existing:
            raise NeedsOperatorError(f"{topics.deliveries} is gone: first create it as `fiscalstream topics` prints it")
        partitions = losses.partitions_in_use(installation, existing)
        ends = await reader.end_offsets([TopicPartition(topics.deliveries, n) for n in partitions[topics.deliveries]])
        for gap in gaps:
            if gap.last >= ends.get(gap[:2], 0):
                raise BadRequestError(f"partition {gap.partition} of {gap.topic} has not reached offset {gap.last}")
        return installation, await losses.find_losses(reader, installation, partitions)


async def _accept(
    settings: Settings, installation: Installation, found: Losses, lost: list[Loss], is_replaced: bool
) -> None:
    async with administering(settings):  # it turns Kafka's errors into FiscalstreamErrors
        await losses.accept(settings, installation, found, lost, is_replaced=is_replaced)
