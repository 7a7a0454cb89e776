"""The tables of docs/ that come from the code. `python -m tests.reference` rewrites them."""

import re
from pathlib import Path

from fiscalstream.settings import AppSettings, Settings
from fiscalstream.vendor.catalogue import EVENT_TYPES

DOCS = Path(__file__).parent.parent / "docs"
_BECOMES = {"result": "fact", "keyed": "fact, by key", "notice": "notice"}


def events():
    yield from ("| Event type | Meaning | Becomes |", "|---|---|---|")
    for event in EVENT_TYPES.values():
        yield f"| `{event.name}` | {event.meaning} | {_BECOMES[event.becomes]} |"


def settings():
    yield from ("| Name | Default | Meaning |", "|---|---|---|")
    for prefix, model in (("APPS__<APP>__", AppSettings), ("", Settings)):
        for name, field in model.model_fields.items():
            if name != "apps":
                default = "" if field.is_required() or field.default is None else f"`{field.default}`"
                yield f"| `{prefix}{name.upper()}` | {default} | {field.description} |"


def regenerated(text):
    def table(marker):
        return "\n".join([marker[1], *TABLES[marker[2]](), "<!-- end -->"])

    return re.sub(r"(<!-- generated: (\w+) -->).*?<!-- end -->", table, text, flags=re.DOTALL)


TABLES = {"events": events, "settings": settings}
PAGES = [DOCS / "lifecycle.md", DOCS / "settings.md"]

if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page.read_text()))
