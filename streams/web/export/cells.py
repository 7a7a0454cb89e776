"""A document as one row of text, the same in every form."""

from operator import itemgetter

import orjson

from fiscalstream.lifecycle.fields import BLANK, State

HEADER = [name for name in BLANK if name != "tried_links"]  # that is only the archiver's bookkeeping
_values = itemgetter(*HEADER)


def cells(document: State) -> list[str]:
    """Null and an empty list are empty, flags are separated by spaces, and what is nested is JSON."""
    return [
        value if type(value) is str else orjson.dumps(value).decode() if value else ""
        for value in _values(document | {"flags": " ".join(document["flags"] or ())})
    ]
