"""Reports of the archiver and of imports, with no XML behind them. `content` tells one file from another."""

from datetime import datetime
from hashlib import sha256

from fiscalstream.archive import reports
from fiscalstream.lifecycle.reports import fingerprint
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.xmlfiles import Event, Note, VoidedRange
from tests.support.build import ISSUER, at

_TYPES = {"canceled": "110111", "corrected": "110110", "substituted": "105102"}


def hash_of(content):
    return sha256(content.encode()).hexdigest()


def batch(name="a", hour=19, **more):
    return reports.Batch("shop", name, started_at=at(hour), **more)


def note(run, key, content="x", *, is_known=False, **changes):
    return run.note(_note(key, **changes), hash_of(content), 100, is_known=is_known)


def event(run, key, effect="canceled", content="e", **changes):
    plain = Event(_kind(key), key, effect, _TYPES[effect], 1, "199", _time(11), None, False, "intact")
    return run.event(plain._replace(**changes), hash_of(content), 50)


def void(run, first, last, content="v", **changes):
    plain = {"kind": "nfce", "issuer_tax_id": ISSUER, "state": "SP", "series": "1", "first": first, "last": last}
    plain |= {"year": 2026, "protocol": "150", "voided_at": _time(12), "is_test": False, "signature": "intact"}
    return run.voided(VoidedRange(**plain | changes), hash_of(content), 50)


def link(subject, key, url="https://files.example/a", kind="xml", status="authorized"):
    return reports.Link("shop", subject, key, kind, url, None, fingerprint(url, status))


def held(of, content="x", *, is_test_app=False, **changes):
    said = _note(of.access_key, **changes) if of.kind == "xml" else None
    return reports.file_held(of, hash_of(content), 100, said, is_test_app=is_test_app)


refused = reports.file_refused


def _note(key, **changes):
    plain = dict.fromkeys(Note._fields) | {"kind": _kind(key), "access_key": key, "status": "authorized"}
    plain |= {"protocol": "100", "authorized_at": _time(10), "issued_at": _time(9), "series": "1", "total": "10.00"}
    plain |= {"issuer_name": "Loja", "taxes": {"icms": "1.80"}, "is_test": False, "signature": "intact"}
    return Note(**plain | changes)


def _kind(key):
    return next(kind.name for kind in KINDS.values() if kind.model == (key[20:22] if len(key) == 44 else None))


def _time(hour):
    return datetime.fromisoformat(at(hour))
