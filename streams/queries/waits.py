"""Waiting for a document to change.

The worker that holds a wait follows the changelog, which has a row for every new event, and asks the document's owner
when one comes. No wait is kept by that owner, so a hand-over cannot lose one.
"""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import orjson

from fiscalstream.errors import TryAgainError
from fiscalstream.lifecycle import reports
from streams.queries.tail import Listener, Tail
from streams.queries.topic_reader import Record, TopicReader
from streams.store import row as rows

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 1


@dataclass(eq=False, slots=True)
class _Wait:
    listener: Listener
    version: int = 0  # the last that the changelog has shown during the wait
    has_event: bool = False  # a new one that changed nothing


class Waits:
    def __init__(self, changelog: TopicReader) -> None:
        self.tail = Tail(changelog, self._on_rows)
        self._by_subject: dict[bytes, set[_Wait]] = {}

    async def wait(
        self, look_up: Callable[[str], Awaitable[str | None]], subject: str, after: int, seconds: float
    ) -> str | None:
        """The document once its version is above `after`, or an event has come that changes nothing.

        None when the time is up. Raises TryAgainError if its owner could not be asked then.
        """
        deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
        async with self.tail.listening() as listener:
            with self._registered(subject.encode(), _Wait(listener)) as wait:
                while True:
                    try:
                        document = await look_up(subject)
                    except TryAgainError:
                        if time.monotonic() >= deadline:
                            raise
                        await listener.sleep(min(_LONGEST_PAUSE_SECONDS, deadline - time.monotonic()))
                        continue
                    version = orjson.loads(document)["version"] if document else 0
                    # A row can reach this worker a moment before its writer has stored it.
                    is_behind = version < wait.version
                    if document and not is_behind and (version > after or wait.has_event):
                        return document
                    if (left := deadline - time.monotonic()) <= 0:
                        return None
                    if is_behind:
                        await listener.sleep(min(pause, left))
                        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
                    elif not await listener.sleep(left):
                        return None

    @contextmanager
    def _registered(self, subject: bytes, wait: _Wait) -> Iterator[_Wait]:
        waits = self._by_subject.setdefault(subject, set())
        waits.add(wait)
        try:
            yield wait
        finally:
            waits.remove(wait)
            if not waits:
                del self._by_subject[subject]

    def _on_rows(self, records: list[Record]) -> None:
        for record in records:
            waits = self._by_subject.get(rows.subject_in(record.key))
            if waits and rows.expected_position(record.value) == record.offset:  # otherwise it is fenced
                row = rows.decode(record.value)
                document = row.document()
                if document or (row.type in ("event", "taken") and row.delivery.origin != reports.ORIGIN):
                    for wait in waits:
                        wait.version = document["version"] if document else wait.version
                        wait.has_event |= document is None
                        wait.listener.wake()
