"""Your own Faust app on the status topic. It tells a warehouse each time a document's clearance changes.

    python examples/faust_agent.py worker

It exits when `tell_warehouse` raises, and gets that change again when it is restarted.
"""

import sys

import faust
import mode

import fiscalstream

CHANGE_TYPES = ("fiscalstream.status.changed", "fiscalstream.document.updated")

settings = fiscalstream.load_settings()
app = faust.App(
    "warehouse-agent",  # its consumer group, which must differ from the workers' own: the topic prefix
    broker=[f"kafka://{server}" for server in settings.kafka_bootstrap.split(",")],  # see also `broker_credentials`
    web_enabled=False,  # Faust would serve on every interface with no token, and on a Fiscalstream worker's port
    topic_allow_declare=False,  # the topics are Fiscalstream's to create
    topic_disable_leader=True,  # or Faust needs a topic of its own
    agent_supervisor=mode.CrashingSupervisor,  # or Faust restarts an agent that raised, past the change that failed
    broker_session_timeout=settings.session_timeout,  # or a restart after a kill waits for a minute
)
status = app.topic(f"{settings.topic_prefix}.status")


async def tell_warehouse(document: fiscalstream.Document, idempotency_key: str) -> None:
    """Your own work goes here. A change can come twice, with the same key, and even after a later version."""
    print(idempotency_key, document.clearance, file=sys.__stdout__, flush=True)  # Faust logs `sys.stdout`


@app.agent(status)
async def follow_clearances(stream: faust.StreamT) -> None:
    # Without `noack`, Faust acknowledges even a record whose handling raised, or was cut short by a shutdown.
    records = stream.noack()
    async for record in records.events():
        event = record.value
        if event and event.get("type") in CHANGE_TYPES:  # skips tombstones, and types that a later release adds
            change = fiscalstream.Change.model_validate(event["data"])
            if "clearance" in change.changed:
                await tell_warehouse(change.document, idempotency_key=event["id"])
        await records.ack(record)


if __name__ == "__main__":
    app.main()
