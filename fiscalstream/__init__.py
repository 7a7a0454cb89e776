"""One trustworthy status per Brazilian fiscal document.

`subscribe` follows every change on Kafka. `Client` looks documents up, waits for them and follows changes over HTTP.
docs/subscribing.md and docs/following.md have the recipes.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "BadRequestError",
    "Change",
    "Client",
    "Document",
    "FiscalstreamError",
    "KeyStatus",
    "NeedsOperatorError",
    "Notice",
    "Settings",
    "TryAgainError",
    "load_settings",
    "subscribe",
    "subscribe_notices",
]

if TYPE_CHECKING:
    from fiscalstream.client.lookups import Client
    from fiscalstream.client.subscription import subscribe, subscribe_notices
    from fiscalstream.errors import BadRequestError, FiscalstreamError, NeedsOperatorError, TryAgainError
    from fiscalstream.models import Change, Document, KeyStatus, Notice
    from fiscalstream.settings import Settings, load_settings
else:
    # Loaded on first use: the services import this package too, and need none of the client.
    _HOMES = {
        "client.lookups": ("Client",),
        "client.subscription": ("subscribe", "subscribe_notices"),
        "errors": ("BadRequestError", "FiscalstreamError", "NeedsOperatorError", "TryAgainError"),
        "models": ("Change", "Document", "KeyStatus", "Notice"),
        "settings": ("Settings", "load_settings"),
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
