"""The demo's last part: the archiver's files, the totals read from them and the accountant's package."""

import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from fiscalstream import Document, simulator
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.models import OtherKey
from fiscalstream.settings import Settings
from fiscalstream_cli.export import save_month


def keys_of(document: Document) -> list[Document | OtherKey]:
    """Each has files of its own."""
    return [document, *document.other_keys]


def faults(documents: Sequence[Document]) -> Iterator[str]:
    """What the archive does not hold yet, or has read wrongly."""
    for document in documents:
        for key in keys_of(document):
            if not (key.access_key and key.xml_url):
                continue
            held = {file.kind: file for file in key.files}
            if lacking := {"xml", "pdf"} - held.keys():
                yield f"{document.subject} has no {min(lacking).upper()}"
            elif key.status == "authorized" and not held["xml"].proves:
                yield f"the XML of {document.subject} has no protocol"
            elif key.total != simulator.total_of(key.access_key):
                yield f"{document.subject} has the total {key.total}, not {simulator.total_of(key.access_key)}"


async def save_package(settings: Settings, directory: Path, documents: Sequence[Document]) -> Path:
    """Of the month that has most of the day. Raises NeedsOperatorError if it lacks an authorized note."""
    ((month, _),) = Counter(document.month for document in documents if document.month).most_common(1)
    path = directory / f"{month}.zip"
    await save_month(settings, path, month, {"app": documents[0].app})
    with zipfile.ZipFile(path) as package:
        packed = {Path(name).name.partition("-")[0] for name in package.namelist()}
    due = {d.access_key for d in documents if d.month == month and d.status == "authorized" and d.xml_url}
    if not due <= packed:
        raise NeedsOperatorError(f"the demo's package lacks {len(due - packed)} of {len(due)} notes: please report it")
    return path
