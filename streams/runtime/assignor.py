"""Faust's assignor, which carries the members' reports to the leader and its assignments back."""

from typing import Any

from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from faust.assignor import PartitionAssignor
from faust.assignor.client_assignment import ClientAssignment

from streams.runtime.assignment import Assignment, Report, assign


class Assignor(PartitionAssignor):
    """aiokafka calls it on the consumer's thread, so it reads no store: the consumer sets `report` before a join."""

    app: Any
    report: Report
    assignment: Assignment

    @property
    def name(self) -> str:
        """Workers share a group only if their assignors have one name. Change it if the messages change."""
        return "fiscalstream"

    def metadata(self, topics: set[str]) -> Any:
        return ConsumerProtocolMemberMetadata(self.version, list(topics), self.report.model_dump_json().encode())

    def _perform_assignment(self, cluster: Any, member_metadata: Any) -> Any:
        """Assigns only the installation's own partition count, so partitions that were added to a topic do no harm."""
        installation = self.app.pipeline.installation
        reports = {member: Report.model_validate_json(said.user_data) for member, said in member_metadata.items()}
        return {
            member: ConsumerProtocolMemberAssignment(
                self.version, [(installation.topics.deliveries, sorted(its.actives))], its.model_dump_json().encode()
            )
            for member, its in assign(reports, installation.partitions, self.replicas).items()
        }

    def on_assignment(self, assignment: Any) -> None:
        topics = self.app.pipeline.installation.topics
        self.assignment = ours = Assignment.model_validate_json(assignment.user_data)
        self._assignment = ClientAssignment(
            actives={topic: sorted(ours.actives) for topic in (topics.deliveries, topics.rows)},
            standbys={topics.rows: sorted(ours.standbys)},
        )
