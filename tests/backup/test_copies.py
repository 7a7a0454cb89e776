"""What a backup holds and a restore writes, on real Kafka with no services."""

import asyncio
from contextlib import aclosing

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from fiscalstream.backup import groups
from fiscalstream.backup.manifest import Commit
from fiscalstream.backup.repository import Repository
from fiscalstream.backup.step import step_versions
from fiscalstream.errors import FiscalstreamError, NeedsOperatorError
from fiscalstream.kafka import losses
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering, describe_existing, prepare
from fiscalstream.kafka.metadata import topic_ids
from fiscalstream.kafka.raw_client import Fetched, RawClient
from fiscalstream.kafka.sender import Sender
from fiscalstream_cli.operating.inspection import inspect_topics
from tests.backup.helpers import InterruptionError, interrupt
from tests.support import brokers
from tests.support.build import result
from tests.support.stack import eventually


async def losses_of(site):
    installation = await prepare(site.settings)
    async with reading(site.settings, fetch_max_wait_ms=10) as reader:
        return installation, await losses.find_losses(reader, installation, {site.topics.deliveries: [0]})


async def existing_topics(site):
    async with administering(site.settings) as admin:
        return await describe_existing(admin, site.topics)


@pytest.mark.parametrize("storage", ["directory", "bucket"])
async def test_each_record_comes_back_at_its_offset_and_time_from_increments(site, storage, request):
    target = site.another(PARTITIONS=5)
    if storage == "bucket":
        site.repository = target.repository = Repository(request.getfixturevalue("bucket"))
    await site.write(1, 1, 200, 2, compression="zstd")  # as release 0.1.0 wrote
    first = await site.back_up()
    await site.write(100, 1, 5000)
    await brokers.transact(site, result(1, "Autorizada"), result(2, "Negada"), commit=True)
    await brokers.transact(site, result(3, "Cancelada"), commit=False)
    await brokers.transact(site, result(4, "Cancelada"), commit=True)
    await site.write(1, fields=["deliveries"])
    held = await site.contents()
    assert [(one.records, one.new_records) for one in (first, await site.back_up(), await site.back_up())] == [
        (5 * 204, 5 * 204),
        (5 * 5305 + 8, 5 * 5101 + 8),
        (5 * 5305 + 8, 0),
    ]
    await target.restore()
    assert await target.contents() == held
    assert (await prepare(target.settings))[:2] == (await prepare(site.settings))[:2]
    deliveries = (await existing_topics(target))[target.topics.deliveries]
    assert deliveries.config.items() >= target.topics.config(target.topics.deliveries, 1).items()

    (earlier := site.another()).repository = site.repository
    await earlier.restore(name=first.name)
    assert (await earlier.contents())["rows"] == (range(204), held["rows"][1][:204])


async def test_the_cut_asks_for_each_topic_before_those_that_it_follows_from(site, monkeypatch):
    """Here every topic gains a record after each question."""
    await site.write(1)
    end_offsets, is_writing = AIOKafkaConsumer.end_offsets, False

    async def and_then_write(consumer, tps):
        nonlocal is_writing
        ends = await end_offsets(consumer, tps)
        if not is_writing:
            is_writing = True
            await site.write(1)
            is_writing = False
        return ends

    monkeypatch.setattr(AIOKafkaConsumer, "end_offsets", and_then_write)
    await site.back_up()
    ends = {partition.topic: partition.end for partition in (await site.repository.open()).partitions}
    assert max(ends["status"], ends["notices"], ends["dead_letters"]) < ends["rows"] < ends["deliveries"]


async def test_an_expired_start_stays_expired_and_accepted_unless_a_backup_had_it(site):
    await site.write(40, 3)
    await site.back_up()
    whole = await site.contents()
    await brokers.expire(site, site.topics.deliveries, 25)  # in the middle of a batch
    installation, found = await losses_of(site)
    await losses.accept(site.settings, installation, found, found.unaccepted(), is_replaced=True)
    await site.back_up()
    await (first := site.another()).restore()
    assert await first.contents() == whole

    await site.back_up(full=True)
    await (second := site.another()).restore()
    assert await second.contents() == await site.contents() != whole
    _, found = await losses_of(second)
    assert (found.accepted, found.unaccepted()) == (((second.topics.deliveries, 0, 0, 24),), [])
    assert found.replacements == (found.topic_ids[second.topics.deliveries],)


