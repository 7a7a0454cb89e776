import re

import pytest

from fiscalstream.models import FLAGS
from fiscalstream.tffiscal.values import Why
from tests.reference import DOCS, PAGES, regenerated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert "<!-- generated" in page.read_text()
    assert regenerated(page.read_text()) == page.read_text(), "run `python -m tests.reference`"


@pytest.mark.parametrize(("page", "names"), [("topics.md", list(Why)), ("lifecycle.md", FLAGS)])
def test_every_code_is_explained(page, names):
    assert [name for name in names if f"| `{name}` |" not in (DOCS / page).read_text()] == []


@pytest.mark.parametrize("page", [*sorted(DOCS.glob("*.md")), DOCS.parent / "README.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
