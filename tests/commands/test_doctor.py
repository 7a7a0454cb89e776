import pytest

from fiscalstream import simulator
from fiscalstream.client.lookups import Client
from fiscalstream_cli.operating.doctor import CHECKS
from tests.kafka.tools import Administrator, cli, settings_of
from tests.support.processes import free_port
from tests.support.stack import API_TOKEN, SECRET, WEBHOOK_TOKEN, Stack, eventually

_, WEBHOOK = simulator.sample("nfce.authorized")


@pytest.fixture(scope="module")
async def healthy(kafka, tmp_path_factory):
    """Every test leaves it as it found it."""
    apps = {"APPS__SHOP__TOKEN": WEBHOOK_TOKEN, "APPS__DEPOT__SECRET": SECRET}
    async with Stack(tmp_path_factory.mktemp("doctor"), kafka, PARTITIONS=2, **apps) as stack:
        await stack.start()
        assert await stack.post(WEBHOOK) == 200
        await stack.settle()
        await is_well(stack)
        yield stack


async def wrongs(variables, *options):
    """What is wrong, by check."""
    ran = await cli(variables, "doctor", "--json", *options)
    wrong = {finding["check"]: finding["detail"] for finding in ran.values if finding["state"] == "wrong"}
    assert tuple(dict.fromkeys(finding["check"] for finding in ran.values)) == CHECKS
    assert ran.status == bool(wrong)
    assert not any(secret in ran.out + ran.err for secret in (SECRET, WEBHOOK_TOKEN, API_TOKEN))
    return wrong


async def is_well(stack):
    async def nothing_is_wrong():
        assert await wrongs(stack.variables) == {}
        return True

    await eventually(nothing_is_wrong)


def nowhere():
    return f"127.0.0.1:{free_port()}"


async def test_a_healthy_installation_passes_with_notes_on_what_could_be_better(healthy):
    findings = (await cli(healthy.variables, "doctor", "--json")).values
    assert {finding["check"] for finding in findings if finding["state"] == "ok"} == set(CHECKS) - {"archiver"}
    notes = [finding["detail"].partition(":")[0] for finding in findings if finding["state"] == "note"]
    assert notes == [
        "depot has no token, so a wrong secret would switch its feed off",
        "none runs, so nothing keeps the XML files, and TF Fiscal's links expire in 7 days",
        "none yet for depot",
    ]
    table = await cli(healthy.variables, "doctor")
    assert (table.status, len(table.out.splitlines())) == (0, 1 + len(findings))


async def test_with_nothing_running_each_part_is_named_with_its_setting():
    wrong = await wrongs(
        {"KAFKA_BOOTSTRAP": nowhere(), "INGRESS_URL": f"http://{nowhere()}", "API_URL": f"http://{nowhere()}"}
    )
    assert {check: detail.rpartition("FISCALSTREAM_")[2] for check, detail in wrong.items()} == {
        "broker": "KAFKA_BOOTSTRAP",
        "ingress": "INGRESS_URL",
        "worker": "API_URL",
    }


@pytest.mark.parametrize(
    ("setting", "value", "check"),
    [
        ("PARTITIONS", "many", "settings"),
        ("TOPIC_PREFIX", "mistyped", "topics"),
        ("API_TOKEN", "mistyped", "worker"),
        ("API_TOKEN", None, "worker"),
    ],
)
async def test_a_wrong_setting_is_named(healthy, setting, value, check):
    wrong = await wrongs(healthy.variables | {setting: value})
    assert list(wrong) == [check]
    assert f"FISCALSTREAM_{setting}" in wrong[check]


async def test_one_service_is_not_taken_for_the_other(healthy):
    wrong = await wrongs(healthy.variables | {"INGRESS_URL": healthy.worker.url, "API_URL": healthy.ingress.url})
    assert list(wrong) == ["ingress", "worker"]
    assert all("does not serve the /metrics" in detail for detail in wrong.values())


