"""The command in this process, with a list in place of Kafka and set answers in place of the workers."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from fiscalstream import limits, simulator, tax_ids
from fiscalstream.archive.reports import file_in
from fiscalstream.errors import TryAgainError
from fiscalstream.importing import batches, workers
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.models import ImportBatch, KnownKey
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream_cli import main
from fiscalstream_cli.commands import imports
from tests.support.ports import free_port

KEY, OTHER_KEY = (simulator.make_key("nfce", n) for n in (1, 2))
OWN, SUPPLIER = KEY[6:20], tax_ids.with_cnpj_digits("998887770001")
NOTE = simulator.note_xml(KEY)
RESULT = {"tipo": "NFC-e", "empresaId": "7001", "nfeId": "1", "nfeStatus": "Autorizada", "nfeChaveAcesso": KEY}


class World:
    """Stands in for the publisher and for the client."""

    def __init__(self, root, monkeypatch, capsys):
        self.root, self._monkeypatch, self._capsys = root, monkeypatch, capsys
        self.published, self.issuers, self.known, self.batches, self.is_down = [], [OWN], [], [], False
        self.archive_url = (root / "archive").as_uri()
        (root / "in").mkdir()

    def put(self, files):
        for name, content in files.items():
            (self.root / "in" / name).write_bytes(content)

    def run(self, *arguments):
        self._monkeypatch.setattr("sys.argv", ["fiscalstream", "import", "--app", "shop", *arguments])
        with pytest.raises(SystemExit) as ended:
            main.run()
        out, err = self._capsys.readouterr()
        code = ended.value.code
        errors = [*err.splitlines(), *([code] if isinstance(code, str) else [])]
        return SimpleNamespace(status=1 if isinstance(code, str) else code, out=out, errors=errors)

    def summary(self, *arguments):
        return json.loads(self.run("in", "--json", *arguments).out)

    async def publish(self, deliveries):
        for file in filter(None, map(file_in, deliveries)):
            assert (self.root / "archive" / file.name).is_file(), "a file is reported before it is stored"
        self.published += deliveries

    async def __aenter__(self):
        if self.is_down:
            raise TryAgainError("no worker answers")
        return self

    async def __aexit__(self, *_):
        pass

    async def aclose(self):
        pass

    async def own_issuers(self, app):
        return self.issuers

    async def known_keys(self, keys, app):
        return [known for known in self.known if known.access_key in keys]

    async def imports(self, app):
        return self.batches


@pytest.fixture
def world(tmp_path, monkeypatch, capsys):
    world = World(tmp_path, monkeypatch, capsys)

    async def connect(_):
        return world

    def configured():
        return imports.Settings(kafka_bootstrap=f"127.0.0.1:{free_port()}", archive_url=world.archive_url)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(imports, "configured", configured)
    monkeypatch.setattr(Publisher, "connect", connect)
    for module in (workers, batches):
        monkeypatch.setattr(module, "Client", lambda _: world)
    return world


def test_every_kind_of_file_is_archived_or_skipped_and_counted(world):
    taken = {f"{kind}.xml": simulator.note_xml(simulator.make_key(kind, 9)) for kind in KINDS} | {
        "indented.xml": NOTE.replace(b"<ide>", b"\n  <ide>"),
        "test.xml": simulator.note_xml(OTHER_KEY, test=True),
        "supplier.xml": simulator.note_xml(simulator.make_key("nfe", 1, tax_id=SUPPLIER)),
        "canceled.xml": simulator.event_xml(KEY),
        "corrected.xml": simulator.event_xml(simulator.make_key("nfe", 9), "110110"),
        "voided.xml": simulator.void_xml(3, 4),
    }
    world.put(taken)
    world.put({"bare.xml": simulator.note_xml(KEY, code=None), "refused.xml": simulator.event_xml(KEY, code=501)})
    world.put({"a.pdf": simulator.note_pdf(KEY), "b.pdf": b"%PDF-1.4", "leia-me.txt": b"Oi", "list.csv": b"a;b"})
    expected = {
        "app": "shop",
        "good_lines": 0,
        "bad_lines": 0,
        "notes": 8,
        "cancellations": 1,
        "corrections": 1,
        "voided_ranges": 1,
        "broken_signatures": 1,
        "unsigned": 0,
        "test_environment": 1,
        "bad_files": 0,
        "skipped": {"no_protocol": 1, "refused": 1, "PDF": 2, "text": 1, "CSV": 1},
        "suppliers": {SUPPLIER: 1},
    }
    assert world.summary("--dry-run") == expected | {"dry_run": True, "batch": None}
    assert (world.published, (world.root / "archive").exists()) == ([], False)

    assert expected.items() <= world.summary().items()
    held = [(world.root / "archive" / file_in(one).name).read_bytes() for one in world.published]
    assert sorted(held) == sorted(taken.values())
    ran = world.run("in")
    assert (ran.status, ran.errors) == (0, [])
    for line in ("8 notes, 1 cancellation, 1 correction, 1 voided range", "2  PDF file", "1  a note with no protocol"):
        assert line in ran.out


def test_each_damaged_file_is_named_and_spares_the_rest(world):
    world.put({"a.xml": NOTE[:-50], "b.xml": b"", "c.xml": b"<html>Sign in", "d.rar": b"Rar!\x1a\7", "e.xml": NOTE})
    world.put({"f.jsonl": b"oops\n" + json.dumps(RESULT).encode()})
    ran = world.run("in")
    assert (ran.status, len(world.published)) == (1, 2)
    assert [" ".join(line.split()[:3]) for line in ran.errors] == [
        "in/a.xml is damaged",
        "in/b.xml is empty:",
        "in/c.xml is damaged",
        "in/f.jsonl: line 1",
        "in/d.rar is in",
        "fiscalstream: 5 left",
    ]


def test_a_format_that_is_not_read_gets_one_message(world):
    world.put(dict.fromkeys(("a.txt", "b.csv"), b"chave;status;total\n" * 500))
    ran = world.run("in/a.txt", "in/b.csv")
    (message,) = ran.errors
    assert (ran.status, ran.out) == (1, "")
    assert message.startswith("in/a.txt and 1 more are in a format that cannot be imported (CSV)")


@pytest.mark.parametrize(
    ("limit", "fault"), [("IMPORTED_XML_BYTES", "is over"), ("IMPORTED_XML_COPIES_BYTES", "holds 2")]
)
def test_a_file_past_a_limit_is_refused_whole(world, monkeypatch, limit, fault):
    both = b"<lote>%b</lote>" % b"".join(simulator.note_xml(key).partition(b"?>")[2] for key in (KEY, OTHER_KEY))
    world.put({"a.xml": both})
    assert world.summary("--dry-run")["notes"] == 2
    monkeypatch.setattr(limits, limit, len(both) - 1)
    ran = world.run("in")
    assert (ran.status, world.published) == (1, [])
    assert ran.errors[0].startswith(f"in/a.xml {fault}")


def test_only_xml_needs_an_archive(world):
    world.archive_url = None
    world.put({"a.json": json.dumps([RESULT]).encode()})
    assert (world.run("in").status, len(world.published)) == (0, 1)
    world.put({"b.xml": NOTE})
    assert "ARCHIVE_URL is not set" in world.run("in").errors[0]
    assert len(world.published) == 1


def test_an_issuer_is_own_if_it_is_named_or_has_a_result_in_the_same_import(world):
    world.issuers = []
    world.put({"a.xml": NOTE})
    assert world.summary()["suppliers"] == {OWN: 1}
    assert world.summary("--issuer-tax-id", tax_ids.formatted(OWN))["suppliers"] == {}
    assert json.loads(world.published[-1].body)["issuer_tax_id"] == OWN
    assert "check digits are wrong" in world.run("in", "--issuer-tax-id", OWN[:-2] + "00").errors[0]
    world.put({"z.jsonl": json.dumps(RESULT).encode()})
    assert world.summary()["suppliers"] == {}


def test_a_note_is_marked_as_known_if_a_worker_says_so_and_is_imported_with_no_worker_too(world):
    world.known = [KnownKey(access_key=key, has_id=key == KEY, files=[]) for key in (KEY, OTHER_KEY)]
    world.put({"a.xml": NOTE, "b.xml": simulator.note_xml(OTHER_KEY)})
    world.run("in")
    world.is_down = True
    assert world.summary()["suppliers"] is None
    assert [json.loads(one.body)["is_known"] for one in world.published] == [True, False, False, False]


def test_the_same_command_on_the_same_files_is_the_same_batch(world):
    world.put({"a.xml": NOTE})
    first = world.summary()["batch"]
    assert json.loads(world.run(str(world.root / "in"), "--json").out)["batch"] == first
    assert world.summary("--issuer-tax-id", SUPPLIER)["batch"] != first
    world.put({"a.xml": NOTE + b"\n"})
    assert world.summary()["batch"] != first


def test_an_undo_needs_a_known_batch_and_covers_one_from_a_clock_that_is_ahead(world, monkeypatch):
    monkeypatch.setattr(batches, "_WAIT_SECONDS", 0)
    ahead = datetime(2099, 1, 1, tzinfo=UTC)
    world.batches = [ImportBatch(app="shop", batch="ab12", imported_at=ahead, records=3, is_undone=False)]
    assert "no such batch" in world.run("--undo", "ab13").errors[0]
    assert world.run("--undo", "ab12", "--dry-run").out.startswith("Would undo batch ab12 of shop, with 3 records")
    assert world.run("in", "--undo", "ab12").status == 2
    assert world.published == []
    assert world.run("--undo", "ab12").status == 0
    (undone,) = world.published
    assert (json.loads(undone.body)["batch"], datetime.fromisoformat(undone.received_at)) == ("ab12", ahead)


def test_an_import_masks_addresses_where_the_setting_says_so(world, monkeypatch):
    event = {
        "version": "1.0",
        "event_id": "1",
        "event_type": "email.sent",
        "data": {"destinatarios": ["ana@a.example"]},
    }
    world.put({"mail.jsonl": json.dumps(event).encode()})
    monkeypatch.setenv("FISCALSTREAM_MASK_EMAIL_ADDRESSES", "true")
    assert world.run("in").status == 0
    assert [json.loads(one.body)["data"] for one in world.published] == [{"destinatarios": ["***@a.example"]}]
