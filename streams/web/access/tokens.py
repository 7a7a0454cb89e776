"""Making, recognizing and revoking tokens. Every worker follows the installation topic, where they are recorded."""

import asyncio
import hashlib
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from fiscalstream import limits
from fiscalstream.errors import BadRequestError, TryAgainError
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.logs import RateLimitedLog, describe, log
from fiscalstream.models import Token
from streams.web.access import ledger
from streams.web.access.caller import Caller
from streams.web.access.ledger import Ledger, Record

_PREFIX = "fst_"
_has_our_shape = re.compile(_PREFIX + r"[A-Za-z0-9_-]{43}").fullmatch
_READ_EVERY_SECONDS = 1
# A worker honours no token for longer than this after its last reading. With the gate's own half second, a
# revocation holds everywhere within 5 s, even on a worker that is cut off from Kafka.
TRUSTED_SECONDS = 4
_WRITE_SECONDS = 10
_OUT_OF_REACH = "this worker cannot reach Kafka, so it cannot tell which tokens and sessions still hold"


class Log(Protocol):
    """What `fiscalstream.kafka.installation_log.InstallationLog` does."""

    async def read(self, start: int) -> tuple[list[Record], int]: ...

    async def append(self, record: Record) -> None: ...


class Tokens:
    """Every method raises TryAgainError rather than act on a ledger that may be out of date."""

    def __init__(self, installation_log: Log) -> None:
        self._log, self._ledger = installation_log, Ledger()
        self._offset, self._read_at = 1, -float("inf")
        self._reading = asyncio.Lock()
        self._warnings = RateLimitedLog()

    async def follow(self) -> None:
        while True:
            with suppress(TryAgainError):
                await self.catch_up()
            await asyncio.sleep(_READ_EVERY_SECONDS)

    async def catch_up(self) -> None:
        """On return the ledger holds all that was recorded before the call. Callers that overlap share a reading."""
        asked_at = time.monotonic()
        async with self._from_kafka(TRUSTED_SECONDS, _OUT_OF_REACH), self._reading:
            while self._read_at < asked_at:
                began_at = time.monotonic()
                records, end = await self._log.read(self._offset)
                if end < self._offset:  # the topic was made anew or cut short
                    self._ledger, self._offset, self._read_at = Ledger(), 1, -float("inf")
                    continue
                for record in records:
                    self._ledger.apply(record)
                self._offset, self._read_at = end, began_at

    def honours(self, caller: Caller) -> bool:
        """Whether its token has neither expired nor been revoked, and its session has not ended."""
        if not self._is_trusted():
            raise TryAgainError(_OUT_OF_REACH)
        return self._ledger.honours(caller)

    async def caller(self, sha256: str) -> Caller | None:
        """An unknown token is looked for in Kafka, so that a new one works at once on every worker."""
        if not (self._is_trusted() and sha256 in self._ledger.tokens):
            await self.catch_up()
        return self._ledger.caller(sha256)

    async def all(self) -> list[Token]:
        """By name, with the expired ones."""
        await self.catch_up()
        return sorted(self._ledger.tokens.values(), key=lambda token: token.name)

    async def create(self, token: Token) -> str | None:
        """Returns the secret, of which Kafka then holds the hash. None if the name is in use."""
        await self.catch_up()
        if token.name in self._ledger.hashes:
            return None
        if len(self._ledger.tokens) >= limits.TOKENS:
            raise BadRequestError(f"there are {limits.TOKENS:,} tokens already: revoke some")
        secret = _PREFIX + secrets.token_urlsafe(32)
        await self._record(ledger.made(sha256 := _sha256(secret), token))
        if sha256 not in self._ledger.tokens:
            return None
        log.info("A token was made", name=token.name, role=token.role, by=token.created_by)
        return secret

    async def revoke(self, name: str, by: Caller) -> bool:
        """False if there is no such token within the scope of `by`."""
        await self.catch_up()
        sha256 = self._ledger.hashes.get(name)
        if sha256 is None or not by.scope.includes(ledger.scope_of(self._ledger.tokens[sha256])):
            return False
        await self._record(ledger.revoked(sha256))
        log.info("A token was revoked", name=name, by=by.name)
        return True

    async def sign_out(self, caller: Caller, until: int) -> None:
        if self._ledger.sign_outs_of(caller.sha256) >= limits.SIGN_OUTS:
            raise TryAgainError(f"this token has signed out {limits.SIGN_OUTS:,} times within 12 hours")
        await self._record(ledger.signed_out(caller, until))

    def _is_trusted(self) -> bool:
        return time.monotonic() - self._read_at < TRUSTED_SECONDS

    async def _record(self, record: Record) -> None:
        async with self._from_kafka(_WRITE_SECONDS, "Kafka did not confirm the change, which may yet take effect"):
            await self._log.append(record)
        await self.catch_up()

    @asynccontextmanager
    async def _from_kafka(self, seconds: float, otherwise: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except KAFKA_TROUBLE as error:
            self._warnings.warn("The tokens in Kafka are out of reach", cause=describe(error))
            raise TryAgainError(otherwise) from None


def hash_of(given: str) -> str | None:
    """None unless `create` could have made it. With 256 random bits, a token needs neither salt nor a slow hash."""
    return _sha256(given) if _has_our_shape(given) else None


def _sha256(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
