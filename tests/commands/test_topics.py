import subprocess

import pytest

from tests.kafka.tools import Administrator, cli, installed, parsed
from tests.support.processes import free_port


@pytest.fixture
def nowhere():
    return {"KAFKA_BOOTSTRAP": f"127.0.0.1:{free_port()}", "TOPIC_PREFIX": "acme"}


async def test_with_no_broker_it_prints_everything_for_three_replicas_and_says_that_it_checked_nothing(nowhere):
    ran = await cli(nowhere, "topics")
    topics, acls = parsed(ran.out)
    assert [topic[:3] for topic in topics] == [
        *((f"acme.{name}", 12, 3) for name in ("deliveries", "status", "notices", "dead-letters", "rows")),
        ("acme.installation", 1, 3),
    ]
    assert {(config["retention.ms"], config["min.insync.replicas"]) for *_, config in topics} == {("-1", "2")}
    roles = "ingress", "worker", "archiver", "subscriber", "operator", "backup", "restore"
    assert {acl[0] for acl in acls} == {f"User:acme-{role}" for role in roles}
    assert ran.status == 1
    assert "not checked" in ran.err
    assert "does not answer" in ran.err
    assert await cli(nowhere, "topics", "--no-check") == (0, ran.out, "")


async def test_json_says_what_the_commands_say(nowhere):
    topics, acls = parsed((await cli(nowhere, "topics", "--no-check")).out)
    (plan,) = (await cli(nowhere, "topics", "--no-check", "--json")).values
    assert [(t["name"], t["partitions"], t["replication_factor"], t["config"]) for t in plan["topics"]] == topics
    assert sorted((a["principal"], a["operation"], a["name"], a["resource"]) for a in plan["acls"]) == sorted(acls)
    assert plan["checked"] is False


async def test_a_shell_hands_kafka_each_name_as_it_was_given(nowhere, tmp_path):
    principal, group = "User:CN=O'Neil $(touch x),OU=a b", "erp; touch y"
    ran = await cli(nowhere, "topics", "--no-check", f"--principal=subscriber={principal}", "--group", group)
    tools = "".join(f'{tool}() {{ printf "%s\\n" "$@"; }}\n' for tool in ("kafka-topics.sh", "kafka-acls.sh"))
    done = subprocess.run(["bash", "-ec", tools + ran.out], capture_output=True, text=True, cwd=tmp_path, check=True)  # noqa: ASYNC221
    assert {principal, group} <= set(done.stdout.splitlines())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "option", ["--principal=boss=User:a", "--principal=worker=alice", "--principal=worker=User:a\nb", "--group=acme"]
)
async def test_an_impossible_name_gets_one_line_and_no_commands(nowhere, option):
    ran = await cli(nowhere, "topics", option)
    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert option.partition("=")[0] in ran.err


async def test_it_creates_nothing_and_then_passes_what_it_asked_for(stack):
    ran = await cli(stack.variables, "topics")
    assert (ran.status, await Administrator(stack).existing()) == (0, {})
    assert "0 of the 6 topics exist" in ran.err
    await Administrator(stack).create(*parsed(ran.out)[0])
    assert await cli(stack.variables, "topics") == (0, ran.out, "6 of the 6 topics exist, and none would lose data.\n")


async def test_it_lists_every_fault_and_keeps_to_the_permanent_partition_count(stack):
    await installed(stack.settings)
    await Administrator(stack).configure(stack.topics.status, {"cleanup.policy": "compact"})
    await Administrator(stack).delete(stack.topics.rows)
    ran = await cli(stack.variables | {"PARTITIONS": 9}, "topics", "--json")
    (plan,) = ran.values
    assert ran.status == 1
    assert [fault.partition(",")[0] for fault in plan["faults"]] == [
        f"{stack.topics.status} is compacted",
        f"{stack.topics.rows} is gone",
    ]
    assert all(fault in ran.err for fault in plan["faults"])
    assert [(t["partitions"], t["exists"]) for t in plan["topics"][-3:]] == [(2, True), (2, False), (1, True)]
