"""A Faust app with the mends in place."""

from typing import Any

import faust
from faust.transport.drivers import aiokafka as driver

from fiscalstream.settings import Settings
from streams.processor.pipeline import Pipeline
from streams.runtime.assignor import Assignor
from streams.runtime.consumer import Consumer
from streams.runtime.membership import Membership
from streams.runtime.recovery import TableManager
from streams.runtime.table import RowTable
from streams.runtime.topic_monitor import TopicMonitor


class AsFetched(faust.Schema):
    """A message's value is a Batch of raw records, which no codec may touch."""

    def loads_key(self, app: Any, message: Any, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _Transport(driver.Transport):
    Consumer = Consumer


class App(faust.App):
    class BootStrategy(faust.App.BootStrategy):
        # Fault: Faust's producer only logs a failed send. The pipeline has a sender of its own.
        enable_kafka_producer = False

    def __init__(
        self, settings: Settings, membership: Membership, pipeline: Pipeline, monitor: TopicMonitor, **options: Any
    ) -> None:
        self.settings, self.membership, self.pipeline = settings, membership, pipeline
        self.topic_monitor = monitor  # Faust has a `monitor` of its own
        super().__init__(
            settings.topic_prefix,
            canonical_url=membership.url,
            # Fault: Faust's web server binds every interface and serves any table with no token.
            web_enabled=False,
            # Fault: Faust creates topics with one replica and never checks those that exist.
            topic_allow_declare=False,
            topic_disable_leader=True,
            # Faust can drop a standby's records too, and no test has compared a promoted one key by key.
            table_standby_replicas=0,
            recovery_consistency_check=False,  # `checkpoint.resume` does it, and names the cure
            broker_commit_interval=1.0,
            stream_buffer_maxsize=2,
            stream_recovery_delay=0,
            stream_wait_empty=False,
            PartitionAssignor=Assignor,
            Table=RowTable,
            TableManager=TableManager,
            **options,
        )

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        if self.tables.recovery.is_current:
            self.consumer.on_restored()

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker, self)

    def _create_directories(self) -> None:
        """Faust keeps nothing on disk for us."""
