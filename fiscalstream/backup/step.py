"""The version step by itself, for an installation whose brokers' disks were restored."""

import uuid
from contextlib import aclosing

import orjson

from fiscalstream.backup import groups
from fiscalstream.backup.take import existing_installation
from fiscalstream.kafka.acls import Role
from fiscalstream.kafka.installation import administering
from fiscalstream.kafka.sender import NO_HEADERS, Sender
from fiscalstream.kafka.version_steps import VersionStep, next_step
from fiscalstream.settings import Settings

_SEND_SECONDS = 60


async def step_versions(settings: Settings, above: int = 0) -> VersionStep:
    """On return Kafka holds the step. Raises TryAgainError while a worker runs, since that would not follow it."""
    group = settings.topic_prefix
    async with administering(settings) as admin:
        installation = await existing_installation(settings, admin, Role.OPERATOR)
        await groups.require_no_workers(admin, group)
        commits = await groups.workers_of(admin, installation.topics, group)
        offsets = groups.processed_offsets(commits, installation.partitions)
        step = next_step(installation.steps, uuid.uuid4().hex, offsets, above)
        record = installation.topics.installation, 0, step.restore.encode(), orjson.dumps(step.as_record()), NO_HEADERS
        async with aclosing(await Sender.connect(settings, _SEND_SECONDS)) as sender:
            await sender.send([record])
    return step
