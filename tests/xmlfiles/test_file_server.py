"""The simulator's links lead to files that agree with its webhooks."""

import re

import aiohttp
import orjson

from fiscalstream import simulator
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS
from fiscalstream.times import write_time
from fiscalstream.xmlfiles import find_note


async def test_every_link_of_a_day_gives_the_note_that_its_webhook_describes():
    kinds, offline = set(), 0
    async with simulator.FileServer() as server, aiohttp.ClientSession(raise_for_status=True) as http:
        for webhook in simulator.day(32, files=server.url).webhooks:
            if (event := EVENT_TYPES[webhook.event_type]).becomes != "result" or event.vendor_status == "Negada":
                continue
            kind = KINDS[event.kind]
            said = {name.removeprefix(kind.prefix): value for name, value in orjson.loads(webhook.body).items()}
            async with http.get(said["LinkXml"]) as xml, http.get(said[kind.pdf_field]) as pdf:
                note = find_note(await xml.read(), said["ChaveAcesso"])
                assert [hop.status for hop in xml.history] == [302]
                assert note.access_key.encode() in await pdf.read()
            assert (note.number, write_time(note.issued_at)) == (said["Numero"], said["DataEmissao"])
            assert (note.total, note.signature) == (simulator.total_of(note.access_key), "intact")
            assert said.get("DigestValue") in (None, note.digest)
            assert (note.status is None) == (event.vendor_status == "ContingenciaPendente")
            kinds.add(note.kind)
            offline += note.status is None
    assert kinds == set(KINDS)
    assert offline


async def test_it_refuses_as_told_and_counts_what_was_asked():
    key = simulator.make_key("nfe", 1)
    async with simulator.FileServer(refuse=lambda what, _: 410 if what == "pdf" else None) as server:
        for path, status in ((f"xml/{key}", 200), (f"pdf/{key}", 410), ("xml/1", 404)):
            async with aiohttp.request("GET", f"{server.url}/{path}") as answer:
                assert answer.status == status
    assert server.asked == {("xml", key): 1, ("pdf", key): 1, ("xml", "1"): 1}


def test_a_pdfs_table_points_at_its_objects():
    pdf = simulator.note_pdf(simulator.make_key("nfe", 1))
    offsets = [*re.findall(rb"(\d{10}) 00000 n", pdf), *re.findall(rb"startxref\n(\d+)", pdf)]
    assert [pdf[int(offset) :].split(b"\n")[0] for offset in offsets] == [
        *(b"%d 0 obj" % n for n in range(1, 6)),
        b"xref",
    ]
