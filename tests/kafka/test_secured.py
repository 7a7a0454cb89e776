"""Everything that needs the secured broker, in one module so that it is started once and stopped soon."""

import asyncio
import signal
from contextlib import aclosing, asynccontextmanager, closing, suppress

import orjson
import pytest
import trustme
import uvloop
from aiokafka import AIOKafkaClient, AIOKafkaConsumer
from aiokafka.protocol.metadata import MetadataRequest

import fiscalstream
from fiscalstream import simulator
from fiscalstream.backup import groups
from fiscalstream.backup.manifest import Commit
from fiscalstream.errors import FiscalstreamError, NeedsOperatorError, TryAgainError
from fiscalstream.kafka.connection import Connections, Consumer, client_options, probe
from fiscalstream.kafka.installation import administering, prepare
from fiscalstream.kafka.publisher import Publisher
from ingress.service import open_spool
from tests.backup.helpers import Site
from tests.client.test_subscribe import record, take, write
from tests.kafka.identity import CLIENT_SECRET, use_dummy_aws_keys
from tests.kafka.secured import PASSWORD, SESSION_SECONDS, USERS, SecuredBroker
from tests.kafka.tools import Administrator, cli, deliveries, installed, patiently, settings_of
from tests.support.processes import free_port
from tests.support.stack import Stack, eventually, outcomes_of

DAY = simulator.day(20, seed=3)
WRONG_PASSWORD = "not-the-password-19d2"
NO_CERTIFICATE = dict.fromkeys(("KAFKA_CERT_FILE", "KAFKA_KEY_FILE"))


@pytest.fixture(scope="module")
async def broker(tmp_path_factory):
    broker = SecuredBroker(tmp_path_factory.mktemp("secured"))
    broker.while_starting = []
    ways = [settings_of(broker.sasl("worker")), settings_of(broker.mutual("worker"))]

    async def lets_us_in():
        if process.poll() is not None:
            raise RuntimeError((broker.directory / "kafka.log").read_text())
        failures = list(filter(None, await asyncio.gather(*map(probe, ways), return_exceptions=True)))
        broker.while_starting += failures
        return not failures

    with broker.running() as process:
        await eventually(lets_us_in, timeout=300, every=0.1)
        yield broker


@pytest.fixture
async def stack(broker, tmp_path):
    """Its own settings are the administrator's."""
    async with Stack(tmp_path, broker.bootstrap, PARTITIONS=2) as fresh:
        yield fresh


async def provision(stack, *, without=None):
    """Exactly what `fiscalstream topics` prints."""
    principals = [f"--principal={user}=User:{user}" for user in USERS]
    printed = await cli(stack.variables, "topics", "--group", group_of(stack), *principals)
    await Administrator(stack).follow(printed.out, without=without)


def group_of(stack):
    return f"{stack.settings.topic_prefix}-erp"


def at(broker, listener):
    return {"KAFKA_BOOTSTRAP": broker.address(listener)}


def test_a_broker_that_is_starting_is_never_taken_for_one_that_refuses_us(broker):
    assert {type(failure) for failure in broker.while_starting} == {TryAgainError}


