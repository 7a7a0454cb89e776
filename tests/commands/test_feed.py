import json
import re
import zipfile
from datetime import UTC, datetime

import orjson
import pytest

from fiscalstream import simulator, tax_ids
from fiscalstream.archive.storage import StoredFile
from fiscalstream.simulator.live import happening_now
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from tests.kafka.tools import cli
from tests.support.processes import free_port
from tests.support.stack import Stack, outcomes_of

RESULT = {"tipo": "NF-e", "empresaId": "7001", "nfeId": "ação", "nfeStatus": "Autorizada", "x": [{"b": 1, "a": 2}]}
LINE = json.dumps(RESULT, ensure_ascii=False).encode()


@pytest.fixture(scope="module")
async def running(kafka, tmp_path_factory):
    root = tmp_path_factory.mktemp("feed")
    async with Stack(root, kafka, ARCHIVE_URL=(root / "archive").as_uri()) as stack:
        yield await stack.start()


async def test_an_imported_day_ends_as_its_cases_say_and_a_second_import_changes_nothing(running):
    day = simulator.day(60, seed=2)
    bodies = [webhook.body for webhook in day.webhooks]
    (running.root / "day.jsonl").write_bytes(b"\n".join([*bodies[:4], b"oops", *bodies[4:]]))
    assert (await running.run("import", "day.jsonl", "--dry-run")).returncode == 1
    assert await running.read(running.topics.deliveries) == []

    ran = await running.run("import", "day.jsonl")
    assert ran.returncode == 1
    assert ran.stderr.startswith("line 5 is not JSON")
    assert f"Imported {len(bodies)} of {len(bodies) + 1} lines" in ran.stdout
    assert "company's own documents" in ran.stdout
    await running.settle()
    assert outcomes_of(await running.documents()) == day.outcomes
    history = await running.listing(f"/v1/history/{day.cases[0].subject}")
    assert [(entry["event_type"], entry["origin"]) for entry in history] == [("nfce.authorized", "import")]

    async def everything():
        return [len(await running.read(topic)) for topic in (running.topics.status, running.topics.notices)]

    before = await everything()
    resaved = "\ufeff" + "\r\n\r\n".join(json.dumps(json.loads(body), sort_keys=True) for body in bodies)
    ran = await running.run("import", "-", "--json", stdin=resaved)
    assert (ran.returncode, orjson.loads(ran.stdout)["good_lines"]) == (0, len(bodies))
    await running.settle()
    assert await everything() == before
    assert await running.listing(f"/v1/history/{day.cases[0].subject}") == history
    assert await running.read(running.topics.dead_letters) == []


async def test_a_zip_of_notes_is_archived_booked_and_can_be_taken_back(running):
    own, supplier = (tax_ids.with_cnpj_digits(head) for head in ("555555550001", "666666660001"))
    keys = [simulator.make_key("nfce", n, tax_id=own, month="2025-03") for n in (1, 2, 5)]
    bought = simulator.make_key("nfe", 1, tax_id=supplier, month="2025-03")
    with zipfile.ZipFile(running.root / "notas.zip", "w") as packed:
        for key in [*keys, bought]:
            packed.writestr(f"{key}.xml", simulator.note_xml(key))
        packed.writestr("evento.xml", simulator.event_xml(keys[1]))
        packed.writestr("inut.xml", simulator.void_xml(3, 4, tax_id=own, at=datetime(2025, 3, 20, tzinfo=UTC)))
        packed.writestr("leia-me.txt", "Seguem as notas")

    async def run(*arguments):
        ran = await running.run("import", *arguments)
        assert (ran.returncode, ran.stderr) == (0, "")
        await running.settle()
        return ran.stdout, await running.listing("/v1/months/2025-03"), len(await running.read(running.topics.status))

    printed, (book,), _ = first = await run("notas.zip", "--issuer-tax-id", own)
    assert printed.startswith("Imported 4 notes, 1 cancellation, 1 voided range into shop.")
    assert f"1  {tax_ids.formatted(supplier)}" in printed
    assert (book["issuer_tax_id"], book["counts"], book["gaps"]) == (own, {"authorized": 2, "canceled": 1}, [])
    content = simulator.note_xml(bought)
    assert (running.root / "archive" / StoredFile.of("xml", bought, content).name).read_bytes() == content
    assert await run("notas.zip", "--issuer-tax-id", own) == first

    (batch,) = re.findall(r"--undo (\w+)", printed)
    assert (await run("--undo", batch))[1] == []
    assert re.search(rf"{batch} .* yes", (await running.run("import", "--batches")).stdout)


async def send(stack, *arguments, **options):
    ran = await stack.run("send", *arguments, "--json", **options)
    assert ran.returncode == 0, ran.stderr
    return orjson.loads(ran.stdout)


async def test_each_send_is_a_new_document_unless_its_id_is_given(running):
    first, second = [await send(running, "invoice.authorized") for _ in range(2)]
    await send(running, "invoice.canceled", "--id", first["id"])
    await running.settle()
    documents = await running.documents()
    for sent, status in ((first, "canceled"), (second, "authorized")):
        document = documents[sent["subject"]]
        assert (document["status"], document["access_key"], document["flags"]) == (status, sent["access_key"], [])


async def test_every_sample_is_readable_and_samples_of_one_id_make_one_document(running):
    scenarios = {
        "nfce": (["contingency_issued", "authorized", "cancel_rejected", "canceled"], "canceled"),
        "nfse": (["authorized", "cancel_requested", "cancel_denied"], "authorized"),
        "cte": (["rejected", "authorized"], "authorized"),
    }
    await running.play(happening_now(event_type, event_type) for event_type in EVENT_TYPES)
    await running.play(happening_now(f"{kind}.{step}", "ONE") for kind in scenarios for step in scenarios[kind][0])
    await running.settle()
    assert await running.read(running.topics.dead_letters) == []
    documents = await running.documents()
    for kind, (_, status) in scenarios.items():
        document = documents[f"shop/{kind}/7001/ONE"]
        assert (document["status"], document["flags"], document["other_keys"]) == (status, [], [])


async def test_a_file_is_sent_byte_for_byte(running):
    body = LINE.decode() + " \n"
    sent = await send(running, "invoice.authorized", "--file", "-", "--event-id", "77", stdin=body)
    (record,) = [one for one in await running.read(running.topics.deliveries) if one.key.decode() == sent["subject"]]
    assert (record.value, dict(record.headers)["fiscalstream-event-id"]) == (body.encode(), b"77")


@pytest.mark.parametrize(
    ("arguments", "settings", "fix"),
    [
        (("send", "nfe.authorized"), {}, "did you mean"),
        (("send", "cte.authorized"), {"APPS__SHOP__SECRET": "another"}, "answered 401"),
        (("send", "cte.authorized"), {"INGRESS_URL": f"http://127.0.0.1:{free_port()}"}, "FISCALSTREAM_INGRESS_URL"),
        (("import", "-"), {}, "standard input is empty"),
        (("import", "-", "--app", "shpo"), {}, "--app one of shop"),
    ],
)
async def test_a_mistake_is_one_line_with_its_fix(running, arguments, settings, fix):
    ran = await running.run(*arguments, **settings)
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (1, "", 1)
    assert fix in ran.stderr


async def test_events_ends_with_the_array_to_register():
    table, _, array = (await cli({}, "events")).out.partition('"eventos": ')
    assert json.loads(array) == list(EVENT_TYPES)
    assert "nfce.authorized*" in table
