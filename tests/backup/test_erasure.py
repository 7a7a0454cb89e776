"""docs/personal-data.md's steps on real Kafka: turn the mask on, and erase what was stored before."""

import shutil
import signal
import sqlite3
from contextlib import closing

import orjson
import pytest

from fiscalstream import simulator
from fiscalstream.errors import NeedsOperatorError
from ingress.service import open_spool
from streams.store.masking import AddressMask
from streams.store.row import decode
from tests.backup.helpers import COPIED, InterruptionError, interrupt
from tests.support.build import key, result, webhook
from tests.support.emails import DEAD_LETTERS, NAME, NOTICE, NOTICES, SUPPLIERS, as_masked, email, signed, traces
from tests.support.processes import free_port
from tests.support.stack import SECRET, WEBHOOK_TOKEN, eventually

LISTS = ("/v1/documents", "/v1/notices", "/v1/dead-letters")


async def topics_of(site):
    """By field, every record with its row decompressed."""
    found = {}
    for field in (*COPIED, "installation"):
        records = await site.read(getattr(site.topics, field))
        read = decode if field == "rows" else bytes
        found[field] = repr([(one.key, read(one.value), one.headers) for one in records]).encode()
    return found


def files_of(service):
    """Every file's bytes, and the decompressed rows of a worker's stores."""
    found = [path.read_bytes() for path in service.directory.rglob("*") if path.is_file()]
    for path in service.directory.rglob("partition-*.sqlite3"):
        with closing(sqlite3.connect(path)) as db:
            found += [repr(decode(value)).encode() for (value,) in db.execute("SELECT value FROM rows")]
    return b"\n".join([*found, service.log.encode()])


async def served(site):
    return [as_masked(item) for path in LISTS for item in await site.listing(path)]


async def test_a_masked_restore_leaves_no_address_and_the_same_answers(site):
    site.variables["PARTITIONS"] = 3
    await site.start()
    emails = [signed(one) for one in NOTICES + DEAD_LETTERS]
    trace = traces(*emails)
    emails += map(email, range(1000, 1150))  # enough for batches that a plain restore would send as they are
    await site.play(simulator.day(10, seed=1, app="shop").webhooks)
    await site.publish(result(1, "Autorizada", ChaveAcesso=key(1)), SUPPLIERS, *emails)
    await site.settle()
    before = await served(site)
    for service in site.services:
        service.stop(signal.SIGTERM)
    holding = [field for field, content in (await topics_of(site)).items() if NAME in content]
    assert (holding, NAME in files_of(site.worker)) == (["deliveries", "notices", "dead_letters", "rows"], True)
    await site.back_up()

    site.variables["TOPIC_PREFIX"] = site.another().settings.topic_prefix
    for service in site.services:
        service.env["FISCALSTREAM_TOPIC_PREFIX"] = site.variables["TOPIC_PREFIX"]
        service.env["FISCALSTREAM_MASK_EMAIL_ADDRESSES"] = "true"
    site.ingress.start()
    await site.ready(site.ingress)
    await site.play([webhook(NOTICE)])  # a repeat, which waits in the spool
    with pytest.raises(InterruptionError):
        await site.restore(interrupt("Restoring", 4), new_mask=AddressMask)
    with pytest.raises(NeedsOperatorError, match="began with masking"):
        await site.restore()
    restored = await site.run("restore", site.repository.url, "--json", MASK_EMAIL_ADDRESSES="true")
    assert (restored.returncode, restored.stderr) == (0, "")
    assert orjson.loads(restored.stdout)["masked"]

    site.worker.start()
    await site.ready(site.worker)
    await eventually(lambda: site.metric(site.worker, "fiscalstream_worker_duplicates_total"))
    await site.settle()
    assert await served(site) == before

    letters = [letter["id"] for letter in await site.listing("/v1/dead-letters")]
    assert (await site.run("dead-letters", "dismiss", *letters)).returncode == 0
    assert await site.listing("/v1/dead-letters") == []
    assert (await site.view("/v1/documents/shop/nfe/7001/D1"))[1]["flags"] == []

    assert site.worker.stop(signal.SIGTERM) == 0
    (set_aside,) = site.worker.directory.rglob("store.set-aside")
    shutil.rmtree(set_aside)
    everything = b"".join([*(await topics_of(site)).values(), files_of(site.worker)])
    assert (trace.findall(everything), b"compras@" in everything) == ([], False)
    assert b"***@exemplo.com" in files_of(site.worker)
    assert b"vendas@fornecedor" in files_of(site.worker)


async def test_the_ingress_stores_no_address_in_the_spool_the_quarantine_or_kafka(site):
    site.variables |= {"MASK_EMAIL_ADDRESSES": "true", "APPS__SHOP__TOKEN": WEBHOOK_TOKEN}
    away = f"127.0.0.1:{free_port()}"
    site.ingress = ingress = site.launch("ingress", KAFKA_BOOTSTRAP=away, APPS__SHOP__SECRET="old")
    await site.ready(ingress)
    spooled, wrong_secret, wrong_token, forged, published = (webhook(email(n)) for n in range(5))
    requests = [
        (spooled, spooled.headers("old", token=WEBHOOK_TOKEN)),
        (wrong_secret, wrong_secret.headers(SECRET, token=WEBHOOK_TOKEN)),
        (wrong_token, wrong_token.headers("old")),
        (forged, forged.headers("guess", token=WEBHOOK_TOKEN)),
    ]
    assert [await site.post(one, headers=headers) for one, headers in requests] == [200, 202, 202, 202]
    ingress.stop()
    on_disk = files_of(ingress)
    assert (NAME in on_disk, b"***@exemplo.com" in on_disk) == (False, True)
    assert not any(headers["X-Tffiscal-Signature"].encode() in on_disk for _, headers in requests)

    with closing(open_spool(site.settings, ingress.directory)) as spool:
        spool.put([(signed(email(5)), "")])  # from before the setting
    secrets = {"APPS__SHOP__SECRET": SECRET, "APPS__SHOP__PREVIOUS_SECRET": "old"}
    ingress.env |= {f"FISCALSTREAM_{name}": str(value) for name, value in (site.variables | secrets).items()}
    ingress.start()
    await eventually(lambda: "Released deliveries" in ingress.log and "Publishing to Kafka" in ingress.log)
    released = await site.run("quarantine", "release", "--json", "--data-dir", ingress.directory, **secrets)
    assert orjson.loads(released.stdout) == {"released": 1, "unverified": 1, "no_room": 0}
    assert await site.post(published) == 200

    async def has_them():
        records = await site.read(site.topics.deliveries)
        assert {one.value for one in records} == {email(n, "***@exemplo.com").body for n in (0, 1, 2, 4, 5)}
        return records

    assert not any("fiscalstream-signature" in dict(one.headers) for one in await eventually(has_them))
