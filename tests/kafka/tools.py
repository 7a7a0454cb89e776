"""Running a command in this process, and doing what a Kafka administrator does."""

import argparse
import asyncio
import shlex
from typing import NamedTuple
from unittest.mock import patch

import orjson
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import CreateAclsRequest, DescribeAclsRequest
from typer.testing import CliRunner

from fiscalstream import simulator
from fiscalstream.delivery import Delivery
from fiscalstream.errors import FiscalstreamError, TryAgainError
from fiscalstream.kafka.installation import administering, describe_existing, prepare
from fiscalstream.settings import Settings
from fiscalstream.tffiscal import signature
from fiscalstream_cli.main import app
from tests.support.stack import SECRET, eventually

# As numbered in Kafka's protocol.
_OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8, "DescribeConfigs": 10, "AlterConfigs": 11}
_RESOURCES = {"topic": 2, "group": 3}
_ANY, _LITERAL, _ALLOW = 1, 3, 3


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def values(self):
        return [orjson.loads(line) for line in self.out.splitlines()]


async def cli(variables, *arguments, stdin=None):
    """`variables` are named as a Stack takes them. Logging is left alone, since it outlives the command."""
    env = {f"FISCALSTREAM_{name}": str(value) for name, value in variables.items() if value is not None}
    with patch("fiscalstream.logs.configure"):
        result = await asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)), stdin, env)
    if isinstance(result.exception, FiscalstreamError):
        return Ran(1, result.stdout, f"{result.stderr}fiscalstream: {result.exception}\n")
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return Ran(result.exit_code, result.stdout, result.stderr)


def settings_of(variables):
    return Settings(**{name.lower(): v for name, v in variables.items() if v is not None and "__" not in name})


async def patiently(call):
    """As the services do, it tries again while Kafka is not ready. Other errors come through."""

    async def attempt():
        try:
            return [await call()]
        except TryAgainError as error:
            raise AssertionError(error) from error

    return (await eventually(attempt))[0]


async def installed(settings, needed=None):
    return await patiently(lambda: prepare(settings, needed))


def deliveries(count, secret=SECRET, app="shop"):
    """Distinct ones, each signed at the same moment long ago."""
    samples = [simulator.sample("nfce.authorized", first=1000 * (n + 1))[1] for n in range(count)]
    return [
        Delivery(
            one.body,
            app,
            one.event_type,
            one.event_id,
            timestamp="1790000000",
            signature=signature.sign(secret.encode(), "1790000000", one.body),
            received_at="2026-09-21T14:13:20Z",
        )
        for one in samples
    ]


class Administrator:
    """Each change is visible on the broker when its method returns."""

    def __init__(self, stack):
        self.settings, self.topics = stack.settings, stack.topics

    async def existing(self):
        async def describe():
            async with administering(self.settings) as admin:
                return await describe_existing(admin, self.topics)

        return await patiently(describe)

    async def until(self, condition):
        async def holds():
            return condition(await self.existing())

        await eventually(holds, every=0.05)

    async def create(self, *wanted):
        """Each is a name, its partitions, its replicas and its configuration."""
        async with administering(self.settings) as admin:
            answer = await admin.create_topics([NewTopic(*shape, None, config) for *shape, config in wanted])
        assert not any(code for _, code, *_ in answer.topic_errors), answer
        await self.until(lambda existing: all(name in existing for name, *_ in wanted))

    async def delete(self, *names):
        async with administering(self.settings) as admin:
            await admin.delete_topics(list(names))
        await self.until(lambda existing: not existing.keys() & names)

    async def configure(self, name, changes):
        config = self.topics.config(name, 1) | changes
        async with administering(self.settings) as admin:
            await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, name, config)])
        await self.until(lambda existing: changes.items() <= existing[name].config.items())

    async def follow(self, script, *, without=None):
        """Does what the printed commands say, `without` one (principal, operation, name)."""
        topics, acls = parsed(script)
        if topics:
            await self.create(*topics)
        assert without is None or without in [acl[:3] for acl in acls]
        async with administering(self.settings) as admin:
            for principal, operation, name, resource in acls:
                if (principal, operation, name) != without:
                    acl = _RESOURCES[resource], name, _LITERAL, principal, "*", _OPERATIONS[operation], _ALLOW
                    answer = await admin._send_request(CreateAclsRequest(*acl))
                    assert not any(code for code, _ in answer.creation_responses), answer

            async def last_is_known():
                return (await admin._send_request(DescribeAclsRequest(*acl[:-1], _ANY))).resources

            if acls:
                await eventually(last_is_known, every=0.05)


def parsed(script):
    """The topics and the ACLs of a script, read as a shell and then Kafka's tools would."""
    parser, topics, acls = argparse.ArgumentParser(allow_abbrev=False), [], []
    parser.add_argument("tool", choices=["kafka-topics.sh", "kafka-acls.sh"])
    for name in ("create", "if-not-exists", "add"):
        parser.add_argument(f"--{name}", action="store_true")
    for name in ("bootstrap-server", "command-config", "partitions", "replication-factor", "allow-principal"):
        parser.add_argument(f"--{name}")
    for name in ("topic", "group", "config", "operation"):
        parser.add_argument(f"--{name}", action="append", default=[])
    for words in filter(None, (shlex.split(line, comments=True) for line in script.splitlines())):
        line = parser.parse_args(words)
        if line.create:
            config = dict(pair.split("=") for pair in line.config)
            topics.append((*line.topic, int(line.partitions), int(line.replication_factor), config))
        for resource in _RESOURCES if line.add else ():
            acls += [(line.allow_principal, op, n, resource) for op in line.operation for n in getattr(line, resource)]
    return topics, acls
