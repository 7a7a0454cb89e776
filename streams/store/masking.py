"""A backup's records with their e-mail addresses masked, for `restore`.

An e-mail event is stored as a delivery, in its row, and as a notice or a dead letter. Each copy gets the same mask,
since a worker compares a row's body with the delivery at its offset, and sends a row's record again after a crash.

A dead letter, and a notice with no event id, is named by its body's hash. The old hash would confirm a guessed
address, so the masked body's replaces it everywhere. That hash is also the key, and a restore cannot move a record.
So such a body is padded with spaces until its key belongs to the partition that it is in.
"""

import re

import orjson

from fiscalstream import subjects
from fiscalstream.backup.rebatch import Contents, Rewrite
from fiscalstream.delivery import Delivery
from fiscalstream.kafka import records
from fiscalstream.kafka.topics import partition_for
from fiscalstream.lifecycle import actions
from fiscalstream.tffiscal.masking import is_email_type, mask, masked, may_hold_address
from fiscalstream.tffiscal.routing import hash_key
from streams.store.row import decode, expected_position

_HASH = re.compile(rb"[0-9a-f]{64}")
_DOCUMENT_ID = b',"document_id":'


class AddressMask:
    """Give `scan` every row first. The same backup always gives the same records, so a restore can be resumed."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._renamed: dict[str, Delivery] = {}  # by the key that its old hash gives: the masked delivery
        self._taken: set[str] = set()  # such keys, old and new

    def scan(self, value: bytes) -> None:
        expected_position(value)  # refuses a row of a later release, before anything is written
        row = decode(value)
        if may_hold_address(row.delivery.body) and row.name == row.delivery.body_hash():
            self._taken.add(key := hash_key(row.delivery))
            if (changed := masked(row.delivery)).body != row.delivery.body:
                self._renamed[key] = changed

    def rewrites(self) -> dict[str, Rewrite]:
        """By field of `Topics`. A topic that is left out needs no change."""
        for key in sorted(self._renamed):
            self._renamed[key] = self._padded(self._renamed[key], key)
        rewrites: dict[str, Rewrite] = {"deliveries": self._delivery, "dead_letters": self._delivery}
        rewrites |= {"rows": self._row, "notices": self._notice}
        return rewrites | ({"status": self._status} if self._renamed else {})

    def _padded(self, delivery: Delivery, old_key: str) -> Delivery:
        """Pads the body until its key is in the right partition, and is not taken.

        Two bodies may have differed only in an address.
        """
        partition = partition_for(old_key.encode(), self._partitions)
        while (key := hash_key(delivery)) in self._taken or partition_for(key.encode(), self._partitions) != partition:
            delivery = delivery._replace(body=delivery.body + b" ")
        self._taken.add(key)
        return delivery

    def _delivery(self, contents: Contents) -> Contents:
        key, body, headers = contents
        if may_hold_address(body) or body.startswith(b'{"version":"action-'):
            old = records.incoming(body, headers, 0)[0]
            if (new := self._masked(old)) != old:
                # One that no worker has reached has no row. The worker will forward it to its new key's partition.
                key = key.replace(old.body_hash().encode(), new.body_hash().encode())
                dropped = dict(records.headers_of(old)).keys() - dict(records.headers_of(new)).keys()
                headers = [
                    (name, text and self._with_new_names(old.app, text))
                    for name, text in headers
                    if name not in dropped
                ]
                body = new.body
        return Contents(self._with_new_names(_app_in(key), key), body, headers)

    def _row(self, contents: Contents) -> Contents:
        row = decode(contents.value)
        delivery = self._masked(row.delivery)
        if delivery == row.delivery and row.subject not in self._renamed:
            return contents

        def renamed(text: str) -> str:
            return self._with_new_names(delivery.app, text.encode()).decode()

        row.subject, row.name, row.event_id = renamed(row.subject), renamed(row.name), renamed(row.event_id)
        row.hop = row.hop and row.hop._replace(subject=renamed(row.hop.subject))
        record = _masked_notice(row.record) if row.type == "notice" else row.record
        row.delivery, row.record = delivery, self._with_new_names(delivery.app, record)
        return Contents(row.key(), row.encode(expected_position(contents.value)), contents.headers)

    def _notice(self, contents: Contents) -> Contents:
        return self._status(contents._replace(value=_masked_notice(contents.value)))

    def _status(self, contents: Contents) -> Contents:
        """It holds no address. But a dead letter that held the document is named as the cause."""
        app, (key, value, headers) = _app_in(contents.key), contents
        return Contents(self._with_new_names(app, key), self._with_new_names(app, value), headers)

    def _masked(self, delivery: Delivery) -> Delivery:
        if delivery.origin == actions.ORIGIN:  # a dismissal may name a dead letter or a notice by its hash
            return delivery._replace(body=self._with_new_names(delivery.app, delivery.body))
        changed = masked(delivery)
        padded = self._renamed.get(hash_key(delivery)) if changed.body != delivery.body else None
        return changed._replace(body=padded.body) if padded else changed

    def _with_new_names(self, app: str, text: bytes) -> bytes:
        def new_name(old: re.Match[bytes]) -> bytes:
            renamed = self._renamed.get(subjects.join(app, old[0].decode()))
            return renamed.body_hash().encode() if renamed else old[0]

        return _HASH.sub(new_name, text) if self._renamed else text


def _masked_notice(record: bytes) -> bytes:
    """What comes before `document_id` is the delivery's key, ids and time. The rest is from its body."""
    head, marker, rest = record.partition(_DOCUMENT_ID)
    if may_hold_address(rest) and is_email_type(orjson.loads(head + b"}}")["data"]["event_type"]):
        return head + marker + mask(rest)
    return record


def _app_in(key: bytes) -> str:
    return subjects.split(key.decode(errors="replace"))[0]