async def test_a_gap_that_would_stop_the_workers_is_not_hidden(site, monkeypatch):
    await site.write(3, fields=["deliveries"])
    compacted = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, 0, 1000)
    for offset in (0, 2):
        compacted.append(offset, 7, b"k", b"v", [])
    fetched = Fetched(bytes(compacted.build()), [])
    monkeypatch.setattr(RawClient, "fetch", lambda *_: asyncio.sleep(0, fetched))  # compaction would take minutes
    with pytest.raises(NeedsOperatorError, match="lacks offsets 1 to 1"):
        await site.back_up()
    gap = losses.Loss(site.topics.deliveries, 0, 1, 1)
    await losses.accept(site.settings, *await losses_of(site), [gap], is_replaced=False)
    await site.back_up()
    await (target := site.another()).restore()
    assert (await target.contents())["deliveries"] == (range(3), [(n, 7, b"k", b"v", ()) for n in (0, 2)])


async def test_a_subscribers_offsets_and_marker_follow_the_new_topics(site):
    async def commits(of):
        async with reading(of.settings) as reader:
            status_id = (await topic_ids(reader, of.topics))[of.topics.status]
        return {
            Commit(topic="status", partition=0, offset=2, metadata=f"topic-id={status_id}"),
            Commit(topic="installation", partition=0, offset=-1, metadata=f"has-read={of.topics.status}"),
        }

    await site.write(3)
    group, target = site.topics.status + ".erp", site.another()
    async with administering(site.settings) as admin:
        await groups.commit(admin, group, site.topics, await commits(site))
        await site.back_up()
        assert (await target.restore()).groups_left_out == []
        assert set(await groups.commits_of(admin, group, target.topics)) == await commits(target)
    async with reading(site.settings, group_id=group) as running:
        running.subscribe([site.topics.status])
        await eventually(running.assignment)
        assert (await site.another().restore()).groups_left_out == [group]


async def test_interrupted_and_concurrent_backups_harm_no_other(site):
    await site.write(2)
    first = await site.back_up()
    await site.write(3)
    with pytest.raises(InterruptionError):
        await site.back_up(interrupt("Backing up", 1))
    assert await site.repository.names() == [first.name]
    await asyncio.gather(site.back_up(), site.back_up())
    await site.write(4)
    assert (await site.back_up()).new_records == 5 * 4
    await (target := site.another()).restore()
    assert await target.contents() == await site.contents()


async def test_damage_is_refused_before_a_topic_exists_and_a_full_backup_replaces_it(site):
    await site.write(2)
    await site.back_up()
    await site.write(3)
    await site.back_up()
    target = site.another()
    *manifests, newest = sorted(site.directory.glob("manifests/*"))
    for path in [next(site.directory.glob("segments/*")), *manifests, newest]:
        content = path.read_bytes()
        for damaged in [content[:-1], content[:30] + b"\x01" + content[31:], *[None] * (path != newest)]:
            path.write_bytes(damaged) if damaged else path.unlink()
            with pytest.raises(NeedsOperatorError, match=f"damaged, since .*{path.name}"):
                await target.restore()
        path.write_bytes(content)
    assert await existing_topics(target) == {}

    for path in site.directory.glob("*/*"):
        path.write_bytes(b"")
    with pytest.raises(NeedsOperatorError, match="--full"):
        await site.back_up()
    await site.back_up(full=True)
    await target.restore()
    assert await target.contents() == await site.contents()


async def test_nothing_starts_on_half_a_restore_and_it_goes_on_with_the_same_backup(site):
    await site.write(1, 50, 1, 50, 1)
    await site.back_up()
    held, target = await site.contents(), site.another()
    with pytest.raises(InterruptionError):
        await target.restore(interrupt("Restoring", 4))
    for start in (prepare(target.settings), target.back_up(), step_versions(target.settings)):
        with pytest.raises(NeedsOperatorError, match="has not finished"):
            await start
    assert "has not finished" in (await inspect_topics(target.settings)).faults[0]
    await site.write(1)
    newer = await site.back_up()
    with pytest.raises(NeedsOperatorError, match="holds part of the backup"):
        await target.restore(name=newer.name)

    outcomes = await asyncio.gather(target.restore(), target.restore(), return_exceptions=True)
    assert [one for one in outcomes if not isinstance(one, FiscalstreamError | tuple)] == []
    assert await target.contents() == held
    assert len((await prepare(target.settings)).steps) == 1


