"""Other builds of the product, each as Python that runs in its process before the command."""

# A copy counts as behind from 100 rows on, so that a small table is enough to need warming up.
BEHIND_ROWS = 100
WARMS_UP_EARLY = """
from streams.runtime import assignment

assignment._CATCH_UP_ROWS = 0
"""

COMMITS_EARLY = """
from aiokafka import TopicPartition
from streams.runtime.consumer import Consumer

hand_over = Consumer._hand_over

async def commit_first(self, batch):
    due = {
        TopicPartition(self._topics.deliveries, n): (records[-1].offset + 1, self._pipeline.checkpoints[n].metadata())
        for n, records in batch.records.items()
    }
    try:
        await self._thread.with_client(lambda client: client.commit(due))
    except Exception:
        pass
    await hand_over(self, batch)

Consumer._hand_over = commit_first
"""

ANSWERS_BEFORE_STORING = """
import asyncio
from ingress.sink import Sink

store, storing = Sink.store, []

async def answer_first(self, delivery):
    storing.append(asyncio.create_task(store(self, delivery)))
    return "published"

Sink.store = answer_first
"""

ANSWERS_WHEN_CUT_OFF = """
from streams.runtime.membership import Membership

Membership.has_lease = True
"""


def with_changed_rules(mark):
    """A release that would publish other bytes for every version of every document."""
    return f"""
from fiscalstream.lifecycle import events

next_version = events.next_version

def marked(last, state, *rest):
    state["platform_id"] = {mark!r}
    return next_version(last, state, *rest)

events.next_version = marked
"""
