"""The archive's files. A name ends in the SHA-256 of the content, so a new file never takes an old one's place."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import PREFIX, Settings
from fiscalstream.storage import Storage
from fiscalstream.tffiscal import access_key

FileKind = Literal["xml", "pdf", "event", "void", "set-aside"]
_NAMES: dict[FileKind, str] = {
    "xml": "{folder}/{owner}-{sha256}.xml",
    "pdf": "{folder}/{owner}-{sha256}.pdf",
    "event": "{folder}/{owner}-event-{sha256}.xml",
    "void": "{owner}/voided/{sha256}.xml",
    "set-aside": "set-aside/{owner}-{sha256}",
}
_README = b"""Brazilian fiscal documents, archived by Fiscalstream (format 1). Each file is exactly as it came.

<issuer's tax id>/<YYYY-MM>/<access key>-<SHA-256>.xml        a note
<issuer's tax id>/<YYYY-MM>/<access key>-<SHA-256>.pdf        its printed form
<issuer's tax id>/<YYYY-MM>/<access key>-event-<SHA-256>.xml  a cancellation or a correction
<issuer's tax id>/voided/<SHA-256>.xml                        a voided range of numbers
set-aside/<access key>-<SHA-256>                              a download that failed its checks

The SHA-256 is that of the file's content. A key may have several files, as before and after its authorization.
"""


class DamagedFileError(NeedsOperatorError):
    """A file's content no longer has the SHA-256 in its name."""


class StoredFile(NamedTuple):
    kind: FileKind
    owner: str
    """A well-formed access key. For a voided range, the issuer's tax id."""
    sha256: str
    """In hexadecimal."""

    @classmethod
    def of(cls, kind: FileKind, owner: str, content: bytes) -> Self:
        return cls(kind, owner, hashlib.sha256(content).hexdigest())

    @property
    def name(self) -> str:
        """Such as `11222333000181/2026-12/<access key>-<SHA-256>.xml`."""
        if not (self.owner + self.sha256).isalnum():
            raise ValueError("a file's owner and hash may hold only letters and digits")
        issuer, month = access_key.issuer_and_month(self.owner)
        folder = f"{issuer}/{month or 'undated'}"
        return _NAMES[self.kind].format(folder=folder, owner=self.owner, sha256=self.sha256)


class Archive:
    """Every method raises NeedsOperatorError if the directory or the bucket fails."""

    def __init__(self, url: str) -> None:
        self.storage = Storage(url)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Raises NeedsOperatorError if ARCHIVE_URL is not set."""
        if settings.archive_url is None:
            raise NeedsOperatorError(
                f"{PREFIX}ARCHIVE_URL is not set: set it to file:///an/absolute/path or s3://bucket/path"
            )
        return cls(settings.archive_url)

    async def prepare(self) -> None:
        """Leaves a note on the layout, for whoever opens the archive without Fiscalstream."""
        await self.storage.create_all({"README.txt": _README})

    async def put(self, kind: FileKind, owner: str, content: bytes) -> StoredFile:
        """On return the file outlasts a power cut. One that is there already is left as it is."""
        return (await self.put_all([(kind, owner, content)]))[0]

    async def put_all(self, files: Iterable[tuple[FileKind, str, bytes]]) -> list[StoredFile]:
        """Like `put`, and much faster for a batch of a few hundred."""
        stored = [(StoredFile.of(kind, owner, content), content) for kind, owner, content in files]
        await self.storage.create_all({file.name: content for file, content in stored})
        return [file for file, _ in stored]

    async def get(self, file: StoredFile) -> bytes | None:
        """None if it is missing. Raises DamagedFileError rather than give other bytes than were stored."""
        (content,) = await self.get_all([file])
        if isinstance(content, DamagedFileError):
            raise content
        return content

    async def get_all(self, files: Sequence[StoredFile]) -> list[bytes | DamagedFileError | None]:
        """Like `get`, and much faster for a batch of a few hundred. A damaged file's error is given in its place."""
        contents = await self.storage.get_all([file.name for file in files])
        return [_checked(file, content) for file, content in zip(files, contents, strict=True)]


def _checked(file: StoredFile, content: bytes | None) -> bytes | DamagedFileError | None:
    if content is None or hashlib.sha256(content).hexdigest() == file.sha256:
        return content
    return DamagedFileError(f"{file.name} is damaged in the archive: put a good copy in its place (docs/archive.md)")
