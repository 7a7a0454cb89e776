"""The part of a partition's index that holds the books: their entries, their months, and their blocks' summaries.

A change drops its block's summary and queues the block to be summed up again. Meanwhile a query sums it up from its
entries, as it always does a book's last block, which changes too often to be worth keeping.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable

from fiscalstream.lifecycle import blocks
from fiscalstream.lifecycle.blocks import Block
from fiscalstream.lifecycle.books import TEST, BookId, Entry, Sighting

# SQL for `Sighting.more`: the total and direction of the XML. The query must alias the table `numbers` as n.
CONTENTS = "(SELECT json_array(total, direction) FROM contents c WHERE c.seq = n.seq AND c.key = n.key)"
_CHANGE_BLOCK = """
    INSERT INTO number_blocks (book, block, turn) VALUES (?1, ?2, (
        SELECT (SELECT coalesce(max(turn), 0) + 1 FROM number_blocks WHERE turn IS NOT NULL)
        FROM number_blocks WHERE book = ?1 AND block > ?2 AND ?2 >= 0))
    ON CONFLICT (book, block) DO UPDATE SET turn = excluded.turn, used = NULL, summary = NULL
    WHERE summary IS NOT NULL"""
# The budget of entries read to sum blocks up, so that changes scattered over a book cost little more than others.
_READS_A_COMMIT, _READS_A_CHANGE = 256, 2


def entries_in(db: sqlite3.Connection, book: str, block: int) -> list[Sighting]:
    query = f"""
        SELECT number, key, seq, month, standing, key_only, {CONTENTS} FROM numbers n
        WHERE book = ?1 AND number >= ?2 AND number < ?2 + {blocks.SIZE} AND standing != '{TEST}'"""
    return [*map(Sighting._make, db.execute(query, (book, block * blocks.SIZE)))]


def summed_up(block: int, entries: list[Sighting]) -> Block:
    summary = Block(block)
    summary.add_entries(entries)
    return summary


class BookIndex:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.added: list[tuple[int, str | None, Entry]] = []  # each after its seq and its company
        self._changed: set[tuple[str, int]] = set()  # books and blocks
        self._reads_left = 0

    def remove(self, seq: int, entries: Iterable[Entry]) -> None:
        query = "DELETE FROM numbers WHERE (book, number, key, month, standing, seq) = (?, ?, ?, ?, ?, ?)"
        for entry in entries:
            self._db.execute(query, (*entry[:5], seq))
            self.touch(entry)

    def touch(self, entry: Entry) -> None:
        """Has its block summed up again."""
        self._changed.add((entry.book, entry.number // blocks.SIZE))

    def write(self) -> None:
        if not self.added:
            return
        months: defaultdict[tuple[str, str, str | None], list[int]] = defaultdict(list)
        for _, company, entry in self.added:
            months[entry.book, entry.month, company].append(entry.number)
        self._db.executemany(
            "INSERT OR IGNORE INTO numbers (book, number, key, month, standing, key_only, seq) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(*entry, seq) for seq, _, entry in self.added],
        )
        self._db.executemany(
            "INSERT INTO books VALUES (?, ?, ?, ?, ?) ON CONFLICT (book, month) DO UPDATE "
            "SET low = min(low, excluded.low), high = max(high, excluded.high), own = max(own, excluded.own)",
            [(book, month, min(seen), max(seen), bool(company)) for (book, month, company), seen in months.items()],
        )
        named = {(company, BookId.named(book)) for book, _, company in months if company}
        self._db.executemany(
            "INSERT OR IGNORE INTO issuers VALUES (?, ?, ?)",
            [(company, book.issuer, book.state) for company, book in named if book.issuer != company],
        )
        for (book, _, _), seen in months.items():
            self._changed.update([(book, block) for block in {number // blocks.SIZE for number in seen}])
        self._reads_left += _READS_A_CHANGE * len(self.added)
        self.added.clear()

    def write_blocks(self) -> None:
        """Call it last, once the entries and their contents have been written."""
        self._db.executemany(_CHANGE_BLOCK, sorted(self._changed))
        self._changed.clear()
        self._reads_left += _READS_A_COMMIT
        waiting = "SELECT book, block FROM number_blocks WHERE turn IS NOT NULL ORDER BY turn LIMIT 1"
        while self._reads_left > 0 and (due := self._db.execute(waiting).fetchone()):
            entries = entries_in(self._db, *due)
            block = summed_up(due[1], entries)
            self._db.execute(
                "UPDATE number_blocks SET turn = NULL, used = ?, summary = ? WHERE book = ? AND block = ?",
                (block.all_used.to_bytes(blocks.SIZE // 8, "little"), block.as_json(), *due),
            )
            self._reads_left -= max(len(entries), 1)
        self._reads_left = min(self._reads_left, 0)  # a debt is carried over, and a credit is not
