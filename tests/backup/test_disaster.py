"""The commands, with services that keep their data directories."""

import signal
from contextlib import closing

import orjson
import pytest

from fiscalstream import simulator
from fiscalstream.backup.step import step_versions
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.installation import administering
from ingress.service import open_spool
from tests.backup.helpers import InterruptionError, interrupt
from tests.backup.test_versions import dce
from tests.support.build import webhook
from tests.support.stack import eventually, outcomes_of


async def follow(stack, mirror):
    """As the manual tells a subscriber to."""
    for record in await stack.read(stack.topics.status):
        document = orjson.loads(record.value)["data"]["document"]
        if document["version"] > mirror.get(document["subject"], {"version": 0})["version"]:
            mirror[document["subject"]] = document


async def test_a_subscriber_that_was_ahead_ends_right_and_old_directories_need_no_step(site):
    site.variables["PARTITIONS"] = 3
    await site.start()
    day, mirror, subject = simulator.day(40, seed=1, app="shop"), {}, "shop/dce/7001/D1"
    await site.play([*day.webhooks, webhook(dce("a", "Negada"))])
    taken = await site.run("backup", site.repository.url, "--verify", "--json")
    assert (taken.returncode, orjson.loads(taken.stdout)["verified"]) == (0, True), taken.stderr
    await site.play([webhook(dce("b", "Autorizada"))])
    await site.settle()
    await follow(site, mirror)
    assert (mirror[subject]["version"], mirror[subject]["status"]) == (2, "authorized")
    with pytest.raises(TryAgainError, match="stop the workers"):
        await step_versions(site.settings)
    for service in site.services:
        service.stop(signal.SIGTERM)
    with closing(open_spool(site.settings, site.ingress.directory)) as spool:
        spool.put([(dce("c", "Cancelada"), "")])

    site.variables["TOPIC_PREFIX"] = site.another().settings.topic_prefix
    restored = await site.run("restore", site.repository.url, "--json")
    assert restored.returncode == 0, restored.stderr
    for service in site.services:
        service.env["FISCALSTREAM_TOPIC_PREFIX"] = site.variables["TOPIC_PREFIX"]
        service.start()
    await site.ready(*site.services)
    await site.settle()
    await follow(site, mirror)
    listed = {document["subject"]: document for document in await site.listing("/v1/documents")}
    assert outcomes_of(listed) == outcomes_of(mirror) == day.outcomes | {subject: ("canceled", "hold", ())}
    assert mirror[subject]["version"] == orjson.loads(restored.stdout)["versions_above"] + 1
    assert "set aside" in site.worker.log


async def test_an_ingress_that_runs_through_a_restore_spools_and_then_drains(site):
    await site.write(2, fields=["deliveries", "status"])
    await site.back_up()
    site.ingress = site.launch("ingress")
    await site.ready(site.ingress)
    await eventually(lambda: "Publishing to Kafka" in site.ingress.log)
    async with administering(site.settings) as admin:
        await admin.delete_topics(list(site.topics))
    await eventually(lambda: "go to the spool" in site.ingress.log)  # though it had nothing to write
    with pytest.raises(InterruptionError):
        await site.restore(interrupt("Restoring", 0))
    await site.play([late := webhook(dce("c", "Cancelada"))])
    await site.restore()

    async def has_drained():
        return [record.value for record in (await site.read(site.topics.deliveries))[2:]] == [late.body]

    await eventually(has_drained)
