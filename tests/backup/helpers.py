"""Small installations with no services, and what their topics hold."""

from contextlib import aclosing

from aiokafka import TopicPartition

from fiscalstream.backup.repository import Repository
from fiscalstream.backup.restore import restore
from fiscalstream.backup.take import back_up
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import prepare
from fiscalstream.kafka.sender import Sender
from tests.support.stack import Stack

COPIED = ("deliveries", "status", "notices", "dead_letters", "rows")


def silent(*_):
    pass


class InterruptionError(Exception):
    pass


def interrupt(stage, after):
    calls = []

    def on_progress(now, *_):
        calls.append(now)
        if calls.count(stage) > after:
            raise InterruptionError

    return on_progress


class Site(Stack):
    """A prefix with one partition to a topic. Sites with one root share a URL."""

    def __init__(self, root, bootstrap, **settings):
        super().__init__(root, bootstrap, **{"PARTITIONS": 1} | settings)
        self._others = []
        self.directory = root / "backup"
        self.repository = Repository(self.directory.as_uri())

    def another(self, **settings):
        self._others.append(Site(self.root, self.variables["KAFKA_BOOTSTRAP"], **settings))
        return self._others[-1]

    async def _delete_topics(self):
        for site in (self, *self._others):
            await Stack._delete_topics(site)

    async def write(self, *sizes, fields=COPIED, **settings):
        """To each topic, one batch of each size."""
        await prepare(self.settings)
        async with aclosing(await Sender.connect(self.settings.model_copy(update=settings), 30)) as sender:
            for size in sizes:
                await sender.send(
                    (getattr(self.topics, field), 0, b"k%d" % n, b"%d of %d" % (n, size) * 9, [("h", b"%d" % n)])
                    for field in fields
                    for n in range(size)
                )

    async def back_up(self, on_progress=silent, **options):
        return await back_up(self.settings, self.repository, on_progress, **options)

    async def restore(self, on_progress=silent, **options):
        return await restore(self.settings, self.repository, on_progress, **options)

    async def contents(self):
        """Of partition 0 of each topic: its offsets, and each record that has a value."""
        tps = {TopicPartition(getattr(self.topics, field), 0): field for field in COPIED}
        options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed", "fetch_max_wait_ms": 10}
        async with reading(self.settings, **options) as reader:
            starts, ends = await reader.beginning_offsets(list(tps)), await reader.end_offsets(list(tps))
            found = {field: (range(starts[tp], ends[tp]), []) for tp, field in tps.items()}
            reader.assign(list(tps))
            while [tp for tp in tps if await reader.position(tp) < ends[tp]]:
                for tp, records in (await reader.getmany(timeout_ms=50)).items():
                    found[tps[tp]][1].extend(
                        (r.offset, r.timestamp, r.key, r.value, tuple(r.headers)) for r in records if r.value
                    )
        return found
