"""The views as a caller with a scope reaches them. Each question carries it, and `views/scoped.py` applies it."""

from typing import Any

import orjson

from streams.queries import issuers
from streams.queries.router import Page, Views
from streams.queries.scope import Scope
from streams.queries.views.base import Position

_NEED_NO_COMPANIES = ("key_statuses", "known_keys", "lag")


class ScopedRouter(Views):
    """For one request: it finds out once which companies belong to the scope's issuers."""

    def __init__(self, router: Views, scope: Scope) -> None:
        self._router, self._scope = router, scope
        self._with_companies: Scope | None = None

    async def collect(self, view: str, *, about: str | None = None, **arguments: Any) -> list[Any]:
        if view == "document":
            return [
                item for item in await self._router.collect(view, about=about, **arguments) if await self._has(item)
            ]
        return await self._router.collect(view, about=about, **arguments, scope=await self._scope_for(view))

    async def page(self, view: str, after: Position | None, limit: int, *, about: str | None = None, **of: Any) -> Page:
        return await self._router.page(view, after, limit, about=about, **of, scope=await self._scope_for(view))

    async def _has(self, item: str) -> bool:
        """Checked here, so that only a document that names no issuer costs a question to every worker."""
        document = orjson.loads(item)
        scope = self._scope if document["issuer_tax_id"] else await issuers.with_companies(self._router, self._scope)
        return scope.has_document(document)

    async def _scope_for(self, view: str) -> dict[str, Any]:
        if view in _NEED_NO_COMPANIES:
            return self._scope.as_json()
        self._with_companies = self._with_companies or await issuers.with_companies(self._router, self._scope)
        return self._with_companies.as_json()
