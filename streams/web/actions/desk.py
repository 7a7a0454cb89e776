"""Taking an action: check the request, write it to the deliveries topic, and wait until a query shows it.

An action's id follows from the caller, the idempotency key and the request. So a repeat finds what was taken before,
and writes only the rest. A worker applies an id once, however often it is written.
"""

import asyncio
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from hashlib import sha256
from typing import Any, cast

import orjson

from fiscalstream import limits, models
from fiscalstream.action_requests import ActionRequest, DismissalRequest, ExpectationRequest, RefusedError, VoidRequest
from fiscalstream.delivery import Delivery
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.sender import Sender
from fiscalstream.lifecycle import actions
from fiscalstream.lifecycle.actions import ActionUndone, ListName
from fiscalstream.lifecycle.fields import State
from fiscalstream.tffiscal.routing import key_for
from fiscalstream.times import from_millis
from streams.queries.queries import Queries
from streams.web.actions import checks

IDEMPOTENCY_KEY = rf"^[ -~]{{1,{limits.ID_CHARS}}}$"
SECONDS = 10  # for Kafka to confirm, and as many for the workers to apply
_SECONDS_FOR_A_LETTER = 2  # a shorter wait, for a dead letter's change that is not certain to happen
_LISTS: dict[type[ActionRequest], tuple[ListName, type[models.Action]]] = {
    DismissalRequest: ("dismissals", models.Dismissal),
    VoidRequest: ("voids", models.Void),
    ExpectationRequest: ("expected", models.Expectation),
}


class ActionLog:
    def __init__(self, installation: Installation, sender: Sender) -> None:
        self._installation, self._sender = installation, sender

    async def write(self, deliveries: list[Delivery]) -> None:
        """On return every in-sync replica holds them. After TryAgainError, any of them may have been written."""
        try:
            async with asyncio.timeout(SECONDS):
                await self._sender.send(records.outgoing(self._installation, key_for(one), one) for one in deliveries)
        except (TimeoutError, *KAFKA_TROUBLE):
            raise TryAgainError("Kafka has not confirmed the action: repeat it with the same Idempotency-Key") from None


