"""The tables of docs/ that come from the code. `python -m tests.reference` rewrites them."""

import re
from pathlib import Path

from fiscalstream.lifecycle.codes import CANCEL_REFUSALS, REJECTIONS, Meaning
from fiscalstream.settings import BY_APP, AppSettings, Settings
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS

DOCS = Path(__file__).parent.parent / "docs"
_BECOMES = {"result": "fact", "keyed": "fact, by key", "notice": "notice"}


def events():
    yield from ("| Event type | Meaning | Becomes |", "|---|---|---|")
    for event in EVENT_TYPES.values():
        yield f"| `{event.name}` | {event.meaning} | {_BECOMES[event.becomes]} |"


def codes():
    yield from ("| Kind | Exists already | Denied, which uses up the number | Canceled already |", "|---|---|---|---|")
    for kind in KINDS.values():
        denied = [code for code, meaning in REJECTIONS[kind.name].items() if meaning is Meaning.DENIED]
        exists = [code for code in REJECTIONS[kind.name] if code not in denied]
        yield f"| {kind.tipo} | {', '.join(exists)} | {', '.join(denied)} | {', '.join(CANCEL_REFUSALS[kind.name])} |"


def settings():
    yield from ("| Name | Default | Meaning |", "|---|---|---|")
    for prefix, model in (("APPS__<APP>__", AppSettings), ("", Settings)):
        for name, field in model.model_fields.items():
            if name not in BY_APP:
                default = "" if field.is_required() or field.default is None else f"`{field.default}`"
                yield f"| `{prefix}{name.upper()}` | {default} | {field.description} |"


def regenerated(text):
    def table(marker):
        return "\n".join([marker[1], *TABLES[marker[2]](), "<!-- end -->"])

    return re.sub(r"(<!-- generated: (\w+) -->).*?<!-- end -->", table, text, flags=re.DOTALL)


TABLES = {"codes": codes, "events": events, "settings": settings}
PAGES = [DOCS / "lifecycle.md", DOCS / "settings.md"]

if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page.read_text()))