async def test_a_topic_that_would_lose_data_is_named(healthy):
    await Administrator(healthy).configure(healthy.topics.status, {"retention.ms": "604800000"})
    wrong = await wrongs(healthy.variables)
    await Administrator(healthy).configure(healthy.topics.status, {"retention.ms": "-1"})
    assert list(wrong) == ["topics"]
    assert wrong["topics"].startswith(f"{healthy.topics.status} has retention.ms")


async def test_a_run_of_failures_is_wrong_until_a_delivery_ends_it(healthy):
    assert [await healthy.post(WEBHOOK, headers=WEBHOOK.headers("another")) for _ in range(3)] == [401] * 3
    wrong = await wrongs(healthy.variables)
    assert await healthy.post(WEBHOOK) == 200
    assert list(wrong) == ["answers"]
    assert wrong["answers"].startswith("shop has had 3 failures in a row")
    await is_well(healthy)


async def test_deliveries_to_a_wrong_path_are_wrong_until_one_arrives(healthy):
    headers = WEBHOOK.headers(SECRET, token=WEBHOOK_TOKEN)
    for _ in range(3):
        async with healthy.http.post(f"{healthy.ingress.url}/hooks/loja", data=WEBHOOK.body, headers=headers):
            pass
    wrong = await wrongs(healthy.variables)
    assert await healthy.post(WEBHOOK) == 200
    assert list(wrong) == ["answers"]
    assert "register the URL with the token again" in wrong["answers"]
    await is_well(healthy)


async def test_an_ingress_of_another_installation_and_deliveries_of_no_known_app_are_wrong(healthy, stack):
    ingress = stack.launch("ingress")
    await stack.ready(ingress)
    await eventually(lambda: stack.metric(ingress, "fiscalstream_ingress_kafka_connected"))
    assert [await stack.post(WEBHOOK, ingress, "loja", WEBHOOK.headers("another")) for _ in range(3)] == [404] * 3
    wrong = await wrongs(healthy.variables | {"INGRESS_URL": ingress.url})
    assert list(wrong) == ["ingress", "answers"]
    assert f"{stack.topics.deliveries} of another installation" in wrong["ingress"]
    assert "3 deliveries for no known app" in wrong["answers"]


async def test_a_quarantined_delivery_is_wrong_until_it_is_dealt_with(healthy):
    assert await healthy.post(WEBHOOK, headers=WEBHOOK.headers("another", token=WEBHOOK_TOKEN)) == 202
    wrong = await eventually(lambda: wrongs(healthy.variables))
    await cli(healthy.variables, "quarantine", "discard", "--yes", "--data-dir", healthy.ingress.directory)
    assert list(wrong) == ["quarantine"]
    assert "holds 1 delivery" in wrong["quarantine"]
    await is_well(healthy)


async def test_a_feed_is_wrong_once_it_has_been_quiet_for_longer_than_allowed(healthy):
    wrong = await eventually(lambda: wrongs(healthy.variables, "--quiet-hours", 0))
    assert list(wrong) == ["last delivery"]
    assert wrong["last delivery"].startswith("shop, 0:")


async def test_lag_is_wrong_above_the_limit(healthy, monkeypatch):
    async with Client(settings_of(healthy.variables)) as client:
        behind = (await client.feed()).model_copy(update={"lag": 1001})

    async def feed(_):
        return behind

    monkeypatch.setattr(Client, "feed", feed)
    assert list(await wrongs(healthy.variables)) == ["lag"]
    assert await wrongs(healthy.variables, "--max-lag", 1001) == {}


async def test_services_that_cannot_reach_kafka_show_as_spooling_and_waiting(healthy, tmp_path):
    async with Stack(tmp_path, nowhere()) as cut_off:
        ingress, worker = cut_off.launch("ingress"), cut_off.launch("worker")
        await cut_off.ready(ingress)
        assert await cut_off.post(WEBHOOK, ingress) == 200
        await eventually(lambda: "Waiting for Kafka" in worker.log)
        wrong = await wrongs(healthy.variables | {"INGRESS_URL": ingress.url, "API_URL": worker.url})
    assert list(wrong) == ["ingress", "spool", "worker"]
    assert "spooling" in wrong["ingress"]
    assert "holds 1 delivery" in wrong["spool"]
    assert "waiting for Kafka" in wrong["worker"]
