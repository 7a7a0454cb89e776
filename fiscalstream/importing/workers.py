"""What an import asks the workers. It can do without their answers, so it needs only Kafka."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from fiscalstream.client.lookups import Client
from fiscalstream.errors import FiscalstreamError
from fiscalstream.settings import Settings

_Item = TypeVar("_Item")


class Workers:
    """After one failure it asks no more, and `failure` says why."""

    def __init__(self, settings: Settings, app: str) -> None:
        self._settings, self._app = settings, app
        self.failure: FiscalstreamError | None = None

    async def keys_with_an_id(self, keys: set[str]) -> set[str]:
        """Those of up to 1,000 keys that belong to a document with an id."""
        known = await self._ask(lambda client: client.known_keys(sorted(keys), app=self._app)) if keys else []
        return {key.access_key for key in known if key.has_id}

    async def own_issuers(self) -> set[str]:
        return set(await self._ask(lambda client: client.own_issuers(app=self._app)))

    async def _ask(self, question: Callable[[Client], Awaitable[list[_Item]]]) -> list[_Item]:
        if self.failure is None:
            try:
                async with Client(self._settings) as client:
                    return await question(client)
            except FiscalstreamError as error:
                self.failure = error
        return []
