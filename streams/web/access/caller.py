"""Whoever has shown a token."""

from typing import NamedTuple

from aiohttp import web

from fiscalstream.models import ROLES, Role
from streams.queries.scope import EVERYTHING, Scope


class Caller(NamedTuple):
    name: str
    role: Role
    scope: Scope
    sha256: str  # of the token. Empty for API_TOKEN, which is not in the ledger
    session: str = ""  # its id, in the console

    def has_role(self, role: Role) -> bool:
        """Each role may do all that those before it may."""
        return ROLES.index(self.role) >= ROLES.index(role)


API_TOKEN = Caller("API_TOKEN", "admin", EVERYTHING, "")
CALLER = web.RequestKey("caller", Caller)
