"""Documents as cells of text, the same in every form.

They go by column, since most columns need no work, and one test in C shows that for a whole batch.
"""

from collections.abc import Sequence
from operator import itemgetter

import orjson

from fiscalstream.lifecycle.fields import BLANK, State

HEADER = [name for name in BLANK if name != "tried_links"]  # that is only the archiver's bookkeeping
Columns = list[Sequence[str]]
_values = itemgetter(*HEADER)


def columns_of(documents: list[State]) -> Columns:
    """Null and an empty list are empty, flags are separated by spaces, and what is nested is JSON."""
    columns = zip(*map(_values, documents), strict=True)
    return [_texts(name, column) for name, column in zip(HEADER, columns, strict=True)]


def _texts(name: str, values: Sequence[object]) -> Sequence[str]:
    if not any(values):
        return [""] * len(values)
    if name == "flags":
        return [" ".join(flags) if isinstance(flags, list) else "" for flags in values]
    return [value if type(value) is str else orjson.dumps(value).decode() if value else "" for value in values]
