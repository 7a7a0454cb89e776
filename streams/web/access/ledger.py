"""The tokens and ended sessions that follow from the installation topic's records, alike on every worker.

    {"format": 1, "sha256": <of the token>, "token": <a `models.Token`>}
    {"format": 1, "revoked": <sha256>}
    {"format": 1, "signed_out": <session id>, "of": <sha256>, "until": <seconds since 1970>}

Of two tokens with one name, the first stands, and the name is free again once that is revoked. A retry may write any
record again, at any later offset, so only the first record of a hash counts.
"""

import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from fiscalstream.models import Token
from streams.queries.scope import Scope
from streams.web.access.caller import Caller

FORMAT = 1
Record = dict[str, Any]


def made(sha256: str, token: Token) -> Record:
    return {"format": FORMAT, "sha256": sha256, "token": token.model_dump(mode="json")}


def revoked(sha256: str) -> Record:
    return {"format": FORMAT, "revoked": sha256}


def signed_out(caller: Caller, until: int) -> Record:
    """`until` is when the session would have expired."""
    return {"format": FORMAT, "signed_out": caller.session, "of": caller.sha256, "until": until}


def scope_of(token: Token) -> Scope:
    return Scope.of(token.app, token.issuer_tax_ids or None)


class Ledger:
    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}  # by name, of the tokens that stand
        self.tokens: dict[str, Token] = {}  # the same tokens, by hash
        self._seen: set[str] = set()
        self._sign_outs: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by hash and session: `until`

    def apply(self, record: Record) -> None:
        """Any other record is ignored. So is a token of a later format, which may have limits that we do not know."""
        with suppress(KeyError, TypeError, ValueError):
            if "revoked" in record:
                self._seen.add(record["revoked"])
                del self.hashes[self.tokens.pop(record["revoked"]).name]
            elif "signed_out" in record:
                self._sign_outs[record["of"]][record["signed_out"]] = int(record["until"])
            elif record["sha256"] not in self._seen and record["format"] == FORMAT:
                token, sha256 = Token.model_validate(record["token"]), record["sha256"]
                self._seen.add(sha256)
                if self.hashes.setdefault(token.name, sha256) == sha256:
                    self.tokens[sha256] = token

    def caller(self, sha256: str) -> Caller | None:
        """None unless the token stands and has not expired."""
        token = self._unexpired(sha256)
        return Caller(token.name, token.role, scope_of(token), sha256) if token else None

    def honours(self, caller: Caller) -> bool:
        has_token = not caller.sha256 or self._unexpired(caller.sha256) is not None
        return has_token and caller.session not in self._sign_outs.get(caller.sha256, ())

    def sign_outs_of(self, sha256: str) -> int:
        """How many of the token's ended sessions would still be open. It forgets the others."""
        now = time.time()
        self._sign_outs[sha256] = {session: until for session, until in self._sign_outs[sha256].items() if until > now}
        return len(self._sign_outs[sha256])

    def _unexpired(self, sha256: str) -> Token | None:
        token = self.tokens.get(sha256)
        return None if token and token.expires_at and token.expires_at.timestamp() <= time.time() else token
