"""The code of docs/testing.md and the `fiscalstream_stack` fixture, in a user's own project."""

import re
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from fiscalstream_cli.local import ports
from tests.support.processes import environment
from tests.support.stack import eventually

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/testing.md").read_text()
# Runs after the page's own tests, on their stack.
MORE_TESTS = """
import asyncio, os, psutil, pytest, fiscalstream
from fiscalstream import simulator

company = simulator.Company("1", tax_id="11222333000181")

def test_only_the_stacks_settings_are_seen(fiscalstream_stack):
    settings = fiscalstream.load_settings()
    assert settings == fiscalstream_stack.settings
    assert (settings.topic_prefix, settings.kafka_sasl_password) == ("fiscalstream", None)
    assert (set(settings.apps), settings.compression) == ({"loja", "filial"}, "gzip")
    assert settings.required_api_token() != "production"
    assert set(settings.archive_hosts.split(",")) == {fiscalstream_stack.files.removeprefix("http://")}

@pytest.mark.asyncio
async def test_apps(fiscalstream_stack):
    fiscalstream_stack.send(company.webhooks("A", "cte.authorized"), app="filial")
    async with fiscalstream.Client() as client:
        assert await client.document("filial/cte/1/A")
        assert await client.document("loja/nfe/4711/PED-3")

def test_mistakes(fiscalstream_stack):
    with pytest.raises(fiscalstream.BadRequestError, match="fiscalstream_apps"):
        fiscalstream_stack.send([], app="shop")
    with pytest.raises(fiscalstream.BadRequestError, match="in a list"):
        fiscalstream_stack.send(company.webhooks("A", "cte.authorized")[0])
    with pytest.raises(fiscalstream.BadRequestError, match="with 413"):
        fiscalstream_stack.send([simulator.Webhook("cte.authorized", "1", b" " * 300_000)])
"""


@pytest.fixture
def project(tmp_path):
    """Every Python block of the page, in the file that its first line names."""
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    for block in blocks:
        (tmp_path / re.match(r"# (\w+\.py)\n", block)[1]).write_text(block)
    return tmp_path


def processes_of(project):
    """By their working directory, which finds them even after their parent has died."""
    found = psutil.process_iter(["cwd", "cmdline"])
    return [one for one in found if one.info["cmdline"] and Path(one.info["cwd"] or "/").is_relative_to(project)]


@contextmanager
def running_pytest(project, *arguments, **variables):
    env = {name: value for name, value in environment().items() if not name.startswith("PYTEST_")}
    env |= {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
    command = [sys.executable, "-m", "pytest", "-p", "asyncio", "-W", "error", "--basetemp=temp", *arguments]
    command += ["-o", "asyncio_default_fixture_loop_scope=function"]  # or pytest-asyncio warns
    with subprocess.Popen(
        command, cwd=project, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process
        finally:
            for left in processes_of(project):
                with suppress(psutil.NoSuchProcess):
                    left.kill()


def test_the_pages_code_passes_and_never_touches_production(java, project):
    (project / "test_zz.py").write_text(MORE_TESTS)
    (project / "pytest.ini").write_text("[pytest]\n" + re.search("`(fiscalstream_apps = .*?)`", PAGE)[1])
    (secrets := project / "secrets").mkdir()
    (secrets / "FISCALSTREAM_API_TOKEN").write_text("production")
    with socket.create_server(("127.0.0.1", 0)) as production:
        address = f"127.0.0.1:{production.getsockname()[1]}"
        saved = {
            "KAFKA_BOOTSTRAP": address,
            "KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
            "KAFKA_SASL_MECHANISM": "PLAIN",
            "KAFKA_SASL_USERNAME": "shop",
            "KAFKA_SASL_PASSWORD": "production",
            "INGRESS_URL": f"http://{address}",
            "APPS__SHOP__SECRET": "production",
        }
        (project / ".env").write_text("".join(f"FISCALSTREAM_{name}={value}\n" for name, value in saved.items()))
        exported = {
            "FISCALSTREAM_API_URL": f"http://{address}",
            "FISCALSTREAM_TOPIC_PREFIX": "production",
            "FISCALSTREAM_SECRETS_DIR": str(secrets),
            "fiscalstream_compression": "zstd",
        }
        with running_pytest(project, **exported) as process:
            output = process.communicate()[0]
            assert (process.returncode, processes_of(project)) == (0, []), output
        assert f"= {(PAGE + MORE_TESTS).count('def test_')} passed in" in output
        production.setblocking(False)
        with pytest.raises(BlockingIOError):
            production.accept()


def test_without_java_the_handlers_tests_pass_and_the_stacks_say_what_to_install(project):
    with running_pytest(project, JAVA_HOME=str(project)) as process:
        output = process.communicate()[0]
    assert "= 3 passed, 3 errors in" in output
    assert "the local Kafka needs Java and none was found: install Java 17 or later" in output
    assert "Traceback" not in output


async def test_kill_9_of_pytest_leaves_no_process(java, project):
    def has_started_kafka():
        if process.poll() is not None:
            raise RuntimeError(process.stdout.read())
        commands = [one.info["cmdline"] for one in processes_of(project)]
        guards = sum(command[0] == "/bin/sh" for command in commands)
        return guards == 2 and any("kafka.Kafka" in command for command in commands)

    with running_pytest(project, "test_warehouse.py") as process:
        await eventually(has_started_kafka, timeout=400)
        process.kill()
        await eventually(lambda: not processes_of(project))


def test_loading_the_plugin_imports_nothing_but_itself():
    program = (
        "import sys, pytest; before = set(sys.modules); import fiscalstream_cli.pytest_plugin\n"
        "print(*sorted(set(sys.modules) - before))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert loaded.split() == ["fiscalstream_cli", "fiscalstream_cli.pytest_plugin"]


def test_reserved_ports_are_not_given_twice_though_nothing_listens_on_them_yet(monkeypatch):
    monkeypatch.setattr(ports, "_UNASSIGNED", ports._UNASSIGNED[:100])
    with ExitStack() as held:
        given = [held.enter_context(ports.Ports.reserved()) for _ in range(50)]
    assert len(set(given)) == 50