async def test_a_strangers_record_in_half_a_restore_takes_no_records_place(site):
    await site.write(3)
    await site.back_up()
    with pytest.raises(InterruptionError):
        await (target := site.another()).restore(interrupt("Restoring", 0))
    async with aclosing(await Sender.connect(target.settings, 30)) as sender:
        await sender.send([(target.topics.deliveries, 0, b"key", b"value", [])])
    with pytest.raises(NeedsOperatorError, match="something else has written"):
        await target.restore()


async def test_only_empty_topics_are_filled(site):
    with pytest.raises(NeedsOperatorError, match="holds no backup"):
        await site.restore()
    await site.write(1)
    await site.back_up()
    held = await site.contents()
    with pytest.raises(NeedsOperatorError, match="is in use"):
        await site.restore()
    assert await site.contents() == held

    target = site.another()
    async with administering(target.settings) as admin:  # as an administrator would
        await admin.create_topics([NewTopic(t, 2, 1, None, target.topics.config(t, 1)) for t in target.topics])
    await target.restore()
    assert await target.contents() == held


async def test_a_url_serves_one_installation_and_then_its_successor(site):
    await site.write(2)
    await site.back_up()
    await (stranger := site.another()).write(1)
    with pytest.raises(NeedsOperatorError, match="another installation"):
        await stranger.back_up(full=True)

    await (drill := site.another()).restore()
    await site.back_up()
    with pytest.raises(NeedsOperatorError, match="another copy"):
        await drill.back_up()

    first = (await (successor := site.another()).restore()).step
    await successor.write(3)
    await successor.back_up()
    with pytest.raises(NeedsOperatorError, match="another copy"):
        await site.back_up()
    second = (await (third := site.another()).restore(above=first.floor + 100)).step
    assert await third.contents() == await successor.contents()
    assert (await prepare(third.settings)).steps == (first, second)


async def test_a_log_that_was_rewound_needs_the_step_and_a_process_from_before_it_stops(site, monkeypatch):
    await site.write(2)
    await site.back_up()
    # What restoring the disks would leave: the same topics, with other records at those offsets.
    last = await site.repository.manifest((names := await site.repository.names())[-1])
    other = [one.model_copy(update={"last_batch": (0, 1)}) for one in last.partitions]
    await site.repository.add_manifest(last.model_copy(update={"partitions": other}), names)
    with pytest.raises(NeedsOperatorError, match="step-versions"):
        await site.back_up()

    before = await prepare(site.settings)
    step = await step_versions(site.settings)
    after = await prepare(site.settings)
    assert (after.steps, after.id) == ((step,), before.id)
    assert after.history_id != before.history_id
    async with reading(site.settings, fetch_max_wait_ms=10) as reader:
        with pytest.raises(NeedsOperatorError, match="start it again"):
            await losses.find_losses(reader, before, {})
    assert (await site.back_up()).new_records == 5 * 2


async def test_a_rebuilt_topic_is_copied_anew_and_a_lost_one_replaces_no_backup(site):
    await site.write(2)
    await site.back_up()
    await brokers.recreate(site, site.topics.status)
    await site.write(3, fields=["status"])
    assert (await site.back_up())[1:] == (4 * 2 + 3, 3)
    await (target := site.another()).restore()
    assert await target.contents() == await site.contents()

    async with reading(site.settings, group_id=site.settings.topic_prefix) as workers:
        workers.assign([tp := TopicPartition(site.topics.deliveries, 0)])
        await workers.commit({tp: (2, '{"ends": {"rows": 3}}')})
    with pytest.raises(NeedsOperatorError, match="rows was recreated or cut short"):
        await site.back_up()
    await brokers.recreate(site, site.topics.deliveries)
    await site.write(1, fields=["rows"])
    with pytest.raises(NeedsOperatorError, match="nobody has accepted"):
        await site.back_up()
