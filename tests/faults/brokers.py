"""Kafka nodes that a test may harm, each reachable directly and over one shared `Link`."""

import asyncio
import logging
import uuid
from base64 import urlsafe_b64encode
from collections import Counter
from contextlib import aclosing, asynccontextmanager

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.installation import administering
from fiscalstream.settings import Settings
from fiscalstream_cli.local import kafka
from tests.faults.link import Link
from tests.support.processes import Service, environment, free_port
from tests.support.stack import eventually


class Node(Service):
    def __init__(self, directory, command):
        self._command = command
        # Without its optimising compiler a JVM starts in half the time.
        super().__init__("kafka", directory, environment() | {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"})

    def command(self):
        return self._command


class Brokers:
    def __init__(self, link, bootstrap, linked_bootstrap):
        self.link, self.bootstrap, self.linked_bootstrap = link, bootstrap, linked_bootstrap
        self.nodes = {}  # by id

    async def whole(self):
        """Returns once every node is up and every replica is in sync."""

        async def is_whole():
            try:
                async with administering(Settings(kafka_bootstrap=self.bootstrap)) as admin:
                    cluster, topics = await admin.describe_cluster(), await admin.describe_topics()
            except TryAgainError:
                return False
            partitions = [partition for topic in topics for partition in topic["partitions"]]
            in_sync = all(p["leader"] > 0 and len(p["isr"]) == len(p["replicas"]) for p in partitions)
            return in_sync and len(cluster["brokers"]) == len(self.nodes)

        await eventually(is_whole, timeout=240, every=0.5)

    async def leaders(self, topics):
        """How many of the topics' partitions each node leads."""
        async with administering(Settings(kafka_bootstrap=self.bootstrap)) as admin:
            described = [topic for topic in await admin.describe_topics() if topic["topic"] in topics]
        return Counter(partition["leader"] for topic in described for partition in topic["partitions"])


@asynccontextmanager
async def brokers(root, count):
    cluster_id = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    async with aclosing(Link()) as link:
        ports = {n: free_port() for n in range(1, count + 1)}
        behind = {n: free_port() for n in ports}
        linked = {n: await link.to(port) for n, port in behind.items()}
        cluster = Brokers(link, *(",".join(f"127.0.0.1:{port}" for port in of.values()) for of in (ports, linked)))

        def command(n):
            (directory := root / f"kafka{n}").mkdir()
            config = kafka.properties(ports[n], directory)
            config |= {
                "node.id": n,
                "controller.quorum.voters": ",".join(f"{m}@127.0.0.1:{port + 1}" for m, port in ports.items()),
                "listeners": f"{config['listeners']},LINKED://127.0.0.1:{behind[n]}",
                "advertised.listeners": f"{config['advertised.listeners']},LINKED://127.0.0.1:{linked[n]}",
                "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LINKED:PLAINTEXT",
                "offsets.topic.replication.factor": count,
                "min.insync.replicas": min(2, count),
            }
            return directory, kafka.command(directory, config, cluster_id=cluster_id)

        noisy = logging.getLogger("aiokafka")  # our own clients would log every retry of every outage
        noisy.setLevel(logging.CRITICAL)
        try:
            for n in ports:
                cluster.nodes[n] = Node(*await asyncio.to_thread(command, n))
            await cluster.whole()
            yield cluster
        finally:
            for node in cluster.nodes.values():
                node.stop()
            noisy.setLevel(logging.NOTSET)
