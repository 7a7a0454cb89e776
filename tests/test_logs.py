"""What the logs show of errors and of libraries, and what they never show."""

import logging
import socket
import sys

import orjson
import pytest
from aiokafka import TopicPartition

from fiscalstream import redaction, simulator
from fiscalstream.times import to_millis
from tests.support.processes import environment, run
from tests.support.stack import API_TOKEN, SECRET, WEBHOOK_TOKEN

PRIVATE = "-".join(["private", "words"])  # not a literal, which would count as source code
CRASH = """
import os, sys
from fiscalstream import logs, times
from fiscalstream_cli import main
logs.configure(sys.argv[1])
main.app = lambda **_: times.to_millis(os.environ["PAYLOAD"])
main.run()
"""


@pytest.fixture
def library():
    class Collecting(logging.Handler):
        def emit(self, record):
            logger.said.append(redaction.message_of(record))

    logger = logging.Logger("library")
    logger.said = []
    logger.addHandler(Collecting())
    return logger


def test_a_librarys_message_keeps_its_numbers_and_partitions_and_no_other_argument(library):
    library.info("Sent %d to %s: %r, %s", 3, TopicPartition("t", 1), PRIVATE.encode(), {PRIVATE: [PRIVATE, 2]})
    library.info("Failed: %r", ValueError(PRIVATE))
    library.info("Offsets %s", {TopicPartition("t", 0): 7})
    assert library.said == ["Sent 3 to t-1: <bytes>, {<str>: [<str>, 2]}", "Failed: ValueError", "Offsets {t-0: 7}"]


def test_a_message_that_is_no_literal_is_withheld(library):
    for message in (f"Got {PRIVATE}", PRIVATE, ValueError(PRIVATE), f"[^-Agent]: got {PRIVATE}"):
        library.info(message)
    assert library.said == ["(text withheld, since it may hold data)"] * 4


def test_a_faust_services_label_is_dropped(library):
    library.info("".join([f"[^-Agent {PRIVATE}]: ", "Starting..."]))
    assert library.said == ["Starting..."]


def test_a_traceback_has_every_cause_and_none_of_their_texts():
    def fail():
        try:
            to_millis(PRIVATE)
        except ValueError as error:
            error.add_note(PRIVATE)
            raise ExceptionGroup(PRIVATE, [OSError(28, PRIVATE)]) from None

    with pytest.raises(ExceptionGroup) as raised:
        fail()
    lines = redaction.traceback_of(raised.value)
    errors = [line for line in lines if not line.startswith(" ")]
    assert errors == ["ExceptionGroup", "caused by OSError (No space left on device)", "caused by ValueError"]
    assert lines[-1].startswith("  to_millis (fiscalstream/times.py:")
    assert PRIVATE not in "".join(lines)


@pytest.mark.parametrize(("level", "more"), [("INFO", "LOG_LEVEL=DEBUG"), ("DEBUG", "datetime.fromisoformat(written)")])
def test_a_crash_says_where_it_happened_and_not_what_it_read(level, more, monkeypatch):
    monkeypatch.setenv("PAYLOAD", PRIVATE)
    ran = run([sys.executable, "-c", CRASH, level], environment(), ".")
    assert ran.returncode == 1
    assert "ValueError in to_millis (fiscalstream/times.py:" in ran.stderr
    assert "called from run (fiscalstream_cli/main.py:" in ran.stderr
    assert more in ran.stderr
    assert PRIVATE not in ran.stderr


async def test_real_traffic_at_debug_gives_libraries_logs_and_tracebacks_but_nothing_private(stack):
    stack.variables |= {"LOG_LEVEL": "DEBUG", "APPS__SHOP__TOKEN": WEBHOOK_TOKEN}
    await stack.start()
    day = simulator.day(40)
    cut_short = day.webhooks[0]._replace(event_id="1", body=day.webhooks[0].body[:-1])
    await stack.play([*day.webhooks, cut_short])
    await stack.settle()
    assert await stack.listing("/v1/documents")
    for service in (stack.ingress, stack.worker):  # aiohttp's error quotes the line that it cannot parse
        with socket.create_connection(("127.0.0.1", service.port)) as connection:
            connection.sendall(f"POST / HTTP/1.1\r\nBad header {API_TOKEN} {WEBHOOK_TOKEN}\r\n\r\n".encode())
            assert b" 400 " in connection.recv(100)
        service.stop()

    sent = b"".join(webhook.body for webhook in day.webhooks).decode()
    in_payloads = ["files.example", "?token=", "qr.example", "compras@cliente.example", day.cases[0].access_key]
    assert all(text in sent for text in in_payloads)
    for service, libraries in ((stack.ingress, {"aiokafka"}), (stack.worker, {"aiokafka", "faust", "streams"})):
        assert [text for text in (*in_payloads, SECRET, WEBHOOK_TOKEN, API_TOKEN) if text in service.log] == []
        lines = [orjson.loads(line) for line in service.log.splitlines()]
        heard = {
            line["logger"].partition(".")[0] for line in lines if "logger" in line and "withheld" not in line["event"]
        }
        assert libraries <= heard
        assert any("aiohttp/" in call for line in lines for call in line.get("traceback", ()))