MISTAKES = {
    "a wrong password": (lambda b: b.sasl("worker") | {"KAFKA_SASL_PASSWORD": WRONG_PASSWORD}, "name or password"),
    "a wrong PLAIN password": (
        lambda b: b.sasl("ingress", "PLAIN") | {"KAFKA_SASL_PASSWORD": WRONG_PASSWORD},
        "name or password",
    ),
    "an unknown user": (lambda b: b.sasl("nobody"), "name or password"),
    "a wrong mechanism": (lambda b: b.sasl("worker", "SCRAM-SHA-256"), "mechanism: check .*SASL_MECHANISM"),
    "a wrong client secret": (
        lambda b: b.oauth("worker") | {"KAFKA_OAUTH_CLIENT_SECRET": WRONG_PASSWORD},
        "token endpoint refused us.*CLIENT_SECRET",
    ),
    "a token for another audience": (
        lambda b: b.oauth("worker") | {"KAFKA_OAUTH_AUDIENCE": "another"},
        "refused the token.*audience",
    ),
    "OAuth where there is none": (lambda b: b.oauth("worker") | at(b, "SASLTLS"), "mechanism: check .*SASL_MECHANISM"),
    "an untrusted broker": (lambda b: b.sasl("worker") | {"KAFKA_CA_FILE": None}, "cannot trust.*CA_FILE"),
    "a wrong host name": (
        lambda b: b.sasl("worker") | {"KAFKA_BOOTSTRAP": f"localhost:{b.ports['SASLTLS']}"},
        "for another name.*BOOTSTRAP",
    ),
    "no certificate": (lambda b: b.mutual("worker") | NO_CERTIFICATE, "refused our certificate"),
    "an untrusted certificate": (lambda b: b.mutual("worker", trustme.CA()), "refused our certificate"),
    "no certificate on TLS 1.2": (
        lambda b: b.mutual("worker") | NO_CERTIFICATE | at(b, "MUTUALOLD"),
        "refused our certificate",
    ),
    "an untrusted certificate on TLS 1.2": (
        lambda b: b.mutual("worker", trustme.CA()) | at(b, "MUTUALOLD"),
        "refused our certificate",
    ),
    "no TLS": (lambda b: at(b, "SASLTLS"), "expects TLS"),
    "TLS where there is none": (lambda b: b.sasl("worker") | at(b, "SASLCLEAR"), "does not use TLS"),
    "no SASL": (lambda b: at(b, "SASLCLEAR"), r"SASL login \(PLAIN, SCRAM-SHA-512\).* to SASL_PLAINTEXT"),
    "TLS without SASL": (lambda b: b.mutual("worker") | at(b, "SASLTLS"), "SASL login.* to SASL_SSL"),
    "SASL where there is none": (
        lambda b: b.sasl("worker") | b.mutual("worker") | {"KAFKA_SECURITY_PROTOCOL": "SASL_SSL"},
        "does not use SASL",
    ),
    "a CA file that is none": (
        lambda b: b.sasl("worker") | {"KAFKA_CA_FILE": b.directory / "server.properties"},
        "CA_FILE holds no readable certificate",
    ),
    "another certificate's key": (
        lambda b: b.mutual("worker") | {"KAFKA_KEY_FILE": b.mutual("ingress")["KAFKA_KEY_FILE"]},
        "not a certificate and its key",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
async def test_a_mistake_in_the_security_settings_is_named_on_either_event_loop(broker, mistake):
    variables, words = MISTAKES[mistake]
    settings = settings_of(variables(broker))
    for attempt in (lambda: probe(settings), lambda: asyncio.to_thread(uvloop.run, probe(settings))):
        with pytest.raises(NeedsOperatorError, match=words) as raised:
            await attempt()
        assert PASSWORD not in str(raised.value)
        assert WRONG_PASSWORD not in str(raised.value)


@asynccontextmanager
async def proxy(port, hang_ups):
    """Hangs up on so many connections, and passes the rest on to a port of the broker."""

    async def copy(source, sink):
        with suppress(OSError):
            while data := await source.read(65536):
                sink.write(data)
        sink.close()

    async def serve(reader, writer):
        nonlocal hang_ups
        hang_ups -= 1
        if hang_ups >= 0:
            await reader.read(1)
            writer.transport.abort()
            return
        answers, questions = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, questions), copy(answers, writer))

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        yield {"KAFKA_BOOTSTRAP": f"127.0.0.1:{server.sockets[0].getsockname()[1]}"}


async def test_a_certificate_refused_by_a_bare_reset_is_still_named(broker):
    # Only the last way of asking, which writes nothing after the handshake, gets through.
    async with proxy(broker.ports["MUTUAL"], hang_ups=3) as address:
        with pytest.raises(NeedsOperatorError, match="refused our certificate"):
            await probe(settings_of(broker.mutual("worker", trustme.CA()) | address))


