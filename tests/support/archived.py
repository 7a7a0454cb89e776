"""What the archive must hold once the simulator's links have been followed."""

from fiscalstream import simulator, xmlfiles
from fiscalstream.archive.reports import links_to_try
from fiscalstream.archive.storage import Archive, StoredFile
from fiscalstream.models import Document


def is_finished(documents):
    return not any(any(links_to_try(Document.model_validate(document))) for document in documents.values())


async def faults_of(url, documents):
    """How many files the documents link to, and a line for each that is not held, whole and the key's own."""
    archive, count, faults = Archive(url), 0, []
    for holder in (one for document in documents.values() for one in (document, *document["other_keys"])):
        key, held = holder["access_key"], {file["kind"]: file["sha256"] for file in holder["files"]}
        for kind in (kind for kind in ("xml", "pdf") if holder[f"{kind}_url"]):
            count += 1
            (content,) = await archive.get_all([StoredFile(kind, key, held[kind])]) if kind in held else [None]
            if not isinstance(content, bytes):
                faults.append(f"the {kind} of {key} is missing or damaged ({holder['xml_missing']})")
            elif kind == "pdf" and content != simulator.note_pdf(key):
                faults.append(f"the pdf of {key} is another's")
            elif kind == "xml" and not xmlfiles.find_note(content, key).total == holder["total"] == simulator.total_of(
                key
            ):
                faults.append(f"{key} has the wrong total")
    return count, faults
