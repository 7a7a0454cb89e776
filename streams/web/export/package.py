"""The accountant's package: a month's files in a ZIP, with a summary that also names the files that it lacks."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import closing
from typing import NamedTuple

import orjson

from fiscalstream.archive.storage import StoredFile
from fiscalstream.file_names import file_name, void_name
from fiscalstream.filters import AttentionFilters, BookFilters, IssuerFilters
from fiscalstream.lifecycle.fields import State
from fiscalstream.logs import RateLimitedLog
from fiscalstream.tffiscal.access_key import without_leading_zeros
from streams.queries import books
from streams.queries.queries import Queries
from streams.web.api.context import Worker
from streams.web.console.formats import kind_name
from streams.web.export.summary import Summary
from streams.web.export.workbook import Workbook
from streams.web.export.zip_stream import ZipStream

CONTENT_TYPE = "application/zip"
_PAGE = 1000
_SUBFOLDERS = {"xml": "", "event": "eventos/", "pdf": "pdf/", "void": "inutilizacoes/"}
_CALLED = {"xml": "XML", "event": "XML de evento", "pdf": "PDF", "void": "XML de inutilização"}
_log = RateLimitedLog()


class PackageFilters(IssuerFilters):
    pdf: bool = False
    """Whether to add each document's PDF."""


class _Entry(NamedTuple):
    path: str
    stored: StoredFile
    of: State  # its document or voided range


async def encode(worker: Worker, queries: Queries, month: str, wanted: PackageFilters) -> AsyncGenerator[bytes, None]:
    """A file that is missing or damaged is listed in the summary. An archive that cannot be read raises."""
    directory = worker.local.directory
    with closing(Workbook(directory)) as workbook, closing(ZipStream(directory)) as package:
        summary = Summary(workbook)
        async for entries in _Month(queries, month, wanted, summary).entries():
            files = []
            contents = await worker.archive.get_all([entry.stored for entry in entries]) if entries else []
            for (path, stored, of), content in zip(entries, contents, strict=True):
                if isinstance(content, bytes):
                    files.append((path, content, stored.sha256))
                else:
                    _log.warn("A package lacks a file that is lost or damaged: run `fiscalstream archive verify`")
                    why = "Danificado" if content else "Não encontrado"
                    summary.add_missing(of, _CALLED[stored.kind], f"{why} no armazenamento: {stored.name}")
            async for chunk in package.add(files):
                yield chunk
        async for chunk in package.finish("resumo.xlsx", await workbook.saved()):
            yield chunk


class _Month:
    """Walks through the month's books, and tells the summary of all that it meets."""

    def __init__(self, queries: Queries, month: str, wanted: PackageFilters, summary: Summary) -> None:
        self._queries, self._month, self._wanted, self._summary = queries, month, wanted, summary
        self._narrowed = wanted.model_dump(include={"app", "issuer_tax_id"})
        self._issuers: set[tuple[str, str | None]] = set()  # each with its app
        self._has_app_folders = False

    async def entries(self) -> AsyncIterator[list[_Entry]]:
        """Yields the files a few at a time. The summary is complete once all have been taken."""
        router, summary = self._queries.router, self._summary
        await self._list_gaps()
        self._has_app_folders = len({app for app, _ in self._issuers}) > 1  # two apps may hold the same key
        async for documents in books.rows(router, self._month, self._wanted):
            for document in documents:
                summary.add_document(document)
                summary.add_lacks(document, with_pdf=self._wanted.pdf)
            yield [entry for document in documents for entry in self._files_of(document)]
        async for void in books.voids(router, self._month, self._wanted):
            summary.add_void(void)
            if void["sha256"] is None:
                summary.add_missing(void, _CALLED["void"], f"Números {void['first']} a {void['last']}: importe-o")
                continue
            stored = StoredFile("void", void["issuer_tax_id"], void["sha256"])
            yield [_Entry(self._folder(void) + _SUBFOLDERS["void"] + void_name(void), stored, void)]
        await self._list_open_items()
        summary.add_totals()

    def _files_of(self, document: State) -> Iterator[_Entry]:
        key = document["access_key"]
        for file in document["files"] or ():
            if self._wanted.pdf or file["kind"] != "pdf":
                path = self._folder(document) + _SUBFOLDERS[file["kind"]] + file_name(key, file)
                yield _Entry(path, StoredFile(file["kind"], key, file["sha256"]), document)

    def _folder(self, of: State) -> str:
        """Such as `11222333000181/2026-12/NFC-e/serie-1/`. The vendor's text cannot lead out of it."""
        series = f"serie-{without_leading_zeros(of['series'])}" if of["series"] else "sem-serie"
        names = [of["app"]] if self._has_app_folders else []
        names += [of["issuer_tax_id"], self._month, kind_name(of["kind"]), series]
        return "".join(re.sub(r"[^A-Za-z0-9-]", "_", name)[:64] + "/" for name in names)

    async def _list_gaps(self) -> None:
        cursor = None
        while True:
            wanted = BookFilters.model_construct(**self._narrowed, limit=_PAGE, cursor=cursor)
            items, cursor = await books.summaries(self._queries.router, self._month, wanted)
            for book in map(orjson.loads, items):
                self._issuers.add((book["app"], book["issuer_tax_id"]))
                self._summary.add_gaps(book)
            if cursor is None:
                return

    async def _list_open_items(self) -> None:
        cursor = None
        while True:
            wanted = AttentionFilters.model_construct(**self._narrowed, month=self._month, limit=_PAGE, cursor=cursor)
            items, cursor = await self._queries.attention(wanted)
            for item in map(orjson.loads, items):
                if item["why"] != "email_failed" and (item["document"] is None or self._concerns(item["document"])):
                    self._summary.add_open_item(item)
            if cursor is None:
                return

    def _concerns(self, document: State) -> bool:
        """Whether it is neither a supplier's nor a test."""
        is_own = document["id"] is not None or (document["app"], document["issuer_tax_id"]) in self._issuers
        return is_own and "test_environment" not in document["flags"]
