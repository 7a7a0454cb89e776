"""Archived files and the accountant's package, from two workers and a directory."""

import asyncio
import hashlib
import io
import tracemalloc
from contextlib import closing
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from zipfile import BadZipFile, ZipFile

import aiohttp
import pytest
from typer.testing import CliRunner

import fiscalstream
from fiscalstream import xmlfiles
from fiscalstream.archive import reports
from fiscalstream.archive.storage import Archive, StoredFile
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.simulator import event_xml, make_key, note_pdf, note_xml, void_xml
from fiscalstream_cli.commands import read
from streams.web.console.addresses import url
from streams.web.export.zip_stream import ZipStream
from tests.api.fake_documents import fake_document, subject_of
from tests.api.test_export import sheets
from tests.console.sample_data import reader_of
from tests.support.in_process import InProcessStack
from tests.support.stack import AUTH
from tests.support.workbooks import sheet

CNPJ, SUPPLIER, OTHER = "11222333000181", "99888777000100", "10000000000145"
ISSUED = "2026-12-10T01:30:00Z"  # the day before, in Brasília
SOLD, CANCELED, RETURNED, EXPIRED, OFFLINE, TEST = (fake_document("nfce", CNPJ, n, ISSUED) for n in (1, 2, 3, 4, 5, 6))
OFFLINE.renumber(offline=True, same_number=True)
REISSUED = fake_document("nfe", CNPJ, 1, ISSUED)
REPLACED_KEY = REISSUED.key
IMPORTED, FOREIGN = make_key("nfce", 10), make_key("nfe", 7, tax_id=SUPPLIER)
OTHER_KINDS = {name: make_key(kind, 1) for kind, name in (("cte", "CTe"), ("dce", "DCe"), ("nfse", "NFSe"))}
XML = {
    SOLD.key: note_xml(SOLD.key, total="1000.10"),
    CANCELED.key: note_xml(CANCELED.key, total="50.00"),
    RETURNED.key: note_xml(RETURNED.key, total="7.00", entry=True),
    OFFLINE.key: note_xml(OFFLINE.key, total="0.20", code=None),
    TEST.key: note_xml(TEST.key, test=True),
    REPLACED_KEY: note_xml(REPLACED_KEY, total="3.00"),
    IMPORTED: note_xml(IMPORTED, total="2.00"),
    FOREIGN: note_xml(FOREIGN),
} | {key: note_xml(key) for key in OTHER_KINDS.values()}
NFCE = f"{CNPJ}/2026-12/NFC-e/serie-1/"


def link_of(one, key, kind="xml", app="shop"):
    return reports.Link(app, subject_of(one).replace("shop", app, 1), key, kind, "", None, "-")


async def archived(stack, one, key, content, kind="xml", app="shop"):
    stored = await stack.archive.put(kind, key, content)
    note = xmlfiles.find_note(content, key) if kind == "xml" else None
    link = link_of(one, key, kind, app)
    await stack.publish(reports.file_held(link, stored.sha256, len(content), note, is_test_app=False))
    return Path(stack.root, "archive", stored.name)


async def imported(stack, *contents):
    batch = reports.Batch("shop", "december")
    for content in contents:
        (found,) = xmlfiles.read(content)
        kind, build = {"Note": ("xml", batch.note), "Event": ("event", batch.event)}.get(
            type(found).__name__, ("void", batch.voided)
        )
        stored = await stack.archive.put(kind, found.issuer_tax_id if kind == "void" else found.access_key, content)
        await stack.publish(build(found, stored.sha256, len(content)))


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    stack = InProcessStack(tmp_path_factory.mktemp("package"), small_pages=True)
    stack.variables["ARCHIVE_URL"] = (stack.root / "archive").as_uri()
    async with stack:
        stack.archive = Archive.of(stack.settings)
        await stack.play([one.result("authorized") for one in (SOLD, CANCELED, RETURNED, EXPIRED, TEST, REISSUED)])
        REISSUED.renumber()
        await stack.play([OFFLINE.result("contingency_issued"), REISSUED.result("authorized", 60)])
        for one in (SOLD, CANCELED, RETURNED, OFFLINE, TEST):
            await archived(stack, one, one.key, XML[one.key])
        await archived(stack, REISSUED, REPLACED_KEY, XML[REPLACED_KEY])
        await archived(stack, SOLD, SOLD.key, note_pdf(SOLD.key), "pdf")
        await stack.publish(reports.file_refused(link_of(EXPIRED, EXPIRED.key), "forbidden", is_final=True))
        notes = [XML[key] for key in (IMPORTED, FOREIGN, *OTHER_KINDS.values())]
        await imported(
            stack, *notes, event_xml(CANCELED.key), event_xml(SOLD.key, "110110", sequence=2), void_xml(7, 8)
        )
        yield stack