@pytest.mark.parametrize("hang_ups", [1, 100], ids=["as its broker comes up", "with no broker behind it"])
async def test_a_proxy_that_hangs_up_is_waited_for(broker, hang_ups):
    async def failure(listener, variables):
        async with proxy(broker.ports[listener], hang_ups) as address:
            with pytest.raises(FiscalstreamError, match="hangs up") as raised:
                await probe(settings_of(variables | address))
            return raised.type

    ways = {"PLAINTEXT": {}, "SASLTLS": broker.sasl("worker"), "MUTUAL": broker.mutual("worker")}
    assert await asyncio.gather(*map(failure, ways, ways.values())) == [TryAgainError] * 3


async def test_one_broker_that_is_down_hides_neither_a_refusal_nor_a_welcome(broker):
    both = {"KAFKA_BOOTSTRAP": f"127.0.0.1:{broker.ports['ASTRAY'] + 1},{broker.address('SASLTLS')}"}
    await probe(settings_of(broker.sasl("worker") | both))
    with pytest.raises(NeedsOperatorError, match="name or password"):
        await probe(settings_of(broker.sasl("nobody") | both))


async def test_a_wrongly_advertised_address_is_named(broker):
    with pytest.raises(TryAgainError, match=rf"127.0.0.1:{broker.ports['ASTRAY'] + 1}.*advertised.listeners"):
        await prepare(settings_of(at(broker, "ASTRAY")))


async def test_with_a_wrong_password_services_and_commands_say_so_and_never_show_it(broker, stack):
    wrong = broker.sasl("worker") | {"KAFKA_SASL_PASSWORD": WRONG_PASSWORD, "LOG_LEVEL": "DEBUG"}
    ingress, worker = stack.launch("ingress", **wrong), stack.launch("worker", **wrong)
    await eventually(lambda: "name or password" in ingress.log and not worker.alive)
    assert worker.stop() == 1
    await stack.ready(ingress)
    assert await stack.post(DAY.webhooks[0], ingress) == 200
    assert await stack.metric(ingress, "fiscalstream_ingress_spool_deliveries") == 1
    gone = {"INGRESS_URL": ingress.url, "API_URL": worker.url}
    ran = [await cli(stack.variables | wrong | gone, command) for command in ("topics", "doctor")]
    assert [one.status for one in ran] == [1, 1]
    for text in (ingress.log, worker.log, *(one.out + one.err for one in ran)):
        assert "refused the user name or password" in text
        assert WRONG_PASSWORD not in text
        assert "Traceback" not in text


@pytest.mark.parametrize("way", ["sasl", "mutual"])
async def test_every_role_runs_on_exactly_the_printed_topics_and_acls(broker, stack, way):
    await provision(stack)
    as_user = {user: getattr(broker, way)(user) for user in USERS}
    stack.ingress = stack.launch("ingress", **as_user["ingress"])
    stack.worker = stack.launch("worker", **as_user["worker"])
    await stack.ready(stack.ingress, stack.worker)
    await stack.play([*DAY.webhooks, simulator.Webhook("nfe.authorized", "1", b"unreadable")])
    await stack.settle()
    documents = await stack.documents()
    assert outcomes_of(documents) == DAY.outcomes

    subscriber, versions = settings_of(stack.variables | as_user["subscriber"]), {}
    async with asyncio.timeout(120):
        async with aclosing(fiscalstream.subscribe(group_of(stack), settings=subscriber)) as changes:
            while versions != {subject: document["version"] for subject, document in documents.items()}:
                document = (await anext(changes)).document
                versions[document.subject] = document.version
        async with aclosing(fiscalstream.subscribe_notices(None, settings=subscriber)) as notices:
            assert f"shop/{(await anext(notices)).event_id}" in DAY.notices

    operator = stack.variables | as_user["operator"] | {"INGRESS_URL": stack.ingress.url, "API_URL": stack.worker.url}
    with closing(open_spool(stack.settings, stack.root)) as spool:
        spool.put([(delivery, "") for delivery in deliveries(1)])
    (lines := stack.root / "import.jsonl").write_bytes(orjson.dumps(orjson.loads(DAY.webhooks[0].body)))
    (letter,) = await stack.listing("/v1/dead-letters")
    for command in (
        ["doctor"],
        ["topics"],
        ["spool", "drain", "--data-dir", stack.root],
        ["import", lines],
        ["dead-letters", "show", letter["id"]],
    ):
        ran = await cli(operator, *command)
        assert ran.status == 0, ran
        assert PASSWORD not in ran.out + ran.err
    replayed = await cli(operator, "dead-letters", "replay", "--all", "--json")
    assert [outcome["id"] for outcome in replayed.values] == [letter["id"]], replayed
    for command in (["tail"], ["tail", "--notices"]):
        ran = await asyncio.wait_for(cli(operator, *command, "--from-start", "--count", 1, "--json"), 60)
        assert (ran.status, len(ran.values)) == (0, 1), ran

    # A worker with no store reads the changelog, which the first never had to.
    stack.worker.stop(signal.SIGTERM)
    stack.worker = stack.launch("worker", **as_user["worker"])
    await stack.ready(stack.worker)
    subject, document = next(iter(documents.items()))
    assert await stack.view(f"/v1/documents/{subject}") == (200, document)
    assert not any(PASSWORD in service.log for service in stack.services)