class Desk:
    """For one request, of a caller whose role has been checked. Methods raise RefusedError and TryAgainError."""

    def __init__(self, queries: Queries, log: ActionLog, caller: str) -> None:
        self._queries, self._log, self._caller = queries, log, caller

    async def take(self, asked: Sequence[ActionRequest], idempotency_key: str | None) -> list[models.Action]:
        """The requests must be of one type. On return each action is durable, and every worker's queries show it."""
        if idempotency_key is not None and not re.fullmatch(IDEMPOTENCY_KEY, idempotency_key):
            raise RefusedError("invalid", "", f"Idempotency-Key takes 1 to {limits.ID_CHARS} ASCII characters")
        name, model = _LISTS[type(asked[0])]
        request = _hash(self._caller, name, idempotency_key or secrets.token_hex())
        digest = _hash([one.model_dump() for one in asked])
        ids = [_hash(request, digest, one.target) for one in asked]
        wanted, now = dict(zip(ids, asked, strict=True)), _now()

        taken = await self._taken(name, request, digest)
        earlier = await self._expected_before(wanted) if name == "expected" else {}
        missing = {id: one for id, one in wanted.items() if id not in taken and id not in earlier}
        try:
            checked = await self._check(name, list(missing.values()), now) if missing else []
        except RefusedError:
            if len(await self._taken(name, request, digest)) > len(taken):  # by an earlier copy of this request
                return await self.take(asked, idempotency_key)
            raise
        alike = {"request": request, "digest": digest, "by": self._caller}
        made = [(one.app, one.type(id=id, **alike, **one.fields)) for id, one in zip(missing, checked, strict=True)]
        await self._log.write([actions.delivery_of(app, action, now) for app, action in made])

        async def is_applied() -> bool:
            taken.update(await self._taken(name, request, digest))
            return missing.keys() <= taken.keys()

        await _insist(is_applied)
        letters = [(key, one["dead_letter"]) for one, key in taken.values() if _dismisses_a_letter(one)]
        if missing:
            await _insist(lambda: self._letters_are(letters, is_open=False))
        else:  # a replay may have opened one again since
            await _within(_SECONDS_FOR_A_LETTER, lambda: self._letters_are(letters, is_open=False))
        answers = earlier | {id: one | {"undone_by": None, "undone_at": None} for id, (one, _) in taken.items()}
        return [model.model_validate(answers[id]) for id in ids]

    async def undo(self, name: ListName, action_id: str) -> None:
        """Returns as `take` does. Undoing it again changes nothing."""
        if not (found := await self._queries.actions_by(name, "id", [action_id])):
            raise RefusedError("not_found", action_id, f"/v1/{name} has nothing with this id")
        action, key, _ = found[0]
        if action["undone_at"]:
            return
        undoing = ActionUndone(id=action_id, key=key, by=self._caller)
        await self._log.write([actions.delivery_of(action["app"], undoing, _now())])

        async def is_applied() -> bool:
            return any(one["undone_at"] for one, *_ in await self._queries.actions_by(name, "id", [action_id]))

        await _insist(is_applied)
        if _dismisses_a_letter(action):  # it is replayed, and an upgraded worker may be able to read it
            letter = key, action["dead_letter"]
            await _within(_SECONDS_FOR_A_LETTER, lambda: self._letters_are([letter], is_open=True))

    async def _check(self, name: ListName, asked: list[Any], now: str) -> list[checks.CheckedAction]:
        if name == "expected":
            return await checks.expected(self._queries, asked, now)
        return await (checks.voids if name == "voids" else checks.dismissals)(self._queries, asked)

    async def _taken(self, name: ListName, request: str, digest: str) -> dict[str, tuple[State, str]]:
        """By id: the request's actions that have been applied, each with its Kafka key."""
        found = await self._queries.actions_by(name, "request", [request])
        if found and all(its_digest != digest for *_, its_digest in found):
            raise RefusedError("key_reused", "", "this Idempotency-Key was used with another body: choose a new one")
        return {action["id"]: (action, key) for action, key, its_digest in found if its_digest == digest}

    async def _expected_before(self, wanted: dict[str, ActionRequest]) -> dict[str, State]:
        """A document that is expected already keeps that action, so that an ERP can send overlapping lists."""
        ids = {cast(ExpectationRequest, one).subject: id for id, one in wanted.items()}
        found = await self._queries.actions_by("expected", "subject", list(ids))
        return {ids[subject]: action for action, subject, _ in reversed(found) if not action["undone_at"]}

    async def _letters_are(self, letters: list[tuple[str, str]], *, is_open: bool) -> bool:
        """Whether all are open, or all closed, also in the documents that they hold. Each is a Kafka key and an id."""
        seen = set(letters)
        while letters:
            found = await self._queries.router.collect("holds", wanted=letters)
            if any(is_held != is_open for _, is_held, _ in found):
                return False
            letters = list({(key, letter) for letter, _, onward in found for key in onward} - seen)
            seen.update(letters)
        return True


def _dismisses_a_letter(action: State) -> bool:
    return bool(action.get("dead_letter")) and not action["undone_at"]


async def _insist(has_happened: Callable[[], Awaitable[bool]]) -> None:
    if not await _within(SECONDS, has_happened):
        raise TryAgainError("the action is in Kafka, but not applied yet: repeat it with the same Idempotency-Key")


async def _within(seconds: float, has_happened: Callable[[], Awaitable[bool]]) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.005
    while not await has_happened():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(pause := min(pause * 2, 0.25))
    return True


def _hash(*parts: object) -> str:
    return sha256(orjson.dumps(parts)).hexdigest()[:24]


def _now() -> str:
    return from_millis(int(time.time() * 1000))
