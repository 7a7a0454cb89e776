"""Downloading into a file, which is replaced only by a whole download."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import aiohttp
from rich.filesize import decimal
from yarl import URL

from fiscalstream import Client, subjects
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.settings import Settings
from fiscalstream_cli import output

_SILENT_SECONDS = 600  # a workbook comes only once it is whole, and a proxy may buffer any file


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """What is written takes the place of `file` at the end. `file` is untouched if the block raises."""
    try:
        with TemporaryDirectory(prefix=".fiscalstream-", dir=file.parent) as beside:
            with (partial := Path(beside, "partial")).open("wb") as written:
                yield written
                written.flush()
                os.fsync(written.fileno())
            partial.replace(file)
    except OSError as error:
        raise NeedsOperatorError(f"cannot write {output.plain(file)} ({error.strerror}): choose another") from None


def report_saved(file: Path, size: int, *, as_json: bool) -> None:
    if as_json:
        output.print_json({"file": output.plain(file), "bytes": size})
    else:
        output.console().print(f"Saved {output.plain(file)} ({decimal(size)}).")


async def save_month(settings: Settings, file: Path, month: str, filters: Mapping[str, str | None]) -> int:
    """In the form that the file's name asks for. Returns the size."""
    form = file.suffix.lower()
    if form not in (".csv", ".xlsx", ".zip"):
        raise BadRequestError("the file's name must end in .zip, .xlsx or .csv")
    base, given = str(URL(settings.api_url)).rstrip("/"), {k: v for k, v in filters.items() if v is not None}
    url = URL(f"{base}/v1/months/{subjects.join(month)}{form}", encoded=True).with_query(given)
    headers = {"Authorization": f"Bearer {settings.required_api_token()}"}
    timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=_SILENT_SECONDS)
    with replacing(file) as written, output.progress() as progress:
        task = progress.add_task("Downloading", total=None)
        async with Client(settings) as client:
            await client.feed()  # it waits out a recovery, and explains a wrong address or token
        try:
            async with aiohttp.request("GET", url, headers=headers, timeout=timeout, allow_redirects=False) as answer:
                await _require_success(answer)
                async for chunk in answer.content.iter_any():
                    written.write(chunk)
                    progress.update(task, description=f"Downloading {decimal(written.tell())}")
        except (aiohttp.ClientError, TimeoutError):
            raise TryAgainError("the export broke off, so nothing was saved: try again") from None
        return written.tell()


async def _require_success(answer: aiohttp.ClientResponse) -> None:
    if answer.status != 200:
        detail = f"the export was answered with {answer.status}: try again"
        if answer.content_type == "application/problem+json":
            detail = output.plain((await answer.json())["detail"])
        raise (BadRequestError if answer.status < 500 else TryAgainError)(detail)