async def test_with_oauth_every_client_outlasts_its_sessions_and_tokens(broker, stack, monkeypatch):
    monkeypatch.setattr(broker.identity, "lifetime", 2 * SESSION_SECONDS)
    await provision(stack)
    as_user = {
        user: broker.oauth(user) | {"KAFKA_OAUTH_EXTENSIONS": "pool=one", "LOG_LEVEL": "DEBUG"} for user in USERS
    }
    stack.ingress = stack.launch("ingress", **as_user["ingress"])
    stack.worker = stack.launch("worker", **as_user["worker"])
    await stack.ready(stack.ingress, stack.worker)
    subscriber, seen = settings_of(stack.variables | as_user["subscriber"]), {}

    async def follow():
        async with aclosing(fiscalstream.subscribe(group_of(stack), settings=subscriber)) as changes:
            while {subject: outcome for subject, outcome in seen.items() if outcome[0] != "merged"} != DAY.outcomes:
                document = (await anext(changes)).document
                seen[document.subject] = (document.status, document.clearance, tuple(document.flags))

    async def send():
        for part in range(3):
            await asyncio.sleep(SESSION_SECONDS / 2)
            await stack.play(DAY.webhooks[part::3])

    rebalances = await stack.metric(stack.worker, "fiscalstream_worker_rebalances_total")
    tokens_before = len(broker.identity.tokens)
    await asyncio.wait_for(asyncio.gather(follow(), send()), 90)
    await stack.settle()
    assert len(broker.identity.tokens) - tokens_before >= 3
    assert await stack.metric(stack.worker, "fiscalstream_worker_rebalances_total") == rebalances
    assert (await cli(stack.variables | as_user["operator"], "topics")).status == 0
    logs = stack.ingress.log + stack.worker.log
    assert not any(secret in logs for secret in (CLIENT_SECRET, *broker.identity.tokens))


@asynccontextmanager
async def connected(kind, settings):
    one = kind(**client_options(settings))
    if isinstance(one, AIOKafkaConsumer):
        async with one:
            yield one._client
    else:
        try:
            await one.bootstrap()
            yield one
        finally:
            await one.close()


async def test_our_connection_logs_in_again_where_aiokafkas_own_is_closed(broker):
    async def survives(kind):
        async with connected(kind, settings_of(broker.oauth("renewing"))) as client:
            first = await client._get_conn(1)
            await asyncio.sleep(SESSION_SECONDS + 0.5)
            asked = [client.send(1, MetadataRequest([])) for _ in range(3)]
            await asyncio.gather(*asked, return_exceptions=True)
            return first.connected()

    assert await asyncio.gather(survives(Connections), survives(AIOKafkaClient)) == [True, False]


def test_a_tls_connection_with_requests_in_flight_closes_without_waiting_for_the_broker(broker):
    async def is_closed_with_no_answer():
        async with connected(Connections, settings_of(broker.mutual("worker"))) as client:
            connection = await client._get_conn(1)
            asked = [asyncio.ensure_future(connection.send(MetadataRequest([]))) for _ in range(2)]
            closed = connection.close()
            await asyncio.gather(*asked, return_exceptions=True)
            await asyncio.sleep(0)
            return closed.done()

    assert uvloop.run(is_closed_with_no_answer())


