"""Who may call a route of the API."""

from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from fiscalstream.models import Role
from streams.web.access.caller import API_TOKEN
from streams.web.api.context import WORKER
from streams.web.api.problems import problem


class Access(NamedTuple):
    role: Role  # the lowest that may
    is_internal: bool = False  # for API_TOKEN alone

    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Runs the handler if the request's token allows it, and for as long as the token holds."""
        worker = request.config_dict[WORKER]
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        if worker.is_api_token(given):
            caller = API_TOKEN
        elif not self.is_internal and (found := await worker.caller_with(given)):
            caller = found
        else:
            return self._unauthorized()
        if not caller.has_role(self.role):
            return problem(403, f"this takes a token with the role {self.role}, and {caller.name} has {caller.role}")
        response = await worker.gate.run(caller, request, handler)
        return self._unauthorized() if response is None else response

    def _unauthorized(self) -> web.Response:
        which = "the workers' own API_TOKEN" if self.is_internal else "a token that is neither revoked nor expired"
        return problem(401, f"send `Authorization: Bearer <token>`, with {which}", {"WWW-Authenticate": "Bearer"})


READER, OPERATOR, ADMIN = Access("reader"), Access("operator"), Access("admin")
WORKERS = Access("admin", is_internal=True)
