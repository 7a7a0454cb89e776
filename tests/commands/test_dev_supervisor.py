"""How `fiscalstream dev` ends when something goes wrong. test_dev.py has the runs with a Kafka of their own."""

import re

from tests.support.processes import free_port
from tests.support.stack import eventually
from tests.support.terminal import Terminal

# Its services use the shared broker, and `sleep` is supervised in the place of its own.
ON_THE_SHARED_BROKER = """
from fiscalstream_cli.local import kafka, ports
kafka.command = lambda *_: ["sleep", "600"]
ports.require_free = lambda _: None
"""


def dev_beside(stack, *arguments, patch=""):
    """Under the stack's topic prefix, so that its topics are deleted afterwards."""
    ports = [f"--{name}-port={free_port()}" for name in ("ingress", "worker", "archiver")]
    ports.append(f"--kafka-port={stack.settings.kafka_bootstrap.rpartition(':')[2]}")
    settings = {name: stack.variables[name] for name in ("TOPIC_PREFIX", "PARTITIONS")}
    return Terminal(stack.root, "dev", *ports, *arguments, patch=ON_THE_SHARED_BROKER + patch, **settings)


async def test_once_fails_if_a_document_ends_otherwise(stack):
    patch = (
        "import sys, fiscalstream_cli.local.demo as demo; demo._GRACE_SECONDS = 0\n"
        "sys.modules['fiscalstream.simulator.scenarios'].CANCELED = demo.Outcome('authorized', 'release')"
    )
    with dev_beside(stack, "--demo", "--once", patch=patch) as dev:
        assert await dev.exit_status() == 1
        assert re.search(r"\nfiscalstream: [23] of 3 documents did not end as they should .*\n$", dev.text)
        assert dev.descendants() == []


async def test_a_services_death_ends_the_others(stack):
    with dev_beside(stack) as dev:
        await dev.until(lambda: dev.child("ingress"))
        dev.child("worker").kill()
        assert await dev.exit_status() == 1
        assert dev.text.splitlines()[-1].startswith("fiscalstream: the worker was ended by signal 9")
        assert dev.descendants() == []


async def test_kill_9_leaves_no_process(stack):
    with dev_beside(stack) as dev:
        await dev.until(lambda: dev.child("archiver") and len(dev.descendants()) == 8)  # each has a guard
        dev.process.kill()
        await eventually(lambda: not dev.descendants())
