"""The processor and the store, with lists in place of topics: for what does not depend on Kafka."""

import asyncio
import time
from collections import defaultdict
from typing import NamedTuple

import orjson

from fiscalstream.kafka import records
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.topics import Topics, partition_for
from fiscalstream.tffiscal.routing import key_for
from streams.processor.pipeline import Pipeline
from streams.queries import topic_reader
from streams.queries.following import Following
from streams.queries.local_queries import LocalQueries
from streams.queries.queries import Patience, Queries
from streams.queries.router import Router
from streams.queries.scope import EVERYTHING
from streams.runtime.assignment import Assignment
from streams.runtime.membership import Membership
from streams.runtime.metrics import Metrics
from streams.runtime.watchdog import Watchdog
from streams.store.store import Store
from streams.web.access.tokens import Tokens
from streams.web.actions.desk import Desk
from streams.web.api.context import Worker

TOPICS = Topics.under("t")


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes
    value: bytes
    headers: list


class CrashError(Exception):
    pass


class ListLog:
    """The installation topic as a list, which workers may share. While `is_away`, Kafka is out of reach."""

    def __init__(self, records=None):
        self.records, self.is_away = [{}] if records is None else records, False

    async def read(self, start):
        await self._reach()
        return self.records[start:], len(self.records)

    async def append(self, record):
        await self._reach()
        self.records.append(orjson.loads(orjson.dumps(record)))

    async def _reach(self):
        await asyncio.sleep(0)
        if self.is_away:
            raise ConnectionRefusedError


class ListReader:
    """A `TopicReader` of one of a table's lists. It reads a few records at a time."""

    def __init__(self, table, topic):
        self._table, self._topic = table, topic

    async def topic_id(self):
        return self._table.topic_id

    async def starts(self):
        return [0 for _ in self._table.partitions]

    async def ends(self):
        return [len(self._table.logs[self._topic, n]) for n in self._table.partitions]

    async def read(self, partition, offset, stored_bytes=None):
        await asyncio.sleep(0)
        found = self._table.logs[self._topic, partition][offset : offset + 7]
        return [topic_reader.Record(partition, one.offset, one.key, one.value) for one in found]

    async def follow(self):
        positions = await self.ends()
        yield []
        while True:
            for n, end in enumerate(await self.ends()):
                while positions[n] < end:
                    positions[n] += len(records := await self.read(n, positions[n]))
                    yield records
            await asyncio.sleep(0.01)
            yield []


def waiting_worker(settings, url="http://127.0.0.1"):
    """What the web server sees of a worker that has not reached Kafka."""
    membership, metrics = Membership(url, 3600), Metrics()
    return Worker(settings, membership, metrics, Watchdog(300, membership))


def _assign(membership, owners):
    """`owners` has a worker's URL by partition."""
    by_url = {url: {n for n in owners if owners[n] == url} for url in owners.values()}
    membership.assign(Assignment(actives=by_url.get(membership.url, ()), owners=by_url))
    membership.running, membership.has_caught_up = membership.assignment.actives, True


class Table:
    def __init__(self, directory, partitions=3):
        self.directory, self.partitions = directory, range(partitions)
        self.installation = Installation("test", partitions, TOPICS)
        self.logs, self.committed, self.installation_records = defaultdict(list), {}, [{}]
        self.topic_id = "first"
        self.clock, self.sends_left, self.starts = 1_797_000_000_000, None, 0
        self.start()

    def start(self):
        """As a new worker with an empty disk: restores, and goes on from the last commit."""
        self.starts += 1
        (directory := self.directory / str(self.starts)).mkdir(parents=True)
        self.store, self.membership = Store(directory, self.installation), Membership("http://worker", 3600)
        self.membership.heartbeat_sent_at = time.monotonic()
        for n in self.partitions:
            self.store[n].restore([(record.offset, record.value) for record in self.logs[TOPICS.rows, n]])
        self.pipeline = Pipeline(self.installation, self.store, self, self.membership, Metrics().settled)
        ends = {partition: len(log) for partition, log in self.logs.items()}
        self.pipeline.open({n: self.committed.get(n) for n in self.partitions}, ends)

    def commit(self):
        self.committed = {n: (point.confirmed, point.metadata()) for n, point in self.pipeline.checkpoints.items()}

    def append(self, topic, partition, key, value, headers):
        log = self.logs[topic, partition]
        log.append(Record(len(log), self.clock, key, value, headers))
        return len(log)

    async def send(self, outgoing):
        """The pipeline's sender. With `sends_left`, the worker crashes after that many more records."""
        ends = {}
        for record in outgoing:
            if self.sends_left is not None:
                self.sends_left -= 1
                if self.sends_left < 0:
                    self.sends_left = None
                    raise CrashError
            ends[record[:2]] = self.append(*record)
        return ends

    def put(self, *deliveries, key=None, hop=None):
        for one in deliveries:
            self.append(*records.outgoing(self.installation, key or key_for(one), one, hop))

    def waiting(self):
        pending = {n: self.logs[TOPICS.deliveries, n][at.expected :] for n, at in self.pipeline.checkpoints.items()}
        return {n: batch for n, batch in pending.items() if batch}

    async def run(self, *deliveries):
        self.put(*deliveries)
        while waiting := self.waiting():
            await self.pipeline.handle(waiting)

    async def write(self, deliveries):
        """The desk's log."""
        await self.run(*deliveries)

    @property
    def desk(self):
        return Desk(self.queries, self, "ana")

    def read(self, topic):
        return [record for n in self.partitions for record in self.logs[topic, n]]

    def versions(self):
        """Each subject's documents, having checked that they come in order and repeat byte for byte."""
        seen = defaultdict(list)
        for record in self.read(TOPICS.status):
            earlier, version = seen[record.key.decode()], orjson.loads(record.value)["data"]["document"]["version"]
            if version == len(earlier) + 1:
                earlier.append(record.value)
            assert record.value == earlier[version - 1]
        return {name: [orjson.loads(value)["data"]["document"] for value in values] for name, values in seen.items()}

    def document(self, subject):
        return self.store[partition_for(subject.encode(), len(self.partitions))].document(subject)

    @property
    def queries(self):
        """Over all partitions, as one worker that owns them answers."""
        return self.queries_within(EVERYTHING)

    def queries_within(self, scope):
        _assign(self.membership, dict.fromkeys(self.partitions, self.membership.url))
        return Queries(self._router(self.membership, None, Router), None, Patience(24 * 3_600_000, 30 * 60_000), scope)

    def worker(self, settings, url, owners, peers, router_class=Router):
        """What the web server sees of one running worker among `owners`. It asks the others through `peers`."""
        worker = waiting_worker(settings, url)
        worker.membership.heartbeat_sent_at = time.monotonic()
        _assign(worker.membership, owners)
        worker.log = ListLog(self.installation_records)
        following = Following(ListReader(self, TOPICS.rows), ListReader(self, TOPICS.status), "test")
        worker.action_log = self
        worker.start(self._router(worker.membership, peers, router_class), following, Tokens(worker.log))
        return worker

    def _router(self, membership, peers, router_class):
        local = LocalQueries(membership, self.store, lambda: 0)
        return router_class(membership, local, len(self.partitions), peers)

    async def listed(self, name, filters, **given):
        """A whole list, two items to a page."""
        items, cursor = [], None
        while True:
            page = await getattr(self.queries, name)(filters(limit=2, cursor=cursor, **given))
            items += map(orjson.loads, page.items)
            if (cursor := page.next) is None:
                return items

    def reasons(self):
        return [dict(record.headers)["fiscalstream-reason"].decode() for record in self.read(TOPICS.dead_letters)]
