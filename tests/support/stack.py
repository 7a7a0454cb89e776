"""An installation under a topic prefix of its own, seen as a user sees it: by HTTP and by topic."""

import asyncio
import os
import time
import uuid
from contextlib import aclosing, suppress
from inspect import isawaitable

import aiohttp
import orjson
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from yarl import URL

from fiscalstream import simulator
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.kafka.topics import Topics
from fiscalstream.settings import Settings
from tests.support.processes import COMMAND, Service, environment, run

SECRET, WEBHOOK_TOKEN, API_TOKEN = "test-app-secret-51c7", "test-hook-token-90ab", "test-api-token-3e8d"
AUTH = {"Authorization": f"Bearer {API_TOKEN}"}


async def eventually(check, timeout=90, every=None):
    """Calls `check`, which may be async, until it gives something true and raises no AssertionError.

    Unless `every` gives the seconds between calls, they start 0.05 s apart and slow down to 0.5 s.
    """
    started = time.monotonic()
    while True:
        try:
            result = check()
            result = await result if isawaitable(result) else result
            assert result, f"{check.__qualname__} stayed {result!r} for {timeout} s"
            return result
        except AssertionError:
            if (waited := time.monotonic() - started) > timeout:
                raise
        await asyncio.sleep(every or min(0.05 + waited / 8, 0.5))


