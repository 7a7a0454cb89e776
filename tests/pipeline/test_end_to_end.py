import shutil
import signal

import orjson
import pytest
from cloudevents.core.bindings import kafka as binding
from cloudevents.core.formats.json import JSONFormat

from fiscalstream import simulator
from fiscalstream.models import NoticeEvent, StatusEvent
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from tests.support.stack import SECRET, Stack, eventually, outcomes_of

DAY = simulator.day(300, seed=7)
# What a document is after one event alone, by the end of its type.
STATUS_ALONE = {name: name for name in ("authorized", "rejected", "canceled", "substituted")} | {
    "verify.completed": "authorized",
    "cancel_rejected": "authorized",
    "cancel_denied": "authorized",
    "cancel_requested": "cancel_pending",
    "contingency_issued": "contingency_pending",
}


@pytest.fixture(scope="module")
async def played(kafka, tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("day"), kafka) as stack:
        await stack.start()
        await stack.play(DAY.webhooks)
        await stack.settle()
        stack.status = await stack.read(stack.topics.status)
        stack.notices = await stack.read(stack.topics.notices)
        yield stack


async def test_a_shuffled_day_ends_as_its_cases_say(played):
    assert outcomes_of(await played.documents()) == DAY.outcomes
    assert sorted(record.key.decode() for record in played.notices) == sorted(DAY.notices)
    assert await played.read(played.topics.dead_letters) == []


async def test_without_a_crash_no_record_is_repeated(played):
    ids = [orjson.loads(record.value)["id"] for record in played.status]
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize("event_type", EVENT_TYPES)
async def test_every_event_type_goes_from_request_to_record(played, event_type):
    case, webhook = simulator.sample(event_type, first=1000 * (1 + list(EVENT_TYPES).index(event_type)))
    assert await played.post(webhook) == 200
    is_notice = EVENT_TYPES[event_type].becomes == "notice"

    async def published():
        records = await played.read(played.topics.notices if is_notice else played.topics.status)
        events = (orjson.loads(record.value)["data"] for record in records)
        return [data for data in events if data.get("cause", data)["event_id"] == webhook.event_id]

    (data,) = await eventually(published, every=0.05)
    assert data.get("cause", data)["event_type"] == event_type
    if is_notice:
        assert data["payload"] == orjson.loads(webhook.body)["data"]
    else:
        assert data["document"]["status"] == STATUS_ALONE[event_type.partition(".")[2]]
        assert data["document"]["subject"] in (case.subject, f"shop/nfe/{case.access_key}")


async def test_records_are_cloudevents_by_the_official_sdk_and_fit_the_models_exactly(played):
    for model, records in ((StatusEvent, played.status), (NoticeEvent, played.notices)):
        assert records
        for record in records:
            ours = orjson.loads(record.value)
            message = binding.KafkaMessage(dict(record.headers), record.key, record.value)
            event = binding.from_structured(message, JSONFormat())
            assert (event.get_id(), event.get_type(), event.get_data()) == (ours["id"], ours["type"], ours["data"])
            assert model.model_validate_json(record.value).model_dump(mode="json") == ours


@pytest.mark.parametrize("disk", ["kept", "empty"])
async def test_a_restarted_worker_answers_the_same_and_still_knows_duplicates(played, disk):
    await played.settle()
    documents = await played.documents()
    histories = {subject: await played.listing(f"/v1/history/{subject}") for subject in list(documents)[::10]}
    lists = [await played.listing(f"/v1/{name}") for name in ("documents", "notices", "attention")]
    published = len(await played.read(played.topics.status))

    assert played.worker.stop(signal.SIGTERM) == 0
    if disk == "empty":
        shutil.rmtree(played.worker.directory)
    played.worker.start()
    await played.ready(played.worker)
    await played.play(DAY.webhooks)
    await played.settle()

    assert len(await played.read(played.topics.status)) == published
    for subject, document in documents.items():
        assert await played.view(f"/v1/documents/{subject}") == (200, document)
    assert {subject: await played.listing(f"/v1/history/{subject}") for subject in histories} == histories
    assert [await played.listing(f"/v1/{name}") for name in ("documents", "notices", "attention")] == lists


async def test_logs_are_json_lines_with_no_secret_link_or_address(played):
    for service in played.services:
        assert [orjson.loads(line)["event"] for line in service.log.splitlines()]
        for private in (SECRET, "token=", "cliente.example", "ƒaµS†"):
            assert private not in service.log
