import io
import json
import tracemalloc

import pytest

from fiscalstream import limits, simulator
from fiscalstream.delivery import Delivery
from fiscalstream.importing.json_files import BadLine, read_json
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from fiscalstream.tffiscal.routing import key_for

KEY = "35261211222333000181550010000000011000000019"
RESULT = {"tipo": "NF-e", "empresaId": "7001", "nfeId": "ação", "nfeStatus": "Autorizada", "x": [{"b": 1, "a": 2}]}
LINE = json.dumps(RESULT, ensure_ascii=False).encode()


def read(content):
    lines = read_json(io.BytesIO(content), content[:100], "shop")
    return [line if isinstance(line, BadLine) else line.delivery for line in lines]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + LINE + b"\r\n",
        b"\r \t\r" + LINE + b"  \r\r",
        json.dumps(RESULT, sort_keys=True, separators=(",", ":")).encode(),
        b"\xef\xbb\xbf" + json.dumps([RESULT], indent=2).encode(),
        json.dumps(RESULT, indent=2).encode(),
        b"[]\n[%b]\n[ ]" % LINE,
    ],
    ids=["mark and CRLF", "blank lines and CR", "key order, spacing and escapes", "array", "indented", "pages"],
)
def test_a_line_has_one_event_id_however_it_was_saved(saved):
    assert [delivery.event_id for delivery in read(saved)] == [read(LINE)[0].event_id]


def test_derived_ids_never_change_since_old_imports_would_count_again():
    assert read(LINE)[0].event_id == "454adff3a834235ff7ed"


def test_numbers_that_a_float_would_confuse_get_different_ids():
    first, second = read(b"\n".join(LINE[:-1] + b', "nfeChaveAcesso": %d}' % (int(KEY) + n) for n in (0, 1)))
    assert first.event_id != second.event_id
    assert KEY.encode() in first.body


@pytest.mark.parametrize("event_type", EVENT_TYPES)
def test_every_type_is_derived_from_the_body_alone(event_type):
    _, webhook = simulator.sample(event_type)
    (delivery,) = read(webhook.body)
    assert (delivery.event_type, delivery.origin) == (event_type, "import")
    assert (delivery.event_id == webhook.event_id) == (EVENT_TYPES[event_type].becomes != "result")


def test_an_envelope_without_an_id_gets_one_from_its_content():
    lines = b"\n".join(b'{"event_type": "email.sent", "data": {"id": %d}}' % n for n in (1, 2, 1))
    first, other, again = (delivery.event_id for delivery in read(lines))
    assert first == again != other


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (LINE[:-1], "is not JSON"),
        (b"[" + LINE + b"]", "is not an object"),
        (LINE.decode().encode("cp1252"), "is not UTF-8"),
        (LINE.replace(b"Autorizada", b"Processando"), "has a status"),
        (LINE.replace(b"empresaId", b"empresa"), "has no `empresaId`"),
        (LINE[:-1] + b', "nfeDataEmissao": "10/12/2026"}', "unreadable `nfeDataEmissao`"),
        (LINE.replace(b"tipo", b"type"), "is neither"),
        (b'{"event_type": "invoice.authorized", "data": %b}' % LINE, "wraps invoice.authorized"),
        (b'{"event_type": "webhook.verify", "data": {}}', "test of a URL"),
        (b'{"a":' * 5000 + b"1" + b"}" * 5000, "nests over"),
        (LINE[:-1] + b', "y": "%b"}' % ("é" * (limits.BODY_BYTES // 2)).encode(), "is over 256 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_by_number_and_spares_the_rest(line, fault):
    before, bad, after = read(b"\n".join([LINE, b"", line, LINE]))
    assert (type(before), bad.number, type(after)) == (Delivery, 3, Delivery)
    assert fault in bad.fault


def test_an_endless_line_is_never_held_whole():
    file = io.BytesIO(b"x" * 30_000_000 + b"\n{\n")
    tracemalloc.start()
    items = list(read_json(file, b"x", "shop"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [(type(item), item.number) for item in items] == [(BadLine, 1), (BadLine, 2)]
    assert peak < 5_000_000


def test_a_bad_item_of_an_array_is_named_by_number_and_spares_the_rest():
    before, bad, after = read(b"[%b, 7, %b]" % (LINE, LINE))
    assert (type(before), type(after)) == (Delivery, Delivery)
    assert str(bad).startswith("item 2 is not an object")


@pytest.mark.parametrize("rest", [b"", b",", b", {", b" %b]" % LINE, b",]", b"] oops", b"," + b"[" * 5000])
def test_an_array_that_breaks_off_cannot_pass_for_a_whole_one(rest):
    first, bad = read(b"[" + LINE + rest)
    assert (type(first), bad.number) == (Delivery, 2)
    assert "the rest was not read" in bad.fault


def test_an_array_is_streamed_and_its_items_stay_as_written():
    items = [LINE[:-1] + b', "n": 1.50, "y": "%b"}' % (b"]," * (20_000 + n)) for n in range(200)]
    file = io.BytesIO(b"[" + b",".join(items) + b" " * 3 * limits.BODY_BYTES + b"]")
    tracemalloc.start()
    are_same = [line.delivery.body == item for line, item in zip(read_json(file, b"[", "shop"), items, strict=True)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert all(are_same)
    assert peak < 3_000_000


def with_key(written):
    return [
        LINE[:-1] + b', "nfeChaveAcesso": %b}' % written.encode(),
        b'{"event_type": "invoice.canceled", "data": {"chave": %b}}' % written.encode(),
    ]


@pytest.mark.parametrize(
    "written",
    [
        "3.52612E+43",
        '"3,52612E+43"',
        repr(float(KEY)),
        KEY[:15] + "0" * 29,
        f'"{float(KEY):,.2f}"',
        f"{float(KEY):.1f}",
    ],
)
def test_a_key_that_a_spreadsheet_has_ruined_is_a_bad_line(written):
    assert ["a spreadsheet has rounded" in bad.fault for bad in read(b"\n".join(with_key(written)))] == [True, True]


@pytest.mark.parametrize("written", [f"NFe{KEY}", " ".join(KEY[n : n + 4] for n in range(0, 44, 4))])
def test_a_key_with_a_prefix_or_in_groups_is_the_same_event(written):
    given, plain = (read(b"\n".join(with_key(f'"{key}"'))) for key in (written, KEY))
    assert [(one.event_id, json.loads(one.body)) for one in given] == [
        (one.event_id, json.loads(one.body)) for one in plain
    ]


def test_an_id_that_a_spreadsheet_wrote_with_a_point_names_the_same_document_unless_it_is_text():
    lines = [LINE.replace(b'"7001"', company) for company in (b"7001", b"7001.0", b'"7001.0"')]
    whole, with_point, text = read(b"\n".join(lines))
    assert (with_point.event_id, key_for(with_point)) == (whole.event_id, key_for(whole))
    assert "/7001.0/" in key_for(text)
