"""The files, and their way over HTTP, with made-up rows in place of workers."""

import asyncio
import csv
import io
import tracemalloc
from random import Random
from types import SimpleNamespace
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.lifecycle.fields import BLANK
from streams.queries import books
from streams.web.access.caller import API_TOKEN, CALLER
from streams.web.api import routes
from streams.web.api.context import WORKER
from streams.web.api.problems import as_problems
from streams.web.export import as_csv, as_xlsx, download, workbook
from streams.web.export.cells import HEADER, columns_of

KEY = "35261211222333000181650010000000011101234567"
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1+1", "\t=1+1", "a;=1+1;", 'a;"=1+1";', "a\n=1+1;", "a\r=1+1;"]
TEXTS = ["Conceição nº 1 😀", 'a,b;"c"', "<b>&amp;</b>", "007", "1E5", "_x0041_", "two\nlines"]
FORMS = ["csv", "xlsx"]


def row(text):
    return [cell for (cell,) in columns_of([BLANK | {"subject": text, "id": text, "access_key": KEY}])]


async def encoded(form, *batches):
    async def given():
        for batch in batches:
            yield list(zip(*batch, strict=True))

    chunks = as_xlsx.encode(given(), None) if form is as_xlsx else form.encode(given())
    return b"".join([chunk async for chunk in chunks])


def sheets(fods):
    """The rows of each sheet as LibreOffice read them, as texts, and the formulas that it found."""
    table, text = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "text"))

    def texts(line):
        for cell in line.iter(table + "table-cell"):
            said = "\n".join("".join(p.itertext()) for p in cell.iter(text + "p"))
            yield from [said] * int(cell.get(table + "number-columns-repeated", 1))

    root = ElementTree.parse(fods)
    read = [[list(texts(line)) for line in sheet.iter(table + "table-row")] for sheet in root.iter(table + "table")]
    formulas = [cell for cell in root.iter(table + "table-cell") if cell.get(table + "formula")]
    return [[line[: len(HEADER)] for line in sheet if any(line)] for sheet in read], formulas


async def test_csv_starts_with_a_byte_order_mark_and_changes_no_harmless_text():
    rows = [row(text) for text in [*TEXTS, "PED-1", "a=b", "a; b"]]
    file = await encoded(as_csv, rows)
    assert file.startswith(b"\xef\xbb\xbfsubject,app,")
    assert list(csv.reader(io.StringIO(file.decode("utf-8-sig"), newline=""))) == [HEADER, *rows]


async def test_a_csv_is_byte_for_byte_what_the_csv_module_writes():
    for seed in range(50):
        chance, expected = Random(seed), io.StringIO()
        rows = [row("".join(chance.choices("a ç,;\"\r\n\t'", k=chance.randrange(5)))) for _ in range(6)]
        csv.writer(expected).writerows([HEADER, *rows])
        assert (await encoded(as_csv, rows[:2], rows[2:])).decode("utf-8-sig") == expected.getvalue()


@pytest.mark.parametrize("separator", [",", ";", "\t"])
async def test_no_cell_of_a_csv_starts_a_formula_wherever_it_is_split(separator):
    file = (await encoded(as_csv, [row(text) for text in FORMULAS])).decode()
    found = [cell for line in csv.reader(io.StringIO(file, newline=""), delimiter=separator) for cell in line]
    assert [cell for cell in found if cell.lstrip().startswith(tuple("=+-@"))] == []
    assert sum(cell.count("1+1") for cell in found) == 2 * (len(FORMULAS) - 1)


