"""A Faust app with those of its defaults turned off that would lose or leak data."""

from typing import Any

import faust


class AsFetched(faust.Schema):
    """A message's value is a batch of raw records, which no codec may touch."""

    def loads_key(self, app: Any, message: Any, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class App(faust.App):
    class BootStrategy(faust.App.BootStrategy):
        # Fault: Faust's producer only logs a failed send. The pipeline has a sender of its own.
        enable_kafka_producer = False

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(
            name,
            # Fault: Faust's web server binds every interface and serves any table with no token.
            web_enabled=False,
            # Fault: Faust creates topics with one replica and never checks those that exist.
            topic_allow_declare=False,
            topic_disable_leader=True,
            **options,
        )

    def _create_directories(self) -> None:
        """Faust keeps nothing on disk for us."""