async def get(cluster, path, headers=AUTH):
    async with cluster.http.get(cluster.worker.url + path, headers=headers) as answer:
        return SimpleNamespace(status=answer.status, headers=answer.headers, body=await answer.read())


async def package_of(cluster, query=f"2026-12.zip?issuer_tax_id={CNPJ}"):
    answer = await get(cluster, f"/v1/months/{query}")
    assert (answer.status, answer.headers["Content-Type"]) == (200, "application/zip")
    with ZipFile(io.BytesIO(answer.body)) as package:
        assert len(set(package.namelist())) == len(package.namelist())
        return {name: package.read(name) for name in package.namelist()}


@pytest.fixture(scope="module")
async def package(cluster):
    return await package_of(cluster)


def rows(package, name):
    return sheet(io.BytesIO(package["resumo.xlsx"]), name)


async def test_a_file_is_served_as_it_came_by_subject_and_by_any_key(cluster):
    names = {subject_of(SOLD): SOLD.key, f"NFe {SOLD.key}": SOLD.key, f"shop/nfce/{CANCELED.key}": CANCELED.key}
    async with fiscalstream.Client(cluster.settings) as client:
        for name, key in (names | {key: key for key in XML}).items():
            assert await client.xml(name) == XML[key], name
        assert await client.pdf(subject_of(SOLD)) == await client.pdf(SOLD.key) == note_pdf(SOLD.key)
        for name in (EXPIRED.key, subject_of(REISSUED), make_key("nfe", 999), "shop/nfe/1/none", "nonsense"):
            assert await client.xml(name) is None
        assert await client.pdf(CANCELED.key) is None
    answer = await get(cluster, f"/v1/xml/{SOLD.key}")
    assert answer.headers["Content-Disposition"] == f'attachment; filename="{SOLD.key}-procNFe.xml"'
    assert (await get(cluster, f"/v1/xml/{SOLD.key}?app=lab")).status == 404
    assert (await get(cluster, f"/v1/xml/{SOLD.key}", headers={})).status == 401


async def test_the_client_tells_an_import_what_is_known(cluster):
    unknown = [make_key("nfse", n) for n in range(1000, 1200)]
    async with fiscalstream.Client(cluster.settings) as client:
        known = await client.known_keys([SOLD.key, *unknown, IMPORTED], app="shop")
        assert {one.access_key: one.has_id for one in known} == {SOLD.key: True, IMPORTED: False}
        assert {CNPJ, SUPPLIER} & set(await client.own_issuers(app="shop")) == {CNPJ}
        assert [one.batch for one in await client.imports()] == ["december"]


def test_the_package_has_the_companys_files_under_the_usual_names_and_their_sums(package):
    *files, _ = package.items()
    assert package["SHA256SUMS"].decode() == "".join(f"{hashlib.sha256(b).hexdigest()}  {name}\n" for name, b in files)
    expected = {f"{NFCE}{key}-procNFe.xml": XML[key] for key in (SOLD.key, CANCELED.key, RETURNED.key, IMPORTED)} | {
        f"{NFCE}{OFFLINE.key}-nfe.xml": XML[OFFLINE.key],
        f"{NFCE}eventos/{CANCELED.key}_110111_01-procEventoNFe.xml": event_xml(CANCELED.key),
        f"{NFCE}eventos/{SOLD.key}_110110_02-procEventoNFe.xml": event_xml(SOLD.key, "110110", sequence=2),
        f"{NFCE}inutilizacoes/SP_{CNPJ}_65_1_7_8-procInutNFe.xml": void_xml(7, 8),
        f"{CNPJ}/2026-12/NF-e/serie-1/{REPLACED_KEY}-procNFe.xml": XML[REPLACED_KEY],
    }
    for name, key in OTHER_KINDS.items():
        expected[f"{CNPJ}/2026-12/{name[:-1]}-e/serie-1/{key}-proc{name}.xml"] = XML[key]
    assert dict(files[:-1]) == expected


def test_totals_leave_canceled_notes_out_and_keep_entries_apart(package):
    totals = {row["Operação"]: row for row in rows(package, "Totais") if row["Modelo"] == "NFC-e"}
    columns = "Válidas", "Das quais em contingência", "Canceladas ou substituídas", "Valor total"
    assert {name: tuple(map(row.get, columns)) for name, row in totals.items()} == {
        "Saída": (3, 1, 1, 1002.30),
        "Entrada": (1, 0, 0, 7),
        "Sem XML": (1, 0, 0, None),
    }
    assert (totals["Entrada"]["ICMS"], totals["Entrada"]["CNPJ/CPF do emitente"]) == (1.26, "11.222.333/0001-81")