@pytest.mark.parametrize("separator", [",", ";"])
async def test_libreoffice_finds_accents_and_no_formula_in_a_csv(libreoffice, tmp_path, separator):
    rows = [row(text) for text in TEXTS + FORMULAS]
    (ours := tmp_path / "ours.csv").write_bytes(await encoded(as_csv, rows))
    with (naive := tmp_path / "naive.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])

    # The separator, the quote, UTF-8, from line 1, Brazilian Portuguese, and last: do evaluate formulas.
    options = f"CSV:{ord(separator)},34,76,1,,1046,false,false,false,false,false,0,true"
    ((read,), formulas), (_, unguarded) = map(sheets, libreoffice(ours, naive, infilter=options))
    assert unguarded, "without the guard there should be formulas, or this shows nothing"
    assert formulas == []
    assert read[1][0].startswith(TEXTS[0])


async def test_libreoffice_reads_a_workbook_cell_for_cell_over_several_sheets(libreoffice, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "SHEET_ROWS", 5)
    rows = [row(text) for text in TEXTS + FORMULAS[:4]]
    (file := tmp_path / "month.xlsx").write_bytes(await encoded(as_xlsx, rows[:3], rows[3:], [row("a\0\x1b\uffffb")]))
    (empty := tmp_path / "empty.xlsx").write_bytes(await encoded(as_xlsx))

    ((first, second, third), formulas), (nothing, _) = map(sheets, libreoffice(file, empty))
    assert (first, second, third[:2]) == ([HEADER, *rows[:5]], [HEADER, *rows[5:10]], [HEADER, rows[10]])
    assert third[2][HEADER.index("access_key")] == KEY
    assert formulas == []
    assert nothing == [[HEADER]]


async def test_a_workbook_is_well_formed_whatever_its_text_and_no_cell_is_longer_than_excel_takes():
    package = ZipFile(io.BytesIO(await encoded(as_xlsx, [row("a\0\x1b\r\uffff]]>"), row("😀" * 20_000)])))
    parts = {name: ElementTree.fromstring(package.read(name)) for name in package.namelist()}
    _, odd, long = (line.findtext(".//{*}t") for line in parts["xl/worksheets/sheet1.xml"].iterfind(".//{*}row"))
    assert odd == "a_x0000__x001B__x000D__xFFFF_]]>"
    assert long == "😀" * 16_383 + "…"


@pytest.mark.parametrize(("rows", "expected"), [(600, [301, 301]), (601, [301, 301, 2])])
async def test_a_full_sheet_is_followed_by_another_only_if_rows_remain(monkeypatch, rows, expected):
    monkeypatch.setattr(workbook, "SHEET_ROWS", 300)
    package = ZipFile(io.BytesIO(await encoded(as_xlsx, [row("x")] * rows)))
    assert [package.read(name).count(b"<row ") for name in package.namelist() if "sheets/" in name] == expected


async def test_a_temporary_file_that_the_library_cannot_write_is_an_ordinary_error(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    with pytest.raises(NeedsOperatorError, match="disk"):
        await encoded(as_xlsx, [row("x")])


@web.middleware
async def as_api_token(request, handler):
    request[CALLER] = API_TOKEN
    return await handler(request)


@pytest.fixture
async def worker(monkeypatch, tmp_path):
    """The real routes, over `pages` pages of rows that end in `error` if it is set."""
    state = SimpleNamespace(pages=3, error=None, gate=asyncio.Event())
    state.gate.set()

    async def rows(*_):
        for _ in range(state.pages):
            yield [BLANK | {"access_key": KEY, "xml_url": "x" * 1000}] * 500
            await state.gate.wait()
        if state.error:
            raise state.error

    async def feed():
        return {"last_events": [], "lag": 0, "hourly": [], "documents": [], "notices": 0, "dead_letters": 0}

    monkeypatch.setattr(books, "rows", rows)
    app = web.Application(middlewares=[as_problems, as_api_token])
    queries = SimpleNamespace(router=None, feed=feed)
    app[WORKER] = SimpleNamespace(queries_for=lambda _: queries, local=SimpleNamespace(directory=tmp_path))
    app.add_routes(routes.routes)
    async with TestServer(app, host="127.0.0.1") as server:
        state.url = str(server.make_url(""))
        state.get = lambda form, **options: aiohttp.request("GET", f"{state.url}/v1/months/2026-12.{form}", **options)
        yield state
        state.gate.set()


@pytest.mark.parametrize("form", FORMS)
async def test_a_failure_before_the_first_byte_is_a_problem_document(worker, form):
    worker.pages, worker.error = 0, TryAgainError("a worker is away")
    async with worker.get(form) as answer:
        assert (answer.status, (await answer.json())["detail"]) == (503, "a worker is away")
        assert "Content-Disposition" not in answer.headers


@pytest.mark.parametrize("error", [TryAgainError("a worker is away"), ZeroDivisionError()])
@pytest.mark.parametrize("form", FORMS)
async def test_an_export_that_breaks_off_lacks_its_last_chunk(worker, form, error):
    worker.error = error
    async with worker.get(form) as answer:
        assert answer.status == 200
        with pytest.raises(aiohttp.ClientPayloadError):
            await answer.read()


async def test_a_workbook_that_broke_off_does_not_open():
    async def broken():
        yield [row("a")] * 1000
        raise TryAgainError("a worker is away")

    received = io.BytesIO()
    with pytest.raises(TryAgainError):  # noqa: PT012
        async for chunk in as_xlsx.encode(broken(), None):
            received.write(chunk)
    with pytest.raises(BadZipFile):
        ZipFile(received)


@pytest.mark.parametrize("form", FORMS)
async def test_http_1_0_gets_a_whole_file_with_its_length_or_a_problem(worker, tmp_path, form):
    async with worker.get(form, version=aiohttp.HttpVersion10) as answer:
        file = await answer.read()
        assert (answer.status, answer.content_length) == (200, len(file))
    text = ZipFile(io.BytesIO(file)).read("xl/worksheets/sheet1.xml") if form == "xlsx" else file
    assert text.count(KEY.encode()) == 1500

    worker.error = TryAgainError("a worker is away")
    async with worker.get(form, version=aiohttp.HttpVersion10) as answer:
        assert answer.status == 503
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11])
async def test_memory_does_not_grow_with_the_file(worker, version):
    worker.pages, size = 40, 0
    tracemalloc.start()
    try:
        async with worker.get("csv", version=version) as answer:
            async for chunk in answer.content.iter_any():
                size += len(chunk)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 3


async def test_exports_past_the_limit_are_refused_until_one_ends(worker, monkeypatch):
    monkeypatch.setattr(download, "AT_ONCE", 1)
    worker.gate.clear()
    async with worker.get("csv") as running:
        async with worker.get("csv") as refused:
            assert (refused.status, "Retry-After" in refused.headers) == (503, True)
        worker.gate.set()
        await running.read()
    async with worker.get("csv") as admitted:
        assert (await admitted.read()).count(KEY.encode()) == 1500


async def test_the_command_keeps_the_old_file_when_the_export_breaks_off(worker, command, tmp_path):
    (file := tmp_path / "month.csv").write_text("last week's")
    worker.error = TryAgainError("a worker is away")
    with pytest.raises(TryAgainError, match="nothing was saved"):
        await command("month", "2026-12", "-o", file, url=worker.url)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "last week's")
