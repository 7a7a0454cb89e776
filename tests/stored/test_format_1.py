"""What release 0.1.0 stored opens whole. Every later release must pass this unchanged."""

import json
import shutil
import zipfile
from base64 import b64decode
from contextlib import aclosing
from pathlib import Path

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic

from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering
from fiscalstream.kafka.sender import Sender
from tests.support.build import result, webhook
from tests.support.stack import eventually


async def load_topics(stack, stored, commits):
    topics = stack.topics._asdict()
    async with administering(stack.settings) as admin:
        sizes = {topic: stack.topics.partitions_needed(topic, 2) for topic in topics.values()}
        await admin.create_topics([NewTopic(t, n, 1, None, stack.topics.config(t, 1)) for t, n in sizes.items()])
    async with aclosing(await Sender.connect(stack.settings, 60)) as sender:
        await sender.send(
            (topics[name], partition, b64decode(key), b64decode(value), [(h, b64decode(v)) for h, v in headers])
            for name, records in stored.items()
            for partition, key, value, headers in records
        )
    async with reading(stack.settings, group_id=stack.variables["TOPIC_PREFIX"]) as consumer:
        offsets = {TopicPartition(stack.topics.deliveries, n): tuple(commit) for n, commit in enumerate(commits)}
        consumer.assign(list(offsets))
        if offsets:
            await consumer.commit(offsets)


@pytest.mark.parametrize("kept", ["everything", "the topics alone"])
async def test_format_1_opens_whole_and_goes_on(stack, kept):
    with zipfile.ZipFile(Path(__file__).with_name("format-1") / "installation.zip") as archive:
        archive.extractall(old := stack.root / "old")
    stored, commits, answers = (json.loads((old / f"{n}.json").read_text()) for n in ("topics", "commits", "answers"))
    await load_topics(stack, stored, commits if kept == "everything" else [])
    published = await stack.documents()
    if kept == "everything":
        shutil.copytree(old / "worker", stack.root / "worker0")
    stack.worker = stack.launch("worker")
    await stack.ready(stack.worker)
    await stack.settle()

    assert await stack.documents() == published  # which also holds each repeat to its old bytes
    for path, items in answers.items():
        found = await stack.listing(path)
        assert [{name: item[name] for name in was} for item, was in zip(found, items, strict=True)] == items, path

    shutil.copytree(old / "ingress", stack.root / "ingress1")
    stack.ingress = stack.launch("ingress", APPS__SHOP__PREVIOUS_SECRET="the-secret-of-format-1")
    await stack.ready(stack.ingress)
    await stack.play(
        [webhook(result(7, "Cancelada", "cte", "LATE")), webhook(result(13, "Substituida", "cte", "LATE"))]
    )

    async def has_gone_on():
        versions = {
            subject: d["version"] for subject, d in (await stack.documents()).items() if d != published.get(subject)
        }
        return versions == {"shop/cte/7001/LATE": 2, "shop/dce/7001/SPOOLED": 1, "shop/dce/7001/QUARANTINED": 1}

    await eventually(has_gone_on)
