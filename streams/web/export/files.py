"""One document's XML or PDF, from the archive."""

from typing import Literal

from aiohttp import web

from fiscalstream import subjects
from fiscalstream.archive.storage import StoredFile
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.file_names import file_name
from fiscalstream.models import Document
from streams.web.api.context import WORKER, queries_of

Form = Literal["xml", "pdf"]
CONTENT_TYPES = {"xml": "application/xml", "pdf": "application/pdf"}


def attachment(name: str, content_type: str) -> dict[str, str]:
    """The headers of a file that a browser saves, and neither shows nor caches."""
    return {
        "Content-Type": content_type,
        "Content-Disposition": f'attachment; filename="{name}"',
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }


async def of_key(request: web.Request, form: Form, access_key: str, app: str | None) -> web.Response | None:
    """None if no document holds that file. Raises NeedsOperatorError if one does and the archive cannot give it."""
    held = next((file for file in await queries_of(request).files(access_key, app) if file["kind"] == form), None)
    if held is None:
        return None
    stored = StoredFile(form, access_key, held["sha256"])
    content = await request.config_dict[WORKER].archive.get(stored)
    if content is None:
        raise NeedsOperatorError(f"{stored.name} is not in the archive: check ARCHIVE_URL, and run `archive verify`")
    return web.Response(body=content, headers=attachment(file_name(access_key, held), CONTENT_TYPES[form]))


async def of_subject(request: web.Request, form: Form, subject: str) -> web.Response | None:
    """The file of the key that the document shows. A key-only subject gives its key's, even once it is merged."""
    if isinstance(named := subjects.parse(subject), subjects.KeySubject):
        return await of_key(request, form, named.access_key, named.app)
    found = await queries_of(request).document(subject)
    document = Document.model_validate_json(found) if found else None
    return await of_key(request, form, document.access_key, document.app) if document and document.access_key else None
