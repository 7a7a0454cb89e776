"""The names of documents and notices, which are also their Kafka keys and URL paths."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from fiscalstream.tffiscal.catalogue import KINDS

_is_plain = re.compile(r"[A-Za-z0-9._~-]*").fullmatch


class DocumentSubject(NamedTuple):
    """A document that the company issued under an id of its own."""

    app: str
    kind: str
    company_id: str
    id: str


class KeySubject(NamedTuple):
    """An access key, which gathers the events and imported files that name a document by nothing else."""

    app: str
    kind: str
    access_key: str


Subject = DocumentSubject | KeySubject


def parse(name: str) -> Subject | None:
    """None for a Kafka key that names no document: a notice's, or an unreadable body's."""
    segments = split(name)
    if len(segments) == 4:
        return DocumentSubject(*segments)
    return KeySubject(*segments) if len(segments) == 3 and segments[1] in KINDS else None


def join(*segments: str) -> str:
    """Joins segments with slashes, each percent-encoded in all but `A-Za-z0-9-._~`."""
    if _is_plain("".join(segments)):
        return "/".join(segments)
    return "/".join(quote(segment, safe="") for segment in segments)


def split(name: str) -> list[str]:
    segments = name.split("/")
    return [unquote(segment) for segment in segments] if "%" in name else segments


def canonical(path: str) -> str:
    """The subject that a URL path means, however much of it the client chose to encode."""
    return join(*split(path))


def of_key(app: str, access_key: str, kind: str = "nfe") -> str:
    """The name of a KeySubject."""
    return join(app, kind, access_key)
