"""The package's `resumo.xlsx`: in Portuguese, with times in Brasília time, amounts as numbers and keys as text."""

from collections import defaultdict
from datetime import datetime
from functools import lru_cache

from fiscalstream import subjects, tax_ids
from fiscalstream.lifecycle.fields import BLANK, State
from fiscalstream.lifecycle.totals import VALID, Totals
from fiscalstream.tffiscal.access_key import without_leading_zeros
from fiscalstream.times import SAO_PAULO
from streams.web.console.formats import kind_name
from streams.web.console.language import LANGUAGES
from streams.web.export.workbook import AMOUNT, INTEGER, TIME, Cell, Column, Workbook

_texts = LANGUAGES["pt"]
_TAXES = ("icms", "icms_st", "ipi", "pis", "cofins", "iss", "ibs", "cbs")
_DIRECTIONS = {"exit": "Saída", "entry": "Entrada", None: "Sem XML"}

_SERIES = [Column("Aplicação", 13), Column("CNPJ/CPF do emitente", 24), Column("Modelo", 11), Column("Série", 9)]
_NOTE = [*_SERIES, Column("Número", 12, INTEGER), Column("Chave de acesso", 53), Column("ID", 20)]
_AMOUNTS = [Column(name, 16, AMOUNT) for name in ("Valor total", *(_texts.of("tax", tax) for tax in _TAXES))]
_COUNTS = ["Válidas", "Das quais em contingência", "Canceladas ou substituídas", "Sem validade"]
_TOTALS = [
    *_SERIES,
    Column("Emitente", 36),
    Column("Operação", 13),
    *(Column(name, len(name) + 5, INTEGER) for name in _COUNTS),
    *_AMOUNTS,
]
_DOCUMENTS = [
    *_NOTE,
    Column("Situação", 18),
    Column("Operação", 13),
    Column("Emissão", 20, TIME),
    *_AMOUNTS,
    Column("Autorização", 20, TIME),
    Column("Protocolo de autorização", 27),
    Column("Cancelamento", 20, TIME),
    Column("Protocolo de cancelamento", 28),
    Column("Alertas", 30),
]
_NUMBERS = [
    *_SERIES,
    Column("UF", 6),
    *(Column(name, 16, INTEGER) for name in ("Do número", "Ao número", "Quantidade")),
    Column("Situação", 44),
    Column("Inutilização", 20, TIME),
    Column("Protocolo", 20),
]
_OPEN = [
    *_NOTE,
    Column("Pendência", 28),
    Column("Desde", 20, TIME),
    Column("Detalhe", 50),
    Column("O que fazer", 90),
    Column("Prazo", 20, TIME),
]
_MISSING = [*_NOTE, Column("Arquivo", 30), Column("Motivo", 80)]
_UNUSED = {"gaps": "Sem documento nem inutilização", "doubtful": "Em dúvida: consulte a SEFAZ e não inutilize"}


