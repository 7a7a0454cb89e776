"""Decides for each file whether it is taken, skipped or an error."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fiscalstream import limits, xmlfiles
from fiscalstream.delivery import Delivery
from fiscalstream.errors import BadRequestError
from fiscalstream.importing import formats
from fiscalstream.importing.json_files import BadLine, read_json
from fiscalstream.importing.sources import STDIN_NAME, File, Unreadable
from fiscalstream.importing.summary import Summary
from fiscalstream.xmlfiles import Event, Note, Skipped, VoidedRange


class Proof(NamedTuple):
    """A note, an event or a voided range, and the file that it was found in."""

    found: Note | Event | VoidedRange
    content: bytes


class Reader:
    """Calls `complain` with one line for each bad file or line, and goes on."""

    def __init__(self, app: str, complain: Callable[[str], None], *, has_one_path: bool) -> None:
        self.summary = Summary()
        self._app, self._complain, self._has_one_path = app, complain, has_one_path
        self._refused: defaultdict[formats.Format, list[str]] = defaultdict(list)

    def read(self, files: Iterable[File | Unreadable]) -> Iterator[Delivery | Proof]:
        for file in files:
            if isinstance(file, Unreadable):
                self._fail(file)
                continue
            try:
                yield from self._read(file)
            except BadRequestError as error:
                self._fail(Unreadable(file.name, str(error)))
            except OSError as error:
                self._fail(Unreadable.of(file.name, error))
        for format, names in self._refused.items():
            self.summary.bad_files += len(names)
            these = f"{names[0]} is" if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more are"
            self._complain(f"{these} in a format that cannot be imported ({format.name}): {format.fix}")

    def _read(self, file: File) -> Iterator[Delivery | Proof]:
        if file.format is formats.XML:
            yield from self._read_xml(file)
        elif file.format is formats.JSON:
            yield from self._read_json(file)
        elif file.format is formats.EMPTY and (file.is_named or formats.is_named_as_readable(file.name)):
            raise BadRequestError("is empty: check the export that made it")
        elif _is_expected_to_hold_documents(file):
            self._refused[file.format].append(file.name)
        else:
            self.summary.skipped[file.format.name] += 1

    def _read_json(self, file: File) -> Iterator[Delivery]:
        where = "" if file.is_named and self._has_one_path else f"{file.name}: "
        for line in read_json(file.content, file.head, self._app):
            if isinstance(line, BadLine):
                self.summary.bad_lines += 1
                self._complain(f"{where}{line}")
                continue
            self.summary.good_lines += 1
            if line.own_issuer:
                self.summary.issuers_with_results.add(line.own_issuer)
            yield line.delivery

    def _read_xml(self, file: File) -> Iterator[Proof]:
        content = file.content.read(limits.IMPORTED_XML_BYTES + 1)
        if len(content) > limits.IMPORTED_XML_BYTES:
            raise BadRequestError(f"is over {limits.IMPORTED_XML_BYTES >> 20} MiB: export one document to a file")
        try:
            everything = xmlfiles.read(content)
        except xmlfiles.DamagedFileError as error:
            raise BadRequestError(f"is damaged ({error}): get the file again") from None
        if everything == [Skipped("not_xml")]:  # such as a login page, saved in place of the note
            raise BadRequestError("is damaged (it is not XML, despite its name): get the file again")
        proofs = [Proof(found, content) for found in everything if not isinstance(found, Skipped)]
        if len(proofs) * len(content) > limits.IMPORTED_XML_COPIES_BYTES:
            raise BadRequestError(f"holds {len(proofs):,} documents, too many for its size: export one to a file")
        self.summary.skipped.update(found.cause for found in everything if isinstance(found, Skipped))
        for proof in proofs:
            self.summary.count(proof.found)
            yield proof

    def _fail(self, file: Unreadable) -> None:
        self.summary.bad_files += 1
        self._complain(str(file))


def _is_expected_to_hold_documents(file: File) -> bool:
    """Folders of notes also hold PDFs, spreadsheets and read-me files, and those are no error."""
    if file.format is formats.TEXT:
        return file.name == STDIN_NAME
    return file.is_named or file.format.may_hide_documents
