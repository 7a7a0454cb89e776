"""The ingress's settings. A mistake in those for Kafka must not stop it, since it can spool."""

from collections.abc import Callable
from functools import partial

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import Settings, load_settings

_load = partial(load_settings, follow_dev=False)


def load() -> tuple[Settings, Callable[[], Settings]]:
    """The settings to serve with, and a function that gives those to reach Kafka with.

    While a KAFKA_* setting is not valid, as when a certificate file is missing, that function reads the settings
    again and raises NeedsOperatorError. A mistake in any other setting is raised here.
    """
    try:
        settings = _load()
    except NeedsOperatorError:
        defaults = {name: field.default for name, field in Settings.model_fields.items() if name.startswith("kafka_")}
        return _load(**defaults), _load
    return settings, lambda: settings