class Summary:
    """Fills the workbook's sheets. Its methods take the dicts that the queries give."""

    def __init__(self, workbook: Workbook) -> None:
        self._totals = workbook.sheet("Totais", _TOTALS)
        self._documents = workbook.sheet("Documentos", _DOCUMENTS)
        self._numbers = workbook.sheet("Quebras e inutilizações", _NUMBERS)
        self._open = workbook.sheet("Pendências", _OPEN)
        self._missing = workbook.sheet("Arquivos ausentes", _MISSING)
        self._sums: defaultdict[tuple[Cell, ...], Totals] = defaultdict(Totals)  # by series and direction
        self._issuer_names: dict[Cell, str] = {}

    def add_document(self, document: State) -> None:
        status, direction, note = document["status"], _DIRECTIONS[document["direction"]], _note(document)
        amounts = {"total": document["total"], **(document["taxes"] or {})}
        self._documents.append(
            (
                *note,
                _texts.of("status", status),
                direction,
                _time(document["issued_at"]),
                *(float(amount) if (amount := amounts.get(name)) else None for name in ("total", *_TAXES)),
                _time(document["authorized_at"]),
                document["authorization_protocol"],
                _time(document["canceled_at"]),
                document["cancellation_protocol"],
                _flags(document),
            )
        )
        self._sums[(*note[: len(_SERIES)], direction)].add(status, amounts)
        if document["issuer_name"]:
            self._issuer_names[note[1]] = document["issuer_name"]

    def add_gaps(self, book: State) -> None:
        unused = [(first, last, what) for name, what in _UNUSED.items() for first, last in book[name]]
        for first, last, what in sorted(unused):
            self._numbers.append((*_series(book), book["state"], first, last, last - first + 1, what, None, None))

    def add_void(self, void: State) -> None:
        numbers = void["first"], void["last"], void["last"] - void["first"] + 1
        self._numbers.append(
            (*_series(void), void["state"], *numbers, "Inutilizado", _time(void["at"]), void["protocol"])
        )

    def add_open_item(self, item: State) -> None:
        names: State = dict(zip(("app", "kind", "company_id", "id"), subjects.split(item["subject"]), strict=False))
        document, why = item["document"] or BLANK | names, item["why"]
        reason = document["reason"] or document["cancel_refusal"] or {}
        missing = document["xml_missing"] and _texts.of("no_xml", document["xml_missing"]["why"])
        detail = " - ".join(filter(None, (_flags(document), reason.get("code"), reason.get("message"), missing)))
        advice = [] if why == "flagged" else [_texts.of("why", why, "todo")]
        flags = [flag for flag in document["flags"] or () if flag != "rejected_after_contingency"]  # that is its `why`
        todo = " ".join([*advice, *(_texts.of("flag", flag, "todo") for flag in flags)])
        self._open.append(
            (*_note(document), _texts.of("why", why), _time(item["since"]), detail, todo, _time(item["due"]))
        )

    def add_missing(self, of: State, what: str, why: str) -> None:
        """`of` is a document or a voided range."""
        self._missing.append((*_note(of), what, why))

    def add_lacks(self, document: State, *, with_pdf: bool) -> None:
        """Lists the files that the document should have, and that the archive never got."""
        files, status = document["files"] or (), document["status"]
        xml = next((file for file in files if file["kind"] == "xml"), None)
        if xml is None:
            why = document["xml_missing"] and _texts.of("no_xml", document["xml_missing"]["why"])
            self.add_missing(document, "XML", why or "Não foi baixado nem importado")
        elif not xml["proves"]:
            self.add_missing(document, "XML com protocolo", "O XML incluído não traz o protocolo de autorização")
        elif xml["signature"] == "broken":
            self.add_missing(document, "XML original", "A assinatura do XML incluído não confere")
        if status in ("canceled", "substituted") and not any(
            file["kind"] == "event" and file["proves"] != "corrected" for file in files
        ):
            self.add_missing(document, "XML do cancelamento", "A TF Fiscal não envia este arquivo: importe-o")
        if with_pdf and not any(file["kind"] == "pdf" for file in files):
            self.add_missing(document, "PDF", "Não foi baixado")

    def add_totals(self) -> None:
        """Call it once, after the last document."""
        series_order = {group[:-1]: n for n, group in enumerate(self._sums)}
        directions = list(_DIRECTIONS.values())
        for group in sorted(self._sums, key=lambda one: (series_order[one[:-1]], directions.index(str(one[-1])))):
            statuses, sums = self._sums[group].statuses, self._sums[group].sums
            valid, canceled = sum(statuses[one] for one in VALID), statuses["canceled"] + statuses["substituted"]
            counts = valid, statuses["contingency_pending"], canceled, statuses.total() - valid - canceled
            amounts = (float(sums[name]) if name in sums else None for name in ("total", *_TAXES))
            self._totals.append((*group[:-1], self._issuer_names.get(group[1]), group[-1], *counts, *amounts))


_formatted = lru_cache(maxsize=1024)(tax_ids.formatted)


def _series(of: State) -> tuple[Cell, ...]:
    series = of["series"] and without_leading_zeros(of["series"])
    issuer = _formatted(of["issuer_tax_id"], series) if of["issuer_tax_id"] else f"Empresa {of['company_id']}"
    return of["app"], issuer, kind_name(of["kind"]), series


def _note(of: State) -> tuple[Cell, ...]:
    """A spreadsheet keeps 15 digits of a number, so a longer one stays text."""
    number = of.get("number")
    is_number = number and number.isascii() and number.isdigit() and len(number) <= 15
    return *_series(of), int(of["number"]) if is_number else number, of.get("access_key"), of.get("id")


def _flags(document: State) -> str:
    return "; ".join(_texts.of("flag", flag) for flag in document["flags"] or ())


def _time(written: str | None) -> Cell:
    """A spreadsheet has no date before 1900, so such a one stays text."""
    if written is None:
        return None
    moment = datetime.fromisoformat(written).astimezone(SAO_PAULO)
    return moment.replace(tzinfo=None) if moment.year >= 1900 else written
