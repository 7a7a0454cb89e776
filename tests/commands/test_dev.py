"""`fiscalstream dev` and its demo. The runs share one directory, so each but the first starts on kept data."""

import asyncio
import re
import socket
import subprocess
import zipfile
from contextlib import aclosing, suppress
from decimal import Decimal
from pathlib import Path

import orjson
import psutil
import pytest

import fiscalstream
from fiscalstream import simulator
from fiscalstream.settings import DEV_ENV, load_settings
from fiscalstream_cli.local import demo_day
from fiscalstream_cli.local.configuration import configure, published
from fiscalstream_cli.local.ports import Ports
from tests.support.processes import free_port
from tests.support.terminal import Terminal

READY = "Ready. Ctrl-C stops everything."


def free_ports():
    return [f"--{name}-port={free_port()}" for name in Ports._fields]


def without_logs(text):
    """A busy machine adds warnings."""
    return re.sub(r"(?m)^\{.*\n", "", text)


def small_files(directory):
    """With their contents. Kafka and SQLite rename and delete files of theirs meanwhile."""
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file() and path.stat().st_size < 10_000:
                yield path, path.read_bytes()


@pytest.fixture(scope="module")
def home(java, tmp_path_factory):
    return tmp_path_factory.mktemp("a user's cópia")


@pytest.fixture(scope="module")
def production():
    """Settings for another Kafka, which nothing may ever connect to."""
    with socket.create_server(("127.0.0.1", 0)) as broker:
        broker.setblocking(False)

        def was_contacted():
            try:
                broker.accept()[0].close()
            except BlockingIOError:
                return False
            return True

        settings = {
            "KAFKA_BOOTSTRAP": f"127.0.0.1:{broker.getsockname()[1]}",
            "KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
            "KAFKA_SASL_MECHANISM": "PLAIN",
            "KAFKA_SASL_USERNAME": "shop",
            "KAFKA_SASL_PASSWORD": "production-password",
            "REPLICATION_FACTOR": 3,
        }
        yield settings, was_contacted


@pytest.fixture(scope="class")
async def dev(home, production):
    with Terminal(home, "dev", "--demo", *free_ports(), **production[0]) as terminal:
        await terminal.shows(READY)
        yield terminal


class TestWhileItRuns:
    @pytest.fixture(autouse=True)
    def _in_its_directory(self, dev, home, monkeypatch):
        monkeypatch.chdir(home)

    def test_the_demo_shows_its_three_lessons_within_two_screens(self, dev):
        text = re.sub(" +", " ", without_logs(dev.text))
        assert "nfce.authorized again > nothing is published\n nfce.canceled > PDV01-000002 v2" in text
        assert "PDV01-000007 v1 authorized\n nfce.contingency_issued > nothing is published" in text
        assert re.search(r"invoice.canceled > key \S+ v1 canceled\n.*merged\n PED-000011 v1 canceled", text)
        assert len(text.splitlines()) <= 64

    async def test_the_demo_ends_with_totals_and_a_package(self, dev):
        async with fiscalstream.Client() as client:
            sales = [sale async for sale in client.documents(kind="nfce", status="authorized")]
            total = sum(Decimal(simulator.total_of(sale.access_key)) for sale in sales)
            assert re.search(r"Authorized, R\$ +\S+ +(\S+)", dev.text)[1] == f"{total:,.2f}"
            path = Path(re.search("package: (.*)", dev.text)[1].strip())
            sale = next(sale for sale in sales if sale.month == path.stem)
            with zipfile.ZipFile(path) as package:
                files = {Path(name).name: package.read(name) for name in package.namelist()}
            assert files[f"{sale.access_key}-procNFe.xml"] == await client.xml(sale.access_key)
            assert "resumo.xlsx" in files

    def test_the_curl_works_when_pasted_anywhere(self, dev, tmp_path):
        (curl,) = re.findall(r"^ +(curl .*)", dev.text, re.MULTILINE)
        answer = subprocess.run(curl, shell=True, cwd=tmp_path, capture_output=True, timeout=60, check=True)
        assert orjson.loads(answer.stdout)["status"] == "canceled"

    async def test_every_page_of_the_console_has_something_to_show(self, dev):
        async with fiscalstream.Client() as client:
            feed = await client.feed()
            assert (feed.dead_letters, feed.notices > 0, len({count.kind for count in feed.documents})) == (1, True, 5)
            assert f"All {sum(count.documents for count in feed.documents)} documents ended" in dev.text
            assert len({item.why async for item in client.attention()}) == 8
            low, high, month = re.search(r"never arrived: (\d+)-(\d+) in (\S+)", dev.text).groups()
            assert any([(int(low), int(high)) in book.gaps async for book in client.month(month)])

    async def test_commands_and_subscribers_in_its_directory_need_no_set_up(self, home):
        with Terminal(home, "send", "invoice.authorized") as send:
            assert await send.exit_status() == 0
            (subject,) = re.findall(r"shop/nfe/\S+", send.text)
        async with asyncio.timeout(90), aclosing(fiscalstream.subscribe("erp")) as changes:
            document = await anext(change.document async for change in changes if change.document.subject == subject)
        with Terminal(home, "get", document.access_key) as get:
            assert await get.exit_status() == 0
            assert subject in get.text

    def test_secrets_are_private_and_never_printed(self, dev, home):
        settings = load_settings()
        for secret in (settings.required_api_token(), settings.apps["shop"].secret.get_secret_value()):
            holders = [path for path, content in small_files(home) if secret.encode() in content]
            assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}
            assert secret not in dev.text
        assert Path(".fiscalstream/.gitignore").read_text() == "*\n"

    def test_it_listens_on_loopback_and_leaves_the_users_kafka_alone(self, dev, production):
        processes = [psutil.Process(dev.process.pid), *dev.descendants()]
        listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert [ip.removeprefix("::ffff:") for ip in listening] == ["127.0.0.1"] * 6
        assert not production[1]()
        assert "Other commands will not use these services while FISCALSTREAM_KAFKA_" in dev.text

    @pytest.mark.parametrize(("service", "lack"), [("ingress", "no app is set up"), ("worker", "API_TOKEN is not set")])
    async def test_a_service_of_its_own_never_starts_on_the_generated_secrets(self, home, service, lack):
        with Terminal(home, service, "--port", free_port()) as terminal:
            assert await terminal.exit_status() == 1
            assert lack in terminal.text

    async def test_ctrl_c_exits_0_and_leaves_nothing(self, dev):
        assert all(map(dev.child, ("kafka.Kafka", "ingress", "worker", "archiver")))
        dev.press_ctrl_c()
        assert await dev.exit_status() == 0
        assert (dev.descendants(), DEV_ENV.exists()) == ([], False)
        assert without_logs(dev.text).endswith(READY + "\n")