def test_documents_have_real_dates_in_brasilia_time_numbers_and_keys_as_text(package):
    documents = {row["Chave de acesso"]: row for row in rows(package, "Documentos")}
    assert documents.keys() == XML.keys() - {TEST.key, FOREIGN} | {EXPIRED.key, REISSUED.key}
    sold = documents[SOLD.key]
    assert (sold["Emissão"], sold["Valor total"], sold["Número"]) == (
        datetime.fromisoformat("2026-12-09 22:30"),
        1000.1,
        1,
    )
    assert documents[CANCELED.key]["Situação"] == "Cancelado"
    summary = ZipFile(io.BytesIO(package["resumo.xlsx"]))
    assert not any(b"token=" in summary.read(name) for name in summary.namelist())


def test_the_summary_lists_gaps_voids_open_items_and_missing_files(package):
    numbers = [
        (row["Do número"], row["Ao número"], row["Situação"]) for row in rows(package, "Quebras e inutilizações")
    ]
    gap = "Sem documento nem inutilização"
    assert numbers == [(6, 6, gap), (9, 9, gap), (7, 8, "Inutilizado")]
    open_items = {row["Chave de acesso"]: row["Pendência"] for row in rows(package, "Pendências")}
    open_items.pop(OFFLINE.key, None)  # by the clock
    assert open_items == {EXPIRED.key: "XML ausente", REISSUED.key: "Com alerta"}
    missing = {(row["Chave de acesso"], row["Arquivo"]): row["Motivo"] for row in rows(package, "Arquivos ausentes")}
    assert missing.keys() == {(EXPIRED.key, "XML"), (REISSUED.key, "XML"), (OFFLINE.key, "XML com protocolo")}
    assert "403" in missing[EXPIRED.key, "XML"]


def test_libreoffice_opens_the_summary(package, libreoffice, tmp_path):
    (file := tmp_path / "resumo.xlsx").write_bytes(package["resumo.xlsx"])
    (_, documents, *others), formulas = sheets(*libreoffice(file))
    assert (len(others), formulas) == (3, [])
    assert {"09/12/2026 22:30:00", "1,000.10"} < set(next(row for row in documents if SOLD.key in row))


async def test_an_empty_month_is_a_summary_and_a_bad_one_is_refused(cluster):
    assert list(await package_of(cluster, "2020-01.zip")) == ["resumo.xlsx", "SHA256SUMS"]
    for query in ("2026-13.zip", "2026-12.zip?pdf=perhaps"):
        assert (await get(cluster, f"/v1/months/{query}")).status == 400


async def test_a_lost_or_damaged_file_is_never_served_and_is_listed_as_missing(cluster):
    lost, damaged = (fake_document("nfce", OTHER, n, "2026-10-10T12:00:00Z") for n in (1, 2))
    await cluster.play([lost.result("authorized"), damaged.result("authorized"), damaged.result("canceled", 60)])
    (await archived(cluster, lost, lost.key, note_xml(lost.key))).unlink()
    (await archived(cluster, damaged, damaged.key, note_xml(damaged.key))).write_bytes(b"<other/>")
    async with fiscalstream.Client(cluster.settings) as client:
        for one, fault in ((lost, "is not in the archive"), (damaged, "is damaged")):
            with pytest.raises(NeedsOperatorError, match=fault):
                await client.xml(one.key)
    package = await package_of(cluster, "2026-10.zip")
    assert list(package) == ["resumo.xlsx", "SHA256SUMS"]
    assert sorted(
        (row["Número"], row["Arquivo"], row["Motivo"][:10]) for row in rows(package, "Arquivos ausentes")
    ) == [
        (1, "XML", "Não encont"),
        (2, "XML", "Danificado"),
        (2, "XML do cancelamento", "A TF Fisca"),
    ]


async def test_two_apps_get_a_folder_each_and_no_series_leads_out_of_its_own(cluster):
    one = fake_document("nfce", OTHER, 50, "2026-09-10T12:00:00Z")
    for app in ("shop", "lab"):
        await cluster.play([one.result("authorized", Serie="../a\nb")], app=app)
        await archived(cluster, one, one.key, note_xml(one.key), app=app)
    path = f"{OTHER}/2026-09/NFC-e/serie-___a_b/{one.key}-procNFe.xml"
    assert list(await package_of(cluster, "2026-09.zip"))[:-2] == [f"lab/{path}", f"shop/{path}"]


