"""What the console's tests look at: a simulated day, and documents made to show one thing each."""

from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

import orjson

from fiscalstream import simulator, xmlfiles
from fiscalstream.archive import reports
from fiscalstream.simulator.fake_document import FakeDocument
from streams.web.console.addresses import url
from tests.support.stack import API_TOKEN

START = (datetime.now(UTC) - timedelta(hours=10)).replace(microsecond=0)
DAY = simulator.day(200, seed=3, start=START)
SCRIPT = "\"'></pre></title><script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}}"
ISSUER = "45723174000110"
_event_ids = count(1)


def case_named(name):
    return next(case for case in DAY.cases if case.name == name)


def fake_document(kind, number):
    """Of an issuer and a month of its own: March 2025."""
    issued = datetime(2025, 3, 14, 15, 30, tzinfo=UTC)
    return FakeDocument(kind, "8001", ISSUER, number, issued, count(number), _event_ids, Random(number))


def subject_of(of):
    return f"shop/{of.kind}/{of.company_id}/{of.id}"


LATE, TAKEN_OVER, ODD, HOSTILE = (
    fake_document("nfce", 9001),
    fake_document("nfe", 9001),
    fake_document("nfce", 9002),
    fake_document("dce", 9001),
)
BEYOND_A_GAP = fake_document("nfce", 999_999_999)
ONE_BY_ONE = [
    LATE.result("canceled", 600),
    LATE.result("authorized"),
    LATE.result("authorized"),
    TAKEN_OVER.cancellation(3600),
    TAKEN_OVER.result("authorized"),
    TAKEN_OVER.verdict("VALIDATED", 7200),
    TAKEN_OVER.verdict("VALIDATION_ERROR", 7300),
    ODD.result("authorized", Id=".."),
    BEYOND_A_GAP.result("authorized", Id="9001"),
    HOSTILE.result(
        "rejected",
        reason=SCRIPT,
        Id=SCRIPT,
        Numero=SCRIPT,
        Serie=SCRIPT,
        ChaveAcesso=SCRIPT,
        LinkDace="javascript:window.ran=1//https://files.example/",
        LinkXml="https://files.example/" + SCRIPT.replace(" ", "/"),
        QrCode="data:text/html,<script>window.ran=1</script>",
    ),
    HOSTILE.envelope(SCRIPT, 5, documento_id=SCRIPT, chave=SCRIPT),
    HOSTILE.raw("dce.authorized", SCRIPT.encode()),
    HOSTILE.raw("dce.authorized", orjson.dumps({"tipo": "MDF-e", "empresaId": "8001"})),
]


async def play_all(stack):
    for webhook in ONE_BY_ONE:
        await stack.play([webhook])
        if webhook.event_type.startswith("invoice."):  # these hop, and could overtake each other
            await stack.settle()
    await stack.play(DAY.webhooks)
    await stack.settle()


# The NF-e of a small March. Numbers 3 and 4 were never seen.
SOLD, REJECTED, RETURNED, WITHOUT_XML, CANCELED = (fake_document("nfe", number) for number in (1, 2, 5, 6, 7))


async def play_march(stack):
    await stack.play([one.result("authorized") for one in (SOLD, RETURNED, WITHOUT_XML, CANCELED)])
    await stack.play([REJECTED.result("rejected", reason="778 - Rejeicao: NCM inexistente"), CANCELED.cancellation(60)])
    for one, contents in ((SOLD, {"total": "1200.50"}), (RETURNED, {"total": "80.00", "entry": True}), (CANCELED, {})):
        await archive_xml(stack, one, **contents)


async def archive_xml(stack, one, **contents):
    xml = simulator.note_xml(one.key, **contents)
    stored = await stack.archive.put("xml", one.key, xml)
    link = reports.Link("shop", subject_of(one), one.key, "xml", "", None, "-")
    note = xmlfiles.find_note(xml, one.key)
    await stack.publish(reports.file_held(link, stored.sha256, len(xml), note, is_test_app=False))


async def reader_of(shop):
    """Signs in on one worker, and returns a function that reads pages from the other."""
    form = {"token": API_TOKEN}
    async with shop.http.post(shop.workers[0].url + url("sign-in"), data=form, allow_redirects=False) as answer:
        headers = {"Cookie": answer.headers["Set-Cookie"].partition(";")[0]}

    async def read(path, status=200):
        answered, page = await shop.view(path, shop.workers[1], headers)
        assert answered == status, page
        return page

    return read
