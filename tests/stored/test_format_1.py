"""What release 0.1.0 stored opens whole, and comes to follow today's rules."""

import json
import shutil
import zipfile
from base64 import b64decode
from contextlib import aclosing
from pathlib import Path

import pytest
from aiokafka import TopicPartition

from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.sender import Sender
from fiscalstream.lifecycle.fields import BLANK
from tests.kafka.tools import Administrator
from tests.support.build import result, webhook
from tests.support.stack import eventually

# By subject, the field that later rules give another value.
REDERIVED = {"shop/nfce/7001/PDV01-000009": "other_keys", "shop/nfse/7001/OS-000026": "issuer_tax_id"}


def holds(found, expected):
    """Whether an answer has all that it had. It may have gained fields."""
    if isinstance(expected, dict):
        return all(holds(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


async def load_topics(stack, stored, commits):
    topics = stack.topics._asdict()
    sizes = {topic: stack.topics.partitions_needed(topic, 2) for topic in topics.values()}
    await Administrator(stack).create(*[(topic, n, 1, stack.topics.config(topic, 1)) for topic, n in sizes.items()])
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

    async def follows_todays_rules():
        documents = await stack.documents()  # which also holds each repeat to its old bytes
        assert {subject for subject in documents if documents[subject] != published[subject]} == set(REDERIVED)
        return documents

    before, published = published, await eventually(follows_todays_rules)
    for subject, field in REDERIVED.items():
        differing = {name for name, value in published[subject].items() if value != (BLANK | before[subject])[name]}
        assert (differing, published[subject]["version"]) == (
            {field, "version", "updated_at"},
            before[subject]["version"] + 1,
        )
    for path, items in answers.items():
        found = [item for item in await stack.listing(path) if item.get("origin") != "rules"]
        assert holds(
            found, json.loads(json.dumps(items), object_hook=lambda was: published.get(was.get("subject"), was))
        ), path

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
