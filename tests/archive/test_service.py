"""The real archiver beside an ingress and a worker, with links that lead to the simulator on loopback."""

import shutil
import signal

from aiokafka import TopicPartition

from fiscalstream import simulator
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.topics import archiver_group
from tests.kafka.tools import cli
from tests.support import archived
from tests.support.stack import Stack, eventually


async def test_every_file_is_archived_across_a_wrong_setting_a_kill_and_a_lost_disk(kafka, tmp_path):
    url = (root := tmp_path / "files").as_uri()
    async with (
        simulator.FileServer() as files,
        Stack(tmp_path, kafka, PARTITIONS=2, ARCHIVE_URL=url, ARCHIVE_HOSTS=files.host) as stack,
    ):
        day = simulator.day(35, files=files.url)
        await stack.start()
        await stack.play(day.webhooks)
        await stack.settle()

        async def committed():
            async with reading(stack.settings, group_id=archiver_group(stack.settings.topic_prefix)) as group:
                tps = [TopicPartition(stack.topics.status, n) for n in range(2)]
                return {tp: await group.committed(tp) for tp in tps} == await group.end_offsets(tps)

        async def doctor_says():
            return next(f for f in (await cli(stack.variables, "doctor", "--json")).values if f["check"] == "archiver")

        async def missing():
            return [item for item in await stack.listing("/v1/attention") if item["why"] == "xml_missing"]

        async def is_finished():
            return archived.is_finished(await stack.documents())

        assert (await doctor_says())["state"] == "wrong"
        mistaken = stack.launch("archiver", ARCHIVE_HOSTS="localhost")
        assert (await eventually(missing))[0]["document"]["xml_missing"]["why"] == "host_not_allowed"
        assert (mistaken.stop(signal.SIGTERM), files.asked) == (0, {})

        # The first keys fail, and later ones are archived and committed past unless the offsets wait.
        failing = {document["access_key"] for document in list((await stack.documents()).values())[:5]}
        files.refuse = lambda _, key: 503 if key in failing else None
        killed = stack.launch("archiver")

        async def only_failures_are_left():
            return {item["document"]["access_key"] for item in await missing()} <= failing

        await eventually(only_failures_are_left)
        await eventually(lambda: max(files.asked.values()) >= 3)  # which takes longer than a commit's interval
        assert (await doctor_says())["state"] == "ok"
        assert not await committed()
        killed.stop()
        shutil.rmtree(killed.directory)

        files.refuse, asked_before = lambda *_: None, files.asked.copy()
        await stack.ready(last := stack.launch("archiver"))
        await eventually(is_finished, every=0.5)
        await eventually(committed, every=0.5)
        count, faults = await archived.faults_of(url, await stack.documents())
        assert (count > 50, faults, await missing()) == (True, [], [])
        assert 0 < (files.asked - asked_before).total() < count / 2  # what was held is not fetched again
        assert not any("token=" in service.log for service in (mistaken, killed, last))

        ran = await cli(stack.variables, "archive", "verify")
        assert (ran.status, ran.out, f"Checked {count} files" in ran.err) == (0, "", True)
        lost, damaged = next(root.rglob("*.xml")), next(root.rglob("*.pdf"))
        lost.unlink()
        damaged.write_bytes(damaged.read_bytes()[:-1])
        ran = await cli(stack.variables, "archive", "verify", "--json")
        named = {found["state"]: root / found["name"] for found in ran.values}
        assert (ran.status, len(ran.values), named) == (1, 2, {"missing": lost, "damaged": damaged})
