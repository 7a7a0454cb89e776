"""What commands print: tables for people, JSON for scripts, and progress beside either."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import orjson
import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

Json = Annotated[bool, typer.Option("--json", help="Print JSON, one value to a line.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
_WIDE_ENOUGH = 10_000


def console() -> Console:
    """Text is printed as it is, never read as markup. In a pipe no line is folded."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _WIDE_ENOUGH)


def plain(value: object) -> str:
    """Untrusted text, with control characters escaped so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in ("" if value is None else str(value)))


def counted(count: int, one: str, other: str) -> str:
    """Such as `1 delivery` or `1,200 deliveries`."""
    from babel import Locale, numbers  # here, so that commands that count nothing start sooner

    english = Locale("en")
    return f"{numbers.format_decimal(count, locale=english)} {one if english.plural_form(count) == 'one' else other}"


def print_json(value: object) -> None:
    sys.stdout.buffer.write(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE))
    sys.stdout.buffer.flush()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A cell is folded, never cut: half an access key is of no use."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console().print(table)


def progress() -> Progress:
    """On standard error, and only on a terminal."""
    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """A table of names and values. Empty values are left out."""
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in fields:
        if value not in (None, ""):
            table.add_row(Text(name), Text(plain(value)))
    console().print(table)


def remark(text: str) -> None:
    """One line on standard error, so that it stays out of piped output."""
    print(plain(text), file=sys.stderr, flush=True)
