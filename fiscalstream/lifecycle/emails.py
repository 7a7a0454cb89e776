"""E-mail events. One that failed needs attention until a later one of the same document is sent, or fails too."""

from typing import NamedTuple

from fiscalstream.delivery import Delivery
from fiscalstream.lifecycle.fields import BLANK, State
from fiscalstream.tffiscal import access_key, values
from fiscalstream.tffiscal.routing import data_of
from fiscalstream.times import read_time, to_millis, write_time

SENT, FAILED = "email.sent", "email.failed"


class Email(NamedTuple):
    """It holds no address."""

    app: str
    kind: str | None
    document_id: str | None
    access_key: str | None
    at: int
    is_sent: bool
    event_id: str

    def ends(self, failed: "Email") -> bool:
        """Whether the failed one needs nobody any more. Of two in the same instant, a success counts as the later."""
        return self[:3] == failed[:3] and self._may_be_of(failed.access_key) and self[4:] > failed[4:]

    def is_about(self, document: State) -> bool:
        """TF Fiscal's `tipo_documento` has no value of its own for an NFC-e."""
        kinds = ("nfe", "nfce") if self.kind == "nfe" else (self.kind or document["kind"],)
        is_named = (document["app"], document["id"]) == (self.app, self.document_id) and document["kind"] in kinds
        return is_named and self._may_be_of(document["access_key"])

    def blank_document(self, subject: str, at: str) -> State:
        """Stands in for one about which no result has come."""
        names = {"subject": subject, "app": self.app, "kind": self.kind or "nfe", "id": self.document_id}
        nothing: State = {"version": 0, "status": "unknown", "clearance": "hold", "flags": [], "other_keys": []}
        return BLANK | names | nothing | {"access_key": self.access_key, "updated_at": at, "status_since": at}

    def _may_be_of(self, key: str | None) -> bool:
        """The event names no company, and two may use one id. Only the issuers in their keys tell them apart."""
        issuers = {access_key.issuer_in(key), access_key.issuer_in(self.access_key)}
        return len(issuers - {None}) < 2


def read_email(notice: State, delivery: Delivery) -> Email:
    occurred = read_time(values.parse(delivery.body).get("occurred_at"))
    at = to_millis(write_time(occurred) if occurred else delivery.received_at)
    names = notice["app"], notice["kind"], notice["document_id"], notice["access_key"]
    return Email(*names, at, notice["event_type"] == SENT, notice["event_id"])


def failure(event_id: str, delivery: Delivery) -> State:
    """In the shape of `fiscalstream.models.FailedEmail`."""
    data = data_of(values.parse_exactly(delivery.body))
    given = data.get("destinatarios")
    recipients = [*filter(None, map(values.text, given if type(given) is list else [given]))]
    return {"event_id": event_id, "recipients": recipients, "reason": values.prose(data.get("motivo_falha"))}
