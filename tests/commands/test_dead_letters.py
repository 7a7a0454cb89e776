import signal
from hashlib import sha256

import orjson

from fiscalstream.simulator import Webhook
from fiscalstream.simulator.live import happening_now
from tests.support.processes import BeforeImports

# It knows no CT-e, and so keys one by its hash; nor the word for an authorization.
OLDER_RELEASE = """
from fiscalstream.lifecycle import facts
from fiscalstream.tffiscal import catalogue
del facts.STEPS["autorizada"], catalogue._KINDS_BY_SPELLING["ct-e"]
"""
READABLE_LATER = [happening_now("invoice.authorized", "A"), happening_now("cte.rejected", "B")]
GARBAGE = Webhook("cte.rejected", "9", b"<html>\x1b[2J" + b"x" * 3000)
NFE, CTE, NEVER = (sha256(webhook.body).hexdigest() for webhook in (*READABLE_LATER, GARBAGE))


async def run(stack, *arguments):
    ran = await stack.run("dead-letters", *arguments, "--json")
    return ran.returncode, {one["id"]: one["reason"] for one in map(orjson.loads, ran.stdout.splitlines())}


async def test_a_replay_after_an_upgrade_takes_effect_and_what_is_still_unreadable_stays_once(stack):
    stack.ingress, stack.worker = stack.launch("ingress"), stack.launch("worker", patch=BeforeImports(OLDER_RELEASE))
    stack.variables["API_URL"] = stack.worker.url
    await stack.ready(stack.ingress, stack.worker)
    await stack.play([*READABLE_LATER, GARBAGE])
    await stack.settle()
    dead = {NFE: "unknown_status", CTE: "unknown_kind", NEVER: "not_json"}
    assert await run(stack, "list") == (0, dead)
    assert await run(stack, "replay", "--all") == (1, dead)

    assert r"<html>\x1b[2Jxxx" in (await stack.run("dead-letters", "show", NEVER[:12])).stdout
    assert (await stack.run("dead-letters", "show", NEVER[:12], "--body")).stdout == GARBAGE.body.decode()
    for arguments, settings, fix in (
        ([], {}, "either ids or --all"),
        (["nothing"], {}, "dead-letters list"),
        (["--all"], {"TOPIC_PREFIX": "another"}, "FISCALSTREAM_TOPIC_PREFIX"),
    ):
        ran = await stack.run("dead-letters", "replay", *arguments, **settings)
        assert (ran.returncode, ran.stderr.count("\n")) == (1, 1)
        assert fix in ran.stderr

    stack.worker.stop(signal.SIGTERM)
    stack.worker.patch = None
    stack.worker.start()
    await stack.ready(stack.worker)
    assert await run(stack, "replay", NFE[:8]) == (0, {NFE: None})
    assert list(await stack.documents()) == ["shop/nfe/7001/A"]  # by the time that the command says so
    assert await run(stack, "replay", "--all") == (1, {CTE: None, NEVER: "not_json"})

    statuses = {subject: document["status"] for subject, document in (await stack.documents()).items()}
    assert statuses == {"shop/nfe/7001/A": "authorized", "shop/cte/7001/B": "rejected"}
    assert [letter["id"] for letter in await stack.listing("/v1/dead-letters")] == [NEVER]
    assert len(await stack.read(stack.topics.dead_letters)) == 3

    assert (await stack.run("dead-letters", "dismiss", NEVER[:8])).returncode == 0
    assert await stack.listing("/v1/dead-letters") == []