async def test_a_package_that_breaks_off_neither_ends_nor_opens_nor_is_saved(cluster, command, monkeypatch, tmp_path):
    get_all = Archive.get_all

    async def failing(self, files):
        if StoredFile.of("void", CNPJ, void_xml(7, 8)) in files:
            raise NeedsOperatorError("the bucket is away")
        return await get_all(self, files)

    monkeypatch.setattr(Archive, "get_all", failing)
    received = io.BytesIO()
    async with cluster.http.get(f"{cluster.worker.url}/v1/months/2026-12.zip", headers=AUTH) as answer:
        with pytest.raises(aiohttp.ClientPayloadError):  # noqa: PT012
            async for chunk in answer.content.iter_any():
                received.write(chunk)
    assert received.getvalue().startswith(b"PK")
    with pytest.raises(BadZipFile):
        ZipFile(received)
    with pytest.raises(TryAgainError, match="nothing was saved"):
        await command("month", "2026-12", "-o", tmp_path / "a.zip")
    assert list(tmp_path.iterdir()) == []


async def test_a_zip_keeps_nothing_in_memory_for_each_entry(tmp_path):
    with closing(ZipStream(tmp_path)) as stream, (tmp_path / "a.zip").open("w+b") as file:
        tracemalloc.start()
        try:
            for batch in range(20):
                async for chunk in stream.add((f"{batch}/{n}", b"x", "-") for n in range(100)):
                    file.write(chunk)
            kept = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        async for chunk in stream.finish("last", io.BytesIO(b"y")):
            file.write(chunk)
        assert (len(ZipFile(file).namelist()), ZipFile(file).testzip()) == (2002, None)
    assert kept < 2000 * 100


async def test_the_month_command_saves_the_package_with_pdfs_on_request(cluster, command, tmp_path):
    await command("month", "2026-12", "-o", tmp_path / "a.zip", "--pdf")
    with ZipFile(tmp_path / "a.zip") as package:
        assert package.read(f"{NFCE}pdf/{SOLD.key}.pdf") == note_pdf(SOLD.key)
        missing = sheet(io.BytesIO(package.read("resumo.xlsx")), "Arquivos ausentes")
    assert {SOLD.key, CANCELED.key} & {row["Chave de acesso"] for row in missing} == {CANCELED.key}
    with pytest.raises(BadRequestError, match="--pdf"):
        await command("month", "2026-12", "-o", tmp_path / "a.csv", "--pdf")
    assert "7-8" in await command("month", "2026-12")


async def test_the_download_command_saves_one_file_or_says_why_not(cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(read, "configured", lambda: cluster.settings)
    monkeypatch.chdir(tmp_path)

    async def download(*arguments):
        done = await asyncio.to_thread(CliRunner().invoke, read.app, ["download", *arguments], catch_exceptions=False)
        assert done.exit_code == 0, done.output

    await download(SOLD.id)
    await download(REPLACED_KEY, "-o", "old.xml")
    await download(subject_of(SOLD), "--pdf")
    for name, fault in ((EXPIRED.id, r"no XML of it \(forbidden\)"), ("1", "several"), ("PED-0", "no document")):
        with pytest.raises(BadRequestError, match=fault):
            await download(name)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {
        f"{SOLD.key}-procNFe.xml": XML[SOLD.key],
        "old.xml": XML[REPLACED_KEY],
        f"{SOLD.key}.pdf": note_pdf(SOLD.key),
    }


async def test_the_console_offers_archived_files_and_says_that_the_vendors_links_expire(cluster):
    page = await reader_of(cluster)

    def button(key):
        return url("file", form="xml", key=key, app="shop")

    sold, expired, test = [await page(url("document", subject=subject_of(one))) for one in (SOLD, EXPIRED, TEST)]
    assert button(SOLD.key).replace("&", "&amp;") in sold
    assert ("R$1,000.10" in sold, "links expire" in sold, 'href="https://files' in sold) == (True, False, False)
    assert ("links expire" in expired, "(403)" in expired, "/console/file" in expired) == (True, True, False)
    assert "Test note" in test
    replaced = await page(url("document", subject=subject_of(REISSUED), key=REPLACED_KEY))
    assert button(REPLACED_KEY).replace("&", "&amp;") in replaced.partition('id="clearance"')[0]
    assert replaced.count(f"Another key: …{REPLACED_KEY[-8:]}") == 2  # its authorization and its file
    assert await page(button(SOLD.key)) == XML[SOLD.key].decode()
    assert "File not found" in await page(button(EXPIRED.key), 404)
    assert "(403)" in await page(url("attention", why="xml_missing"))
    month = await page(url("month", month="2026-12"))
    assert ("2 numbers voided" in month, url("month.zip") in month) == (True, True)
    await page(url("month.zip", month="2026-12", pdf="perhaps"), 400)
    assert "NFC-e known by its key" in await page(url("document", subject=f"shop/nfce/{IMPORTED}"))
    assert "Sign in" in (await get(cluster, button(SOLD.key), headers={})).body.decode()
