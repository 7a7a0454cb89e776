"""What an import has to tell every partition: that a block of keys was imported, and that a batch is undone.

Both go first to a key of their own, which broadcasts them once. Each partition keeps them as marks.

Only an NF-e always claims its key. Any other document does so where an import has touched the key's block, which is
its thousand of numbers in one issuer's month and series:

    access key --imported--> block --block--> each partition     from then on, a result in the block claims its key
    each partition --claim--> access key                          for each document that it has in the block already

    `import --undo` --> batch --undo-batch--> each partition      from then on, the batch's records are dropped
    each partition --undo--> subject                              for each that has one, which is then folded again
"""

import re
from collections.abc import Iterator
from itertools import count

from fiscalstream import subjects
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.kafka.topics import partition_for
from fiscalstream.lifecycle import reports
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fold import names_key
from fiscalstream.tffiscal import access_key
from fiscalstream.times import to_millis
from streams.processor.inputs import InputRecord
from streams.processor.key_state import KeyState
from streams.processor.outcomes import Duplicate, Ignore, Write
from streams.processor.write_batch import WriteBatch
from streams.store.partition import PartitionStore
from streams.store.row import Row, RowType

_BLOCK = re.compile(r".+/imported-[a-z]+-[0-9A-Z]{31,33}")


def block_of(app: str, kind: str, key: str) -> str:
    """The block's Kafka key, which is also the name of its mark."""
    return subjects.join(app, f"imported-{kind}-{access_key.block(key)}")


def block_to_announce(row: Row, state: KeyState) -> str | None:
    subject = state.subject
    if row.type == "event" and isinstance(subject, subjects.KeySubject) and subject.kind != "nfe":
        return block_of(*subject)
    return None


def is_undone(record: InputRecord, batch: WriteBatch, fact: Fact) -> bool:
    """Whether the undoing of its import has overtaken it."""
    undone_at = batch.mark(record.partition, reports.undo_key(record.delivery.app, fact.batch))
    return undone_at is not None and to_millis(fact.received_at) <= undone_at


def keep(record: InputRecord, state: KeyState, row_type: RowType, name: str, reason: str = "") -> Write | Duplicate:
    """A row that changes no document."""
    if (row_type, name) in state.seen:
        return Duplicate()
    row = record.row(row_type, name, record.delivery.event_id, record.delivery.event_type, reason)
    state.apply(row)
    return Write(row)


def keep_book_entry(
    record: InputRecord, state: KeyState, report: reports.RangeVoided | reports.IssuerNamed
) -> Write | Duplicate:
    """Queries leave it out once its batch is undone."""
    name = f"{record.delivery.event_id} {reports.batch_of(record.delivery)} {record.delivery.received_at}"
    row_type: RowType = "voided" if isinstance(report, reports.RangeVoided) else "issuer"
    return keep(record, state, row_type, name, report.issuer_tax_id)


def mark(record: InputRecord, batch: WriteBatch, row_type: RowType, name: str) -> Write | Ignore:
    """A block is marked once, and a batch each time that it is undone."""
    if row_type == "block" and not _BLOCK.fullmatch(name):
        return Ignore()  # a stranger wrote it
    known, at = batch.mark(record.partition, name), to_millis(record.delivery.received_at)
    if known is not None and (row_type == "block" or known >= at):
        return Ignore()
    batch.set_mark(record.partition, name, at)
    return Write(record.row(row_type, name, record.delivery.event_id, record.delivery.event_type))


def undo(record: InputRecord, state: KeyState, name: str) -> Write | Ignore:
    if state.undone.covers(name, record.delivery.received_at):
        return Ignore()
    row = record.row("undone", name, record.delivery.event_id, record.delivery.event_type)
    state.apply(row)
    state.publish(row, state.document())
    return Write(row)


def broadcast(row: Row, partitions: int) -> Iterator[tuple[str, Row, Hop]]:
    """Every record must be in its key's partition, so each copy gets a key that hashes to its own partition."""
    hop, reached = Hop(HopKind(row.reason), row.subject), set[int]()
    for key in (f"{row.subject}~{n}" for n in count()):
        if (partition := partition_for(key.encode(), partitions)) not in reached:
            reached.add(partition)
            yield key, row, hop
        if len(reached) == partitions:
            return


def results_in_block(store: PartitionStore, marked: Row) -> Iterator[tuple[str, Row]]:
    """Each key of the block that a document of this partition named before the mark, with the first such result."""
    app, (_, kind, block) = marked.delivery.app, marked.name.rsplit("-", 2)
    for name in store.subjects_in_block(block):
        subject, found = subjects.parse(name), set()
        if isinstance(subject, subjects.DocumentSubject) and subject[:2] == (app, kind):
            for row in store.rows_before(marked, name):
                fact = row.fact() if row.type == "event" else None
                if fact and fact.key and names_key(fact) and fact.key.startswith(block) and fact.key not in found:
                    found.add(fact.key)
                    yield fact.key, row
