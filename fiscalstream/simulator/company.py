"""Invented webhooks about documents that the caller names."""

import difflib
import time
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count, repeat
from random import Random

from fiscalstream import limits, tax_ids
from fiscalstream.errors import BadRequestError
from fiscalstream.simulator.fake_document import FakeDocument
from fiscalstream.simulator.scenarios import SCENARIOS, Scenario
from fiscalstream.simulator.traffic import sample
from fiscalstream.simulator.webhook import Webhook
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from fiscalstream.times import write_time

_TO_AUTHORIZE = 2  # seconds
_EVENT_IDS = count(time.time_ns())  # they only rise, since the higher id wins a tie


class Company:
    """An issuer: its `empresaId` at TF Fiscal, and its CNPJ or CPF, with or without punctuation.

    Raises BadRequestError for an impossible id or tax id.
    """

    def __init__(self, id: str, *, tax_id: str) -> None:
        self.id = _checked(id, "a company's id")
        try:
            self.tax_id = tax_ids.parse(tax_id)
        except ValueError as error:
            raise BadRequestError(f"tax_id is not valid: {error}") from None

    def __repr__(self) -> str:
        return f"Company({self.id!r}, tax_id={self.tax_id!r})"

    def webhooks(
        self,
        document_id: str,
        *event_types: str,
        reason: str | None = None,
        at: datetime | None = None,
        files: str | None = None,
    ) -> list[Webhook]:
        """A new event of each type about one document. They happen in this order, from `at` or else now.

        Within a month, one id has one number and access key. `reason` is that of each rejection and refusal, such
        as "778 - Rejeicao: NCM inexistente". Links lead to the FileServer whose URL is `files`, or else nowhere.

        Raises BadRequestError for an unknown type, or an impossible id.
        """
        _checked(document_id, "a document's id")
        if not event_types:
            raise BadRequestError("no event type is given: add one after the document's id, such as invoice.authorized")
        if reason and not any(name.endswith(("rejected", "denied")) for name in event_types):
            raise BadRequestError("only a rejection or a refusal has a reason: add one, or leave the reason out")
        start = (at or datetime.now(UTC)).astimezone(UTC)
        issued = start.replace(microsecond=0) - timedelta(seconds=_TO_AUTHORIZE)
        # So close together that none is dated after the first event of the next call.
        return [
            self._webhook(document_id, name, reason, issued, start + timedelta(microseconds=n), files)
            for n, name in enumerate(event_types)
        ]

    def _webhook(
        self,
        document_id: str,
        event_type: str,
        own_reason: str | None,
        issued: datetime,
        happens: datetime,
        files: str | None,
    ) -> Webhook:
        class Named(FakeDocument):
            """Keeps one key and one date of issue in every scenario."""

            @property
            def id(self) -> str:
                return document_id

            def renumber(self, *, offline: bool = False, same_number: bool = False) -> None:
                if not hasattr(self, "key"):
                    super().renumber()

            def at(self, seconds: int) -> str:
                return write_time(happens if seconds > _TO_AUTHORIZE else issued + timedelta(seconds=seconds))

            def result(self, happened: str, after: int = 2, reason: str | None = None, **more: str | None) -> Webhook:
                return super().result(happened, after, reason and (own_reason or reason), **more)

        scenario, serial = _scenario_with(event_type), Random(document_id).randrange(1, 10**8)
        shared = scenario.kind, self.id, self.tax_id, serial, issued
        document = Named(*shared, repeat(serial), _EVENT_IDS, Random(serial), files=files)
        document.substitute = FakeDocument(*shared, repeat(serial + 1), _EVENT_IDS, Random(serial)).key
        return next(webhook for webhook in scenario.play(document)[0] if webhook.event_type == event_type)


@cache
def _scenario_with(event_type: str) -> Scenario:
    if event_type not in EVENT_TYPES:
        (closest,) = difflib.get_close_matches(event_type.replace("nfe.", "invoice."), EVENT_TYPES, n=1, cutoff=0)
        raise BadRequestError(
            f"{event_type!r} is not an event type: did you mean {closest}? `fiscalstream events` lists them"
        )
    case, _ = sample(event_type)
    return next(scenario for scenario in SCENARIOS if scenario.name == case.name)


def _checked(id: str, what: str) -> str:
    if not (isinstance(id, str) and 0 < len(id) <= limits.ID_CHARS):
        raise BadRequestError(f"{what} is not valid: give a string of 1 to {limits.ID_CHARS} characters")
    return id
