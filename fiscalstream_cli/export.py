"""Downloading a month's export into a file."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from rich.filesize import decimal
from yarl import URL

from fiscalstream import Client, subjects
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.settings import Settings, load_settings
from fiscalstream_cli import output

_SILENT_SECONDS = 600  # a proxy may buffer the whole file before it sends a byte


def save(file: Path, month: str, filters: dict[str, str | None]) -> int:
    """Returns the size. `file` is replaced only by a whole export, and is untouched if this raises."""
    form = file.suffix.lower()
    if form not in (".csv", ".xlsx"):
        raise BadRequestError("the file's name must end in .xlsx or .csv")
    settings, path = load_settings(), f"/v1/months/{subjects.join(month)}{form}"
    try:
        with TemporaryDirectory(prefix=".fiscalstream-", dir=file.parent) as beside, output.progress() as progress:
            task, partial = progress.add_task("Downloading", total=None), Path(beside, file.name)
            with partial.open("wb") as written:

                def keep(chunk: bytes) -> None:
                    written.write(chunk)
                    progress.update(task, description=f"Downloading {decimal(written.tell())}")

                asyncio.run(_download(settings, path, filters, keep))
                written.flush()
                os.fsync(written.fileno())
            return partial.replace(file).stat().st_size
    except OSError as error:
        raise NeedsOperatorError(f"cannot write {output.plain(file)} ({error.strerror}): choose another") from None


async def _download(
    settings: Settings, path: str, filters: dict[str, str | None], keep: Callable[[bytes], None]
) -> None:
    async with Client(settings) as client:
        await client.feed()  # it waits out a recovery, and explains a wrong address or token
    given = {name: value for name, value in filters.items() if value is not None}
    url = URL(str(URL(settings.api_url)).rstrip("/") + path, encoded=True).with_query(given)
    headers = {"Authorization": f"Bearer {settings.required_api_token()}"}
    timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=_SILENT_SECONDS)
    try:
        async with aiohttp.request("GET", url, headers=headers, timeout=timeout, allow_redirects=False) as answer:
            if answer.status != 200:
                detail = f"the export was answered with {answer.status}: try again"
                if answer.content_type == "application/problem+json":
                    detail = output.plain((await answer.json())["detail"])
                raise (BadRequestError if answer.status < 500 else TryAgainError)(detail)
            async for chunk in answer.content.iter_any():
                keep(chunk)
    except (aiohttp.ClientError, TimeoutError):
        raise TryAgainError("the export broke off, so nothing was saved: try again") from None
