"""Faust's sticky assignor, over the permanent partition count."""

from typing import Any

from faust.assignor import PartitionAssignor


class Assignor(PartitionAssignor):
    def _get_copartitioned_groups(self, topics: set[str], cluster: Any, subscriptions: Any) -> Any:
        """Fault: Faust pairs topics by their present partition counts. Add partitions to one, and a
        deliveries partition goes to another worker than its rows."""
        return {self.app.pipeline.installation.partitions: [set(topics)]}

    def owners(self) -> dict[int, str]:
        return {tp.partition: url for tp, url in self._tps_url.items()}