async def test_an_msk_token_reaches_the_broker_and_its_refusal_is_named(broker, monkeypatch, tmp_path):
    """Apache Kafka cannot verify it: only Amazon's brokers can."""
    pytest.importorskip("aws_msk_iam_sasl_signer", reason="needs the msk extra")
    use_dummy_aws_keys(monkeypatch, tmp_path)
    msk = {
        "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
        "KAFKA_SASL_MECHANISM": "AWS_MSK_IAM",
        "KAFKA_AWS_REGION": "sa-east-1",
    }
    with pytest.raises(NeedsOperatorError, match=r"refused the token.*kafka-cluster:Connect"):
        await probe(settings_of(msk | at(broker, "OAUTH") | {"KAFKA_CA_FILE": broker.ca_file}))


async def test_backup_and_restore_run_on_exactly_the_printed_topics_and_acls(broker, stack):
    source, target = (Site(stack.root, broker.bootstrap, PARTITIONS=2) for _ in range(2))
    async with source, target:
        for site in (source, target):
            await provision(site)
        await source.write(3)
        url = source.repository.url
        refused = await cli(source.variables | broker.sasl("operator"), "backup", url)
        assert "does not allow this user Read" in refused.err
        async with administering(source.settings) as admin:
            for group in (source.settings.topic_prefix, group_of(source)):
                commit = Commit(topic="deliveries", partition=0, offset=1, metadata="")
                await groups.commit(admin, group, source.topics, [commit])
        assert (await cli(source.variables | broker.sasl("backup"), "backup", url)).status == 0
        restored = await cli(target.variables | broker.sasl("restore"), "restore", url, "--json")
        assert restored.status == 0, restored
        async with administering(target.settings) as admin:
            for group in (target.settings.topic_prefix, group_of(source)):
                assert await groups.commits_of(admin, group, target.topics) == [commit]
        assert await target.contents() == await source.contents()
        assert (await cli(source.variables | broker.sasl("operator"), "step-versions")).status == 0


@pytest.mark.parametrize("listener", ["SASLTLS", "SASLCLEAR"])
async def test_sasl_plain_publishes(broker, stack, listener):
    await provision(stack)
    await installed(stack.settings)
    clear = {"KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT", "KAFKA_CA_FILE": None} if listener == "SASLCLEAR" else {}
    settings = settings_of(stack.variables | broker.sasl("ingress", "PLAIN") | at(broker, listener) | clear)
    async with aclosing(await patiently(lambda: Publisher.connect(settings))) as publisher:
        await publisher.publish(sent := deliveries(1))
    assert [one.value for one in await stack.read(stack.topics.deliveries)] == [sent[0].body]


@pytest.mark.parametrize(
    ("user", "operation", "topic"),
    [
        ("ingress", "Write", "deliveries"),
        ("ingress", "Read", "installation"),
        ("ingress", "Describe", "status"),
        ("worker", "Read", "rows"),
        ("worker", "Write", "dead_letters"),
        ("worker", "DescribeConfigs", "notices"),
    ],
)
async def test_a_missing_acl_is_named_before_anything_is_written(broker, stack, user, operation, topic):
    name = getattr(stack.topics, topic)
    await provision(stack, without=(f"User:{user}", operation, name))
    settings = settings_of(stack.variables | broker.sasl(user))
    with pytest.raises(NeedsOperatorError, match=f"this user {operation} on {name}: `fiscalstream topics`"):
        await patiently(lambda: Publisher.connect(settings) if user == "ingress" else prepare(settings))


async def test_an_ingress_has_no_right_to_make_tokens_and_so_waits_for_a_worker_to_set_things_up(broker, stack):
    await provision(stack)
    settings = settings_of(stack.variables | broker.sasl("ingress"))

    async def waits():
        with pytest.raises((TryAgainError, NeedsOperatorError)) as refusal:  # new ACLs take a moment
            await Publisher.connect(settings)
        return "no worker has set the installation up" in str(refusal.value)

    await eventually(waits)
    await installed(stack.settings)
    async with aclosing(await patiently(lambda: Publisher.connect(settings))) as publisher:
        await publisher.publish(sent := deliveries(1))
    assert [one.value for one in await stack.read(stack.topics.deliveries)] == [sent[0].body]