async def test_once_passes_on_kept_data_whatever_kafka_the_env_file_names(home, production, request):
    own = production[0] | {"APPS__LOJA__SECRET": "own-secret", "APPS__LOJA__TOKEN": "own-token"}
    (home / ".env").write_text("".join(f"FISCALSTREAM_{name}={value}\n" for name, value in own.items()))
    request.addfinalizer((home / ".env").unlink)
    with Terminal(home, "dev", "--demo", "--once") as dev:
        assert await dev.exit_status() == 0
        assert "documents ended as they should" in dev.text
        assert (dev.descendants(), production[1]()) == ([], False)


async def test_once_does_not_pass_when_it_is_stopped_early(home):
    with Terminal(home, "dev", "--demo", "--once") as dev:
        await dev.until(lambda: dev.child("kafka.Kafka"))
        dev.process.terminate()
        assert await dev.exit_status() == 1
        assert dev.text.endswith("the demo was stopped before its end: run it again\n")
        assert dev.descendants() == []


def test_each_day_of_the_demo_is_new():
    first, second = (
        {name for s in demo_day.plan("shop", n, "http://127.0.0.1:1").cases for name in (s.subject, s.access_key)}
        for n in (0, 1)
    )
    assert len(first) > 200
    assert not first & second


class TestItsSettings:
    @pytest.fixture(autouse=True)
    def _in_an_empty_directory(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    def test_generated_secrets_are_kept_between_runs(self, tmp_path):
        first, again, other = (configure(tmp_path / name, Ports()).settings for name in "aab")
        assert (first.api_token, first.apps) == (again.api_token, again.apps)
        assert first.api_token != other.api_token
        assert first.apps != other.apps

    def test_the_users_own_secrets_reach_another_terminal_intact(self, tmp_path, monkeypatch):
        secret = 'it\'s a \\ $HOME #1 "ç"'
        with monkeypatch.context() as first_terminal:
            first_terminal.setenv("FISCALSTREAM_APPS__LOJA__SECRET", secret)
            configuration = configure(tmp_path, Ports())
        with published(configuration, tmp_path):
            assert {name: app.secret.get_secret_value() for name, app in load_settings().apps.items()} == {
                "loja": secret
            }

    def test_its_archive_is_its_own_and_takes_the_demos_files_beside_the_users(self, tmp_path, monkeypatch):
        monkeypatch.setenv("FISCALSTREAM_ARCHIVE_URL", "s3://production")
        monkeypatch.setenv("FISCALSTREAM_ARCHIVE_HOSTS", "files.example")
        child = configure(tmp_path, Ports(archiver=1234)).of_child(tmp_path)
        assert child["FISCALSTREAM_ARCHIVE_URL"] == (tmp_path / "archive").as_uri()
        assert child["FISCALSTREAM_ARCHIVE_HOSTS"] == "files.example,127.0.0.1:1235"

    def test_what_the_user_sets_comes_first(self, tmp_path, monkeypatch):
        with published(configure(tmp_path, Ports(kafka=1234)), tmp_path):
            monkeypatch.setenv("FISCALSTREAM_API_TOKEN", "mine")
            assert (load_settings().required_api_token(), load_settings().kafka_bootstrap) == ("mine", "127.0.0.1:1234")

    @pytest.mark.parametrize(
        "elsewhere",
        [
            {"kafka_bootstrap": "kafka.example:9092"},
            {"kafka_security_protocol": "SSL"},
            {"topic_prefix": "other"},
            {"archive_url": "s3://production"},
            {"api_url": "https://api.example"},
            {"ingress_url": "https://hooks.example"},
        ],
        ids=lambda setting: next(iter(setting)),
    )
    def test_nothing_of_it_is_mixed_into_settings_that_point_elsewhere(self, tmp_path, elsewhere):
        alone = load_settings(**elsewhere)
        with published(configure(tmp_path, Ports(1234, 1236, 1237)), tmp_path):
            assert load_settings(**elsewhere) == alone
            Path(".env").write_text("".join(f"FISCALSTREAM_{name}={value}" for name, value in elsewhere.items()))
            assert load_settings() == alone
