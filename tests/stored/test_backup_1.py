"""A backup of format 1 is restored, and what a restore wrote to the installation topic is read."""

import json
import zipfile
from contextlib import aclosing
from pathlib import Path

from fiscalstream.backup import groups
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering, create_missing, prepare
from fiscalstream.kafka.metadata import topic_ids
from fiscalstream.kafka.sender import Sender
from tests.backup.helpers import Site

SAMPLE = Path(__file__).with_name("backup-1")


async def test_a_backup_of_format_1_is_restored_with_the_workers_offsets(kafka, tmp_path):
    async with Site(tmp_path, kafka) as site:
        with zipfile.ZipFile(SAMPLE / "backup.zip") as archive:
            archive.extractall(site.directory)
        assert (await site.restore()).backup.manifest.parent
        found = {subject: [one["version"], one["status"]] for subject, one in (await site.documents()).items()}
        assert found == json.loads((site.directory / "documents.json").read_text())
        await site.settle(timeout=0)
        async with administering(site.settings) as admin, reading(site.settings) as reader:
            commits = await groups.workers_of(admin, site.topics, site.settings.topic_prefix)
            topic_id = (await topic_ids(reader, site.topics))[site.topics.deliveries]
        assert [groups.checkpoint_in(commit)["topic_id"] for commit in commits] == [topic_id] * 2


async def test_a_restored_installations_records_are_read(stack):
    lines = (SAMPLE / "installation.jsonl").read_bytes().splitlines()
    async with administering(stack.settings) as admin:
        await create_missing(admin, stack.settings, {}, 2)
    async with aclosing(await Sender.connect(stack.settings, 30)) as sender:
        await sender.send((stack.topics.installation, 0, b"key", line, []) for line in lines)
    first, step = map(json.loads, lines)
    found = await prepare(stack.settings)
    assert (found.id, found.partitions) == (first["installation"], 2)
    assert [(one.floor, list(one.offsets)) for one in found.steps] == [(step["floor"], step["offsets"])]
