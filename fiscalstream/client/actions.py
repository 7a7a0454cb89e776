"""Taking and undoing the fiscal team's actions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar
from uuid import uuid4

from fiscalstream import limits, subjects
from fiscalstream.action_requests import ActionRequest, DismissalRequest, ExpectationRequest, VoidRequest
from fiscalstream.client.api import Api, NotFoundError
from fiscalstream.errors import BadRequestError, TryAgainError
from fiscalstream.models import Action, AttentionItem, DeadLetter, Dismissal, Expectation, Page, Void

_Action = TypeVar("_Action", bound=Action)
_PATHS: dict[type[Action], str] = {Dismissal: "dismissals", Void: "voids", Expectation: "expected"}
_REQUEST_BYTES = 1_000_000  # the API takes 1 MiB
_KEY_CHARS = 200  # it takes 256, and each request's number is added


class Actions:
    """The part of `Client` that needs an operator's token. On return, an action is durable and every query shows it.

    Each request has an Idempotency-Key, so the client's own retries take no action twice. After TryAgainError the
    action may have been taken. To make a second call as safe as a retry, give both the same `idempotency_key`.

    A list is checked first, and then sent in parts of up to 1,000. Each part is taken whole or not at all.
    """

    _api: Api

    async def dismiss(
        self,
        entries: str | AttentionItem | Iterable[str | AttentionItem],
        *,
        note: str,
        idempotency_key: str | None = None,
    ) -> list[Dismissal]:
        """Takes entries off the attention list, until a new event gives one a reason again.

        Give subjects, or items of `attention`. An item is refused if its document has changed since it was listed.
        """
        wanted = [entries] if isinstance(entries, str | AttentionItem) else entries
        requests = [DismissalRequest.of(_naming_entry(one) | {"note": note}) for one in wanted]
        return await self._take(Dismissal, requests, idempotency_key)

    async def dismiss_dead_letters(
        self,
        letters: str | DeadLetter | Iterable[str | DeadLetter],
        *,
        note: str,
        idempotency_key: str | None = None,
    ) -> list[Dismissal]:
        """Takes letters off the list unread, which releases their documents. Give whole ids, or the listed letters."""
        wanted = [letters] if isinstance(letters, str | DeadLetter) else letters
        requests = [DismissalRequest.of(_naming_letter(one) | {"note": note}) for one in wanted]
        return await self._take(Dismissal, requests, idempotency_key)

    async def void(
        self,
        *,
        app: str,
        issuer_tax_id: str,
        kind: str,
        series: str | int,
        first: int,
        last: int,
        protocol: str,
        state: str | None = None,
        note: str | None = None,
        idempotency_key: str | None = None,
    ) -> Void:
        """Records that SEFAZ has voided a range of numbers. Raises BadRequestError if one of them is used."""
        book = {"app": app, "issuer_tax_id": issuer_tax_id, "kind": kind, "state": state, "series": series}
        request = VoidRequest.of(book | {"first": first, "last": last, "protocol": protocol, "note": note})
        return (await self._take(Void, [request], idempotency_key))[0]

    async def expect(
        self,
        documents: Mapping[str, object] | Iterable[Mapping[str, object]],
        *,
        idempotency_key: str | None = None,
    ) -> list[Expectation]:
        """Has each document listed as `no_answer` if no result comes. One that is expected already stays as it is.

        Each has `app`, `kind`, `company_id` and `id`, and may have `submitted_at` and `note`.
        """
        wanted = [documents] if isinstance(documents, Mapping) else documents
        requests = [ExpectationRequest.of(_as_sent(one), f"document {n}: ") for n, one in enumerate(wanted, 1)]
        return await self._take(Expectation, requests, idempotency_key)

    async def undo(self, action: Action | str) -> None:
        """Takes a dismissal, a void or an expectation, or the id of one. Undoing it again does nothing."""
        action_id = action if isinstance(action, str) else action.id
        for kind, path in _PATHS.items():
            if action_id and isinstance(action, str | kind):
                with suppress(NotFoundError):
                    return await self._api.delete(subjects.join(path, action_id))
        raise BadRequestError(f"no action has the id {action_id!r}: `fiscalstream actions` lists them")

    async def _take(self, kind: type[_Action], requests: Sequence[ActionRequest], key: str | None) -> list[_Action]:
        if key is not None and not (0 < len(key) <= _KEY_CHARS and key.isascii() and key.isprintable()):
            raise BadRequestError(f"idempotency_key must have from 1 to {_KEY_CHARS} printable ASCII characters")
        key = key or uuid4().hex
        taken: list[_Action] = []
        for n, body in enumerate(_bodies(requests)):
            try:
                taken += (await self._api.post(Page[kind], _PATHS[kind], body, f"{key}.{n}")).items  # type: ignore[valid-type]
            except (BadRequestError, TryAgainError) as error:
                if taken:
                    error.args = (f"{error} (the first {len(taken):,} were done, and items count from there)",)
                raise
        return taken


def _naming_entry(entry: str | AttentionItem) -> dict[str, object]:
    if not isinstance(entry, AttentionItem):
        return {"subject": entry}
    # A failed e-mail's entry shows a document, but is not that document's own.
    own = entry.document if entry.document and entry.document.subject == entry.subject else None
    return {"subject": entry.subject, "version": own.version if own else None}


def _naming_letter(letter: str | DeadLetter) -> dict[str, object]:
    return {"dead_letter": letter.id, "app": letter.app} if isinstance(letter, DeadLetter) else {"dead_letter": letter}


def _as_sent(document: Mapping[str, object]) -> dict[str, object]:
    return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in document.items()}


def _bodies(requests: Iterable[ActionRequest]) -> Iterator[bytes]:
    """JSON arrays, each within the API's limits."""
    items: list[bytes] = []
    size = 0
    for request in requests:
        item = request.model_dump_json(exclude_none=True).encode()
        if len(items) == limits.ACTIONS_AT_ONCE or size + len(item) > _REQUEST_BYTES:
            yield b"[%s]" % b",".join(items)
            items, size = [], 0
        items.append(item)
        size += len(item)
    if items:
        yield b"[%s]" % b",".join(items)