async def test_an_archiver_runs_on_exactly_the_printed_acls(broker, stack):
    await provision(stack)
    await installed(stack.settings)
    archive = {"ARCHIVE_URL": (stack.root / "files").as_uri(), "ARCHIVE_HOSTS": "localhost"}
    await stack.ready(stack.launch("archiver", **broker.sasl("archiver"), **archive))
    nowhere = dict.fromkeys(("INGRESS_URL", "API_URL"), f"http://127.0.0.1:{free_port()}")
    findings = (await cli(stack.variables | broker.sasl("operator") | nowhere, "doctor", "--json")).values
    assert [finding["state"] for finding in findings if finding["check"] == "archiver"] == ["ok"]


async def test_a_worker_that_may_not_join_its_group_says_so_and_exits(broker, stack):
    await provision(stack, without=("User:worker", "Read", stack.settings.topic_prefix))
    worker = stack.launch("worker", **broker.sasl("worker"))
    await eventually(lambda: not worker.alive)
    assert worker.stop() == 1
    assert "GroupAuthorizationFailed" in worker.log
    assert "`fiscalstream topics`" in worker.log
    assert "Traceback" not in worker.log


async def test_a_subscriber_that_may_not_join_its_group_says_so(broker, stack):
    await provision(stack, without=("User:subscriber", "Read", group_of(stack)))
    changes = fiscalstream.subscribe(group_of(stack), settings=settings_of(stack.variables | broker.sasl("subscriber")))
    with pytest.raises(NeedsOperatorError, match=f"{group_of(stack)}.*Read"):
        await asyncio.wait_for(anext(changes), 60)


async def test_a_subscriber_with_the_first_releases_acls_reads_on_and_is_told_what_to_add(broker, stack, caplog):
    await provision(stack, without=("User:subscriber", "Read", stack.topics.installation))
    await write(stack, record(1))
    settings = settings_of(stack.variables | broker.sasl("subscriber"))
    async with aclosing(fiscalstream.subscribe(group_of(stack), settings=settings)) as changes:
        assert await take(changes, 1) == [1]
    assert f"allow this user Read on {stack.topics.installation}" in caplog.text


async def test_a_user_that_may_not_create_topics_is_sent_to_the_administrator_and_one_that_may_does(broker, stack):
    printed = await cli(stack.variables, "topics", "--principal=worker=User:worker")
    acls = "\n".join(line for line in printed.out.splitlines() if "User:worker" in line)
    await Administrator(stack).follow(acls)
    settings = settings_of(stack.variables | broker.sasl("worker"))
    with pytest.raises(NeedsOperatorError, match=r"does not let us create it: `fiscalstream topics`"):
        await installed(settings)
    await Administrator(stack).follow(acls.replace("DescribeConfigs", "Create"))
    assert (await installed(settings)).partitions == 2


@pytest.mark.parametrize(
    ("kind", "comes_back"), [(Connections, False), (Consumer, False), (AIOKafkaClient, True), (AIOKafkaConsumer, True)]
)
async def test_no_client_of_ours_brings_a_deleted_topic_back(stack, kind, comes_back):
    administrator, topic = Administrator(stack), stack.topics.deliveries
    await administrator.create((topic, 2, 1, {}))
    async with connected(kind, stack.settings) as client:
        assert await client._wait_on_metadata(topic) == {0, 1}
        await administrator.delete(topic)
        await client.force_metadata_update()
    if comes_back:
        await administrator.until(lambda existing: topic in existing)
    else:
        await administrator.create((stack.topics.status, 1, 1, {}))  # the broker creates topics in order
        assert topic not in await administrator.existing()


async def test_a_worker_does_not_bring_a_deleted_topic_back(stack):
    administrator, worker = Administrator(stack), stack.launch("worker")
    await stack.ready(worker)
    await administrator.delete(stack.topics.deliveries, stack.topics.notices)
    await asyncio.sleep(2)  # its fetches fail at once, and each failure makes it ask about the topic
    await administrator.create((stack.topics.notices, 1, 1, {}))  # the broker creates topics in order
    assert stack.topics.deliveries not in await administrator.existing()
