"""One invented document, and its events in the shapes that TF Fiscal documents."""

from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from random import Random
from typing import Any

import orjson

from fiscalstream.simulator.files import make_key
from fiscalstream.simulator.note_contents import contents
from fiscalstream.simulator.webhook import Webhook
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS
from fiscalstream.times import month_in_sao_paulo, write_time

_ID_PREFIXES = {"nfe": "PED", "nfce": "PDV01", "cte": "FRETE", "dce": "ENVIO", "nfse": "OS"}
_FILES = "https://files.example/openapi/files"


@dataclass
class FakeDocument:
    """`renumber` moves it on to a new number and key, as sending the same id again does."""

    kind: str
    company_id: str
    tax_id: str
    serial: int
    issued: datetime
    numbers: Iterator[int]  # of its series
    event_ids: Iterator[int]
    chance: Random
    number: int = field(init=False)
    key: str = field(init=False)
    protocol: str = field(init=False)
    substitute: str | None = None  # the access key of the NFS-e that replaces it
    files: str | None = None  # the URL of a FileServer. Without one, links lead nowhere

    def __post_init__(self) -> None:
        self.renumber()

    @property
    def id(self) -> str:
        return f"{_ID_PREFIXES[self.kind]}-{self.serial:06}"

    def renumber(self, *, offline: bool = False, same_number: bool = False) -> None:
        self.number = self.number if same_number else next(self.numbers)
        self.protocol = self._protocol()
        month, code = month_in_sao_paulo(self.issued), self.chance.randrange(10**8)
        self.key = make_key(self.kind, self.number, tax_id=self.tax_id, month=month, offline=offline, code=code)

    def at(self, seconds: int) -> str:
        return write_time(self.issued + timedelta(seconds=seconds))

    def result(self, happened: str, after: int = 2, reason: str | None = None, **more: str | None) -> Webhook:
        """`happened` is the end of the event type, and `more` are fields named without their prefix."""
        kind = KINDS[self.kind]
        event = EVENT_TYPES[f"{'invoice' if self.kind == 'nfe' else self.kind}.{happened}"]
        is_rejection, is_valid = happened == "rejected", happened not in ("rejected", "contingency_issued")
        overwrites = happened == "canceled" and kind.cancellation_overwrites
        has_time = is_valid and happened != "cancel_rejected"
        fields: dict[str, str | None] = {
            "Id": self.id,
            "Status": event.vendor_status,
            "MotivoStatus": reason,
            kind.pdf_field: None if is_rejection else self._link("pdf", is_valid),
            "LinkXml": None if is_rejection else self._link("xml", is_valid),
            "Numero": str(self.number),
            "Serie": "1",
            "ChaveAcesso": self.key,
            "DataEmissao": self.at(0),
            "DataAutorizacao": self.at(after if overwrites else 2) if has_time else None,
            "NumeroProtocolo": self._protocol() if overwrites else self.protocol if is_valid else None,
        }
        if self.kind == "nfce":
            fields["QrCode"] = None if is_rejection else f"https://qr.example/qrcode?p={self.key}|3|2"
        elif self.kind == "nfse":
            fields |= {"IdentificacaoDps": f"DPS35503082{self.tax_id}00001{self.number:015}"}
            fields |= {"AtualizadoEm": self.at(after)}
            fields |= dict.fromkeys(("Numero", "Serie", "ChaveAcesso") if is_rejection else ())
        elif self.kind != "nfe":
            fields["DigestValue"] = self._digest() if is_valid and not overwrites else None
        empty = "" if self.kind == "nfe" else None
        body = {kind.prefix + name: value or empty for name, value in (fields | more).items()}
        return self.raw(event.name, orjson.dumps({"tipo": kind.tipo, "empresaId": self.company_id} | body))

    def envelope(self, event_type: str, after: int, **data: Any) -> Webhook:
        event_id = str(next(self.event_ids))
        head = {"version": "1.0", "event_id": event_id, "event_type": event_type, "occurred_at": self.at(after)}
        return Webhook(event_type, event_id, orjson.dumps(head | {"data": data}))

    def raw(self, event_type: str, body: bytes) -> Webhook:
        return Webhook(event_type, str(next(self.event_ids)), body)

    def cancellation(self, after: int) -> Webhook:
        """An NF-e's cancellation, which names the document by access key alone."""
        data = {"invoice_id": str(8800 + self.serial), "chave": self.key, "protocolo": self._protocol()}
        return self.envelope("invoice.canceled", after, **data)

    def verdict(self, outcome: str, after: int) -> Webhook:
        sefaz: dict[str, Any] = dict.fromkeys(("status", "cStat", "xMotivo", "protocolo", "dataAutorizacao"))
        if outcome != "VALIDATION_ERROR":
            said = (
                ("Autorizada", "100", "Autorizado") if outcome == "VALIDATED" else ("Denegada", "302", "Uso Denegado")
            )
            protocol = {"numero": self.protocol, "digestValue": self._digest()}
            sefaz = dict(zip(sefaz, (*said, protocol, self.at(2)), strict=True))
        reasons = {"REJECTED": "use denied by SEFAZ", "VALIDATION_ERROR": "SEFAZ did not answer"}
        why = {"reason": reasons[outcome]} if outcome in reasons else {}
        data = {"chaveAcesso": self.key, "validationStatus": outcome, **sefaz, "eventos": []}
        return self.envelope("invoice.verify.completed", after, **data, verifiedAt=self.at(after), **why)

    def email(self, *, failure: str | None = None) -> Webhook:
        return self.envelope(
            "email.failed" if failure else "email.sent",
            30,
            email_id=str(2103160000000000000 + self.serial),
            id=f"mail-{self.id}",
            tipo_documento=KINDS[self.kind].tipo.replace("-", ""),
            documento_id=self.id,
            chave=self.key,
            destinatarios=["compras@cliente.example"],
            status="Falha" if failure else "Enviado",
            motivo_falha=failure,
        )

    def _protocol(self) -> str:
        return f"135{self.chance.randrange(10**12):012}"

    def _digest(self) -> str:
        if self.files:
            return contents(self.key, self.issued).digest()
        return b64encode(self.key[-20:].encode()).decode()

    def _link(self, what: str, is_authorized: bool) -> str:
        """The XML of a note that is still offline has no protocol."""
        token = urlsafe_b64encode(self.chance.randbytes(48)).decode()
        if self.files:
            state = f"protocol={self.protocol}" if is_authorized else "offline=1"
            return f"{self.files}/{what}/{self.key}?token={token}&issued={int(self.issued.timestamp())}&{state}"
        folder, name = (what, self.serial) if what == "xml" else (KINDS[self.kind].pdf_field[4:].lower(), self.key)
        return f"{_FILES}/{folder}/{name}?token={token}"