class Stack:
    """An async context manager. Settings are named as in the environment, less the prefix; None unsets one."""

    poll_seconds = None  # of `ready` and `settle`. By default they slow down, as `eventually` does

    def __init__(self, root, bootstrap, **settings):
        self.root, self.services, self._settings = root, [], (None, None)
        self._bootstrap, self._prefix = bootstrap, f"t{uuid.uuid4().hex[:8]}"
        self.variables = {
            "KAFKA_BOOTSTRAP": bootstrap,
            "TOPIC_PREFIX": self._prefix,
            "PARTITIONS": 4,
            "SESSION_TIMEOUT": 6,
            "API_TOKEN": API_TOKEN,
            "APPS__SHOP__SECRET": SECRET,
        } | settings

    @property
    def topics(self):
        return Topics.under(self.variables["TOPIC_PREFIX"])

    @property
    def settings(self):
        """For the library's own clients, in this process."""
        given = {name.lower(): value for name, value in self.variables.items() if "__" not in name}
        if given != self._settings[0]:  # reading them takes milliseconds, and polling loops ask often
            self._settings = given, Settings(**{name: value for name, value in given.items() if value is not None})
        return self._settings[1]

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30))
        return self

    async def __aexit__(self, *_):
        await self.http.close()
        for service in self.services:
            service.stop()
            print(f"--- {service.log_file}\n{service.log[-3000:]}")  # pytest shows it on failure
        if self._bootstrap and self._bootstrap == os.environ.get("TEST_KAFKA"):
            await self._delete_topics()

    async def _delete_topics(self):
        """Each new aiokafka client reads the metadata of all topics, so those left behind slow every later test."""
        admin = AIOKafkaAdminClient(bootstrap_servers=self._bootstrap)
        try:
            await admin.start()
            await admin.delete_topics(list(Topics.under(self._prefix)))
        finally:
            await admin.close()

    def launch(self, name, patch=None, **settings):
        directory = self.root / f"{name}{len(self.services)}"
        self.services.append(Service(name, directory, environment(**self.variables | settings), patch))
        return self.services[-1]

    async def start(self, workers=1):
        """An ingress and workers, all ready. Commands that are `run` afterwards find the first of each."""
        self.ingress = self.launch("ingress")
        self.workers = [self.launch("worker") for _ in range(workers)]
        self.worker = self.workers[0]
        self.variables |= {"INGRESS_URL": self.ingress.url, "API_URL": self.worker.url}
        await self.ready(self.ingress, *self.workers)
        return self

    async def ready(self, *services, timeout=120):
        async def is_ready(service):
            if not service.alive:
                raise RuntimeError(f"the {service.name} exited: {service.log[-1000:]}")
            return (await self.get(service, "/readyz"))[0] == 200

        for service in services:
            await eventually(lambda service=service: is_ready(service), timeout, self.poll_seconds)

    async def run(self, *arguments, stdin="", **settings):
        """A command that ends by itself, with its output as text."""
        command, env = [*COMMAND, *map(str, arguments)], environment(**self.variables | settings)
        return await asyncio.to_thread(run, command, env, self.root, stdin)

    async def post(self, webhook, ingress=None, app="shop", headers=None):
        url = f"{(ingress or self.ingress).url}/webhooks/{app}"
        headers = webhook.headers(SECRET, token=WEBHOOK_TOKEN) if headers is None else headers
        async with self.http.post(url, data=webhook.body, headers=headers) as answer:
            return answer.status

    async def play(self, webhooks, ingress=None, app="shop", at_once=16):
        url = f"{(ingress or self.ingress).url}/webhooks/{app}"
        answers = await simulator.play(webhooks, url, SECRET, token=WEBHOOK_TOKEN, at_once=at_once)
        assert set(answers) == {200}, answers

    async def deliver(self, *webhooks, app="shop"):
        """In this order, and applied on return."""
        await self.play(webhooks, app=app, at_once=1)
        await self.settle()

    async def publish(self, *deliveries):
        """Straight to the deliveries topic, which is set up if it is new."""
        async with await self.publisher() as publisher:
            await publisher.publish(deliveries)

    async def publisher(self):
        """As the services do, it tries again while Kafka is not ready."""

        async def connected():
            try:
                return aclosing(await Publisher.connect(self.settings))
            except TryAgainError as error:
                raise AssertionError(error) from error

        return await eventually(connected)

    async def get(self, service, path, headers=AUTH):
        """The status (None if out of reach) and the body, parsed where it is JSON."""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self.http.get(URL(service.url + path, encoded=True), headers=headers) as answer:
                return answer.status, await (answer.json() if "json" in answer.content_type else answer.text())
        return None, None

    async def view(self, path, worker=None, headers=AUTH):
        """Like `get`, but waits out a 503."""

        async def answered():
            answer = await self.get(worker or self.worker, path, headers)
            assert answer[0] not in (503, None), answer
            return answer

        return await eventually(answered)

    async def listing(self, path, worker=None, limit=1000):
        items, cursor = [], {}
        while True:
            url = URL(path, encoded=True).extend_query(limit=limit, **cursor)
            status, page = await self.view(url.raw_path_qs, worker)
            assert status == 200, page
            items += page["items"]
            if page["next"] is None:
                return items
            cursor = {"cursor": page["next"]}

    async def everywhere(self, path):
        """A whole list, on which two workers agree however it is paged."""
        first, second = self.workers
        items = await self.listing(path, first)
        assert await self.listing(path, second, limit=max(1, len(items) // 4)) == items
        return items

    async def metric(self, service, name):
        """The value of one sample, named with its labels as /metrics prints them; None if there is none."""
        lines = ((await self.get(service, "/metrics"))[1] or "").splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(name + " ")), None)

    async def read(self, topic):
        """Every record of a topic, by partition and offset."""
        async with reading(self.settings, auto_offset_reset="earliest", fetch_max_wait_ms=20) as consumer:
            partitions = [TopicPartition(topic, n) for n in await consumer._client._wait_on_metadata(topic)]
            ends, records = await consumer.end_offsets(partitions), []
            consumer.assign(partitions)
            while [one for one in partitions if await consumer.position(one) < ends[one]]:
                for batch in (await consumer.getmany(timeout_ms=500)).values():
                    records += batch
        return sorted(records, key=lambda record: (record.partition, record.offset))

    async def documents(self):
        """Each subject's last document, having checked that versions come in order and repeat byte for byte."""
        versions = {}
        for record in await self.read(self.topics.status):
            seen = versions.setdefault(record.key.decode(), [])
            version = orjson.loads(record.value)["data"]["document"]["version"]
            if version == len(seen) + 1:
                seen.append(record.value)
            elif version > len(seen) or record.value != seen[version - 1]:
                raise RuntimeError(f"version {version} of {record.key} is out of order or was rewritten")
        return {subject: orjson.loads(seen[-1])["data"]["document"] for subject, seen in versions.items()}

    async def settle(self, timeout=120, unless=lambda: False):
        """Returns once the spool is empty and every delivery, and every hop that it caused, is committed.

        It also returns once `unless` gives true.
        """

        async def is_settled():
            if unless():
                return True
            spools = [s for s in self.services if s.name == "ingress" and s.alive]
            assert not any([await self.metric(s, "fiscalstream_ingress_spool_deliveries") for s in spools])
            topic = self.topics.deliveries
            partitions = [TopicPartition(topic, n) for n in await consumer._client._wait_on_metadata(topic)]
            committed = {one: await consumer.committed(one) or 0 for one in partitions}
            return committed == await consumer.end_offsets(partitions)

        async with reading(self.settings, group_id=self.variables["TOPIC_PREFIX"]) as consumer:
            await eventually(is_settled, timeout, self.poll_seconds)


def outcome_of(document):
    return simulator.Outcome(document["status"], document["clearance"], tuple(document["flags"]))


def outcomes_of(documents):
    return {subject: outcome_of(d) for subject, d in documents.items() if d["status"] != "merged"}
