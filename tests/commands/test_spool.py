from contextlib import closing

import pytest

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.settings import Settings
from ingress import disk_queue
from ingress.binding import FILE, Binding, Remembered
from ingress.service import open_quarantine, open_spool
from tests.kafka.tools import Administrator, cli, deliveries, installed
from tests.support.processes import free_port

SPOOLED = [*deliveries(3), *deliveries(2, app="depot")]


@pytest.fixture
def spool(tmp_path):
    with closing(open_spool(Settings(), tmp_path)) as filled:
        filled.put([(delivery, "") for delivery in SPOOLED])
        yield filled


def left_in(spool):
    return [entry.delivery for page in spool.pages() for entry in page]


async def test_it_shows_what_is_held_and_since_when(spool, tmp_path):
    (facts,) = (await cli({"SPOOL_MIB": 2}, "spool", "--data-dir", tmp_path, "--json")).values
    assert facts == {
        "deliveries": 5,
        "apps": {"depot": 2, "shop": 3},
        "oldest": SPOOLED[0].received_at,
        "bytes": spool.size(),
        "limit_bytes": 2 * 1024 * 1024,
    }
    ran = await cli({}, "spool", "--data-dir", tmp_path)
    assert f"5 deliveries since {SPOOLED[0].received_at}" in ran.out
    assert [line.split() for line in ran.out.splitlines()[2:]] == [["depot", "2"], ["shop", "3"]]


async def test_draining_publishes_each_as_it_came_and_tells_of_the_quarantine(spool, stack, tmp_path):
    await installed(stack.settings)
    with closing(open_quarantine(stack.settings, tmp_path)) as quarantine:
        quarantine.put([(SPOOLED[0], "late")])
    ran = await cli(stack.variables, "spool", "--data-dir", tmp_path, "drain")
    assert ran.status == 0
    assert "Drained 5 deliveries" in ran.out
    assert "quarantine still holds 1 delivery" in ran.out
    records = [(record.value, dict(record.headers)) for record in await stack.read(stack.topics.deliveries)]
    published = [(body, headers["fiscalstream-app"], headers["fiscalstream-received-at"]) for body, headers in records]
    assert sorted(published) == sorted((one.body, one.app.encode(), one.received_at.encode()) for one in SPOOLED)
    assert (await cli({}, "spool", "--data-dir", tmp_path)).out == "The spool is empty.\n"
    again = await cli(stack.variables, "spool", "drain", "--data-dir", tmp_path, "--json")
    assert again.values == [{"drained": 0, "quarantined": 1}]


async def test_what_kafka_has_not_confirmed_stays(spool, stack, tmp_path, monkeypatch):
    await installed(stack.settings)
    publish = Publisher.publish

    async def only_once(self, page):
        monkeypatch.setattr(Publisher, "publish", fail)
        await publish(self, page)

    async def fail(*_):
        raise TryAgainError("Kafka did not confirm")

    monkeypatch.setattr(Publisher, "publish", only_once)
    monkeypatch.setattr(disk_queue, "_PAGE_ROWS", 2)
    ran = await cli(stack.variables, "spool", "drain", "--data-dir", tmp_path)
    assert (ran.status, left_in(spool)) == (1, SPOOLED[2:])
    assert "keeps 3 deliveries" in ran.err


async def test_without_a_broker_nothing_is_lost(spool, tmp_path):
    ran = await cli({"KAFKA_BOOTSTRAP": f"127.0.0.1:{free_port()}"}, "spool", "drain", "--data-dir", tmp_path)
    assert (ran.status, left_in(spool)) == (1, SPOOLED)
    assert "does not answer" in ran.err


async def test_a_mistyped_prefix_does_not_swallow_the_deliveries(spool, stack, tmp_path):
    ran = await cli(stack.variables, "spool", "drain", "--data-dir", tmp_path)
    assert (ran.status, left_in(spool), await Administrator(stack).existing()) == (1, SPOOLED, {})
    assert "TOPIC_PREFIX" in ran.err


@pytest.mark.parametrize("memory", ["another prefix", "another installation", "damaged"])
async def test_a_drain_goes_only_to_the_directory_s_own_installation_until_it_is_adopted(
    spool, stack, tmp_path, memory
):
    found, drain = await installed(stack.settings), ("spool", "drain", "--data-dir", tmp_path)
    prefix, known = ("other", None) if memory == "another prefix" else (stack.settings.topic_prefix, "other")
    Binding(tmp_path).write(Remembered(topic_prefix=prefix, installation=known))
    if memory == "damaged":
        (tmp_path / FILE).write_text("{")
    ran = await cli(stack.variables, *drain)
    assert (ran.status, left_in(spool), await stack.read(stack.topics.deliveries)) == (1, SPOOLED, [])
    assert "spool adopt" in ran.err
    ran = await cli(stack.variables, "spool", "adopt", "--data-dir", tmp_path, "--yes", "--json")
    assert ran.values == [{"topic_prefix": stack.settings.topic_prefix, "installation": found.id}]
    assert ((await cli(stack.variables, *drain)).status, left_in(spool)) == (0, [])


@pytest.mark.parametrize(
    "command", ["spool", "spool drain", "spool adopt", "quarantine list", "quarantine release", "quarantine discard"]
)
@pytest.mark.parametrize("name", ["mistyped", "."])
async def test_a_directory_that_is_no_ingress_s_is_an_error_and_stays_as_it_was(tmp_path, command, name):
    ran = await cli({}, *command.split(), "--data-dir", tmp_path / name)
    assert (ran.status, ran.out, list(tmp_path.iterdir())) == (1, "", [])
    assert "give the --data-dir of an ingress" in ran.err


async def test_a_damaged_file_gets_one_line_and_is_kept(tmp_path):
    (tmp_path / disk_queue.SPOOL).write_bytes(b"no database" * 100)
    ran = await cli({}, "spool", "--data-dir", tmp_path)
    assert (ran.status, ran.err.count("\n"), (tmp_path / disk_queue.SPOOL).read_bytes()) == (1, 1, b"no database" * 100)
