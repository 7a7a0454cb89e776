import io
import re
from datetime import UTC, datetime

import pytest

from fiscalstream.errors import BadRequestError
from fiscalstream.importing.erp_list import ListReader
from fiscalstream.importing.expected import EntryReader
from fiscalstream.importing.formats import format_of
from fiscalstream.importing.json_files import BadLine
from fiscalstream.importing.sources import File

NOW = datetime(2026, 12, 20, tzinfo=UTC)
OPTIONS = {"kind": "nfe", "company_id": "7001"}
LIST = "tipo;empresaId;id;submitted_at\nNF-e;7001;000123;03/12/2026 9:05\nCT-e;7002;PED-2;15/12/2026 23:30:10\n"
ENTRIES = [
    {"app": "shop", "kind": "nfe", "company_id": "7001", "id": "000123", "submitted_at": "2026-12-03T12:05:00Z"},
    {"app": "shop", "kind": "cte", "company_id": "7002", "id": "PED-2", "submitted_at": "2026-12-16T02:30:10Z"},
]


def read(content, defaults=None, *, columns=None, name="list.csv", remarks=None, **options):
    content = content.encode() if isinstance(content, str) else content
    entries = EntryReader(lambda app: app or "shop", defaults or {}, now=NOW, **options)
    reader = ListReader(entries, columns or {}, ([] if remarks is None else remarks).append)
    lines = reader.read(File(name, format_of(name, content), content, io.BytesIO(content), is_named=True))
    return [str(line) if isinstance(line, BadLine) else line for line in lines]


SAVED = {
    "as it is": LIST,
    "by Excel as CSV UTF-8": "\ufeff" + LIST.replace("\n", "\r\n") + ";;;\r\n",
    "by Excel as plain CSV": LIST.replace("\n", ";João\r\n").encode("cp1252"),
    "with commas": LIST.replace(";", ","),
    "with tabs": LIST.replace(";", "\t"),
    "with a title": "sep=;\nNotas enviadas;;;\n\n" + LIST,
    "with spaces and capitals": LIST.replace(";", " ; ").replace("empresaId", "Empresa ID").replace("NF-e", "NFE"),
    "with its zeros guarded": LIST.replace("000123", '="000123"'),
    "as two exports joined": LIST.replace("\nCT", "\n\ufefftipo;empresaId;id;submitted_at\nCT"),
    "as JSON Lines": (
        '{"tipo": "NF-e", "empresaId": 7001, "nfeId": "000123", "submitted_at": "2026-12-03T12:05:00Z"}\n\n'
        '{"kind": "cte", "company_id": "7002", "id": "PED-2", "submitted_at": "2026-12-15 23:30:10", "app": null}'
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_list_is_the_same_however_it_was_saved(how):
    assert read(SAVED[how], name="list") == ENTRIES


def test_options_fill_in_only_what_a_line_lacks():
    assert read(LIST.replace("NF-e;7001", ";"), OPTIONS) == ENTRIES
    plain = read(' PED-1 \r\n\r\n"#1002"\r\n007', OPTIONS, name="ids.txt")
    assert plain == [OPTIONS | {"app": "shop", "id": one} for one in ("PED-1", "#1002", "007")]


def test_a_named_column_outranks_the_usual_one_and_the_unread_are_named():
    remarks = []
    found = read("ID;Número;Cliente\n1;PED-1;Ana\n", OPTIONS, columns={"id": "numero"}, remarks=remarks)
    assert [entry["id"] for entry in found] == ["PED-1"]
    assert "Cliente, ID" in remarks[0]


@pytest.mark.parametrize(
    "ruined",
    ["2,02612E+17", "2.02612e+17", "1E+16", "202612160000123000", "1010,00", "1010.0", "1.010", "dez/26", "#VALOR!"],
)
def test_an_id_that_a_spreadsheet_has_ruined_is_a_bad_line_in_every_format(ruined):
    for name, content in (("a.csv", f"id;x\n{ruined};\n"), ("a.txt", f"\n{ruined}"), ("a", f'\n{{"id": "{ruined}"}}')):
        (bad,) = read(content, OPTIONS, name=name)
        assert bad.startswith(f"line 2 has the id `{ruined}`, which a spreadsheet")


def test_true_ids_are_kept_to_the_digit():
    ids = ["202612160000123457", "100000000000000", "12E34", "2026/15", "1.2.3", "AÇÃO-7"]
    assert [entry["id"] for entry in read("\n".join(ids), OPTIONS)] == ids
    assert read('{"id": 202612160000123457}', OPTIONS, name="a")[0]["id"] == ids[0]


def test_a_pattern_finds_lost_zeros_and_admits_what_only_looks_ruined():
    good, bad = read("001.010\n1.011", OPTIONS, id_pattern=re.compile(r"\d{3}\.\d{3}"))
    assert good["id"] == "001.010"
    assert bad.startswith("line 2 has the id `1.011`, which does not match")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"nfe;1,93481E+15;A1;", "company_id `1,93481E+15`, which a spreadsheet"),
        (b"nfe;11.222.333/0001-81;A1;", "a tax id as its company_id"),
        (b"nfe;;A1;", "no company_id: add it, or give --company-id"),
        (b"nfe;7001;NULL;", "no id"),
        (b"nfe;7001;Total;", "a total"),
        (b"nota;7001;A1;", "unknown kind `nota`"),
        (b"nfe;7001;A\xc7\xc3O;", "not UTF-8"),
        (b"nfe;7001;A\xe2\x80\x8b1;", "invisible"),
        (b"nfe;7001;" + b"A" * 257 + b";", "over 256 characters"),
        (b"nfe;7001;PED", "3 cells under 4 headings"),
        (b"nfe;7001;A;1;2026-12-01", "5 cells under 4 headings"),
        (b'nfe;7001;"A1;\nnfe;7001;A2;', "stray quote"),
        (b"nfe;7001;A1;12/15/2026 10:00", "unreadable time"),
        (b"nfe;7001;A1;46371,6", "unreadable time"),
        (b"nfe;7001;A1;21/12/2026", "still to come"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(line, cause):
    *good, bad = read(LIST.encode() + b"\n" + line)
    assert good == ENTRIES
    assert bad.startswith("line 5 ")
    assert cause in bad


@pytest.mark.parametrize("line", ["Pedido", "# dia 15", "PED-1,PED-2", "PED-1;nfe", "PED-1\t7001"])
def test_a_plain_list_takes_no_title_or_row_for_an_id(line):
    assert read(line, OPTIONS)[0].startswith("line 1 does not look like one id")


def test_a_date_that_can_be_read_two_ways_is_not_guessed():
    with pytest.raises(BadRequestError, match=r"`03/12/2026`.*--day-first"):
        read("id,submitted_at\nA1,03/12/2026", OPTIONS)
    for content, is_day_first in (("id,submitted_at\nA1,03/12/2026", True), ("id;submitted_at\nA1;03/12/2026", False)):
        assert read(content, OPTIONS, is_day_first=is_day_first)[0]["submitted_at"] == "2026-12-03T03:00:00Z"


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (LIST.encode("utf-16"), {}, "in UTF-8"),
        (b"PK\x03\x04", {"name": "list.xlsx"}, "spreadsheet"),
        ("id;nfeId\n1;2", {}, "two headings for the id"),
        (LIST, {"columns": {"id": "Pedido"}}, "no heading `Pedido`"),
        (LIST, {"columns": {"submitted_at": "Envio"}}, "no heading `Envio`"),
    ],
)
def test_a_file_that_is_no_list_is_refused_whole(content, options, cause):
    with pytest.raises(BadRequestError, match=cause):
        read(content, **options)
