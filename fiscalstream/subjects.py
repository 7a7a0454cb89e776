"""The names of documents and notices, which are also their Kafka keys and URL paths."""

import re
from urllib.parse import quote, unquote

_is_plain = re.compile(r"[A-Za-z0-9._~-]*").fullmatch


def join(*segments: str) -> str:
    """Joins segments with slashes, each percent-encoded in all but `A-Za-z0-9-._~`."""
    if _is_plain("".join(segments)):
        return "/".join(segments)
    return "/".join(quote(segment, safe="") for segment in segments)


def split(subject: str) -> list[str]:
    segments = subject.split("/")
    return [unquote(segment) for segment in segments] if "%" in subject else segments


def canonical(path: str) -> str:
    """The subject that a URL path means, however much of it the client chose to encode."""
    return join(*split(path))


def of_key(app: str, access_key: str) -> str:
    """The subject that gathers what is known of an NF-e by its access key alone."""
    return join(app, "nfe", access_key)
