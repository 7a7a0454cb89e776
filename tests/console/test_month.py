"""The page where a month is closed."""

import html
import re
from dataclasses import replace
from datetime import UTC, datetime

from fiscalstream.times import month_in_sao_paulo
from streams.web.console.addresses import url
from streams.web.console.pages import month
from tests.console.sample_data import ISSUER, REJECTED, START, archive_xml, fake_document, reader_of, subject_of
from tests.console.test_pages import links, subjects, through_all_pages

MARCH = url("month", month="2025-03")


def obstacles(page):
    return {name: int(n) for name, n in re.findall(r'(?s)<li data-key="(\w+)"><a.*?<strong>(\d+)<', page)}


async def test_every_count_equals_the_list_that_it_links_to(shop):
    read = await reader_of(shop)
    page = await read(url("month", month=month_in_sao_paulo(START)))
    counts = re.findall(r'(?s)<a [^>]*href="(/console/(?:month-documents|attention)\?[^"]*)"[^>]*>(.*?)</a>', page)
    assert len(counts) > 10
    for link, label in counts:
        label, listed = re.sub("<.*?>", "", label), len(await through_all_pages(read, html.unescape(link)))
        if "· series" in label or not re.search(r"\d", label):  # a series' name, beside its counts by status
            row = page.partition(link)[2].partition("</tr>")[0]
            assert listed == sum(map(int, re.findall(r": (\d+)</span>", row))), link
        else:
            assert listed == int(re.search(r"\d+", label)[0]), link


async def test_a_month_shows_its_amounts_and_each_gap_with_its_cause(march):
    doubtful = fake_document("nfe", 8)
    await march.play([doubtful.result("rejected", reason="539 - Duplicidade")])
    page = await (await reader_of(march))(MARCH)
    assert obstacles(page) == {"open": 2, "gaps": 3, "doubtful": 1, "xml": 1}
    assert [text for text in ("R$1,200.50", "R$80.00", "Loja de Exemplo Ltda", "10 Apr 2025") if text not in page] == []
    gaps = re.findall(r'(?s)<li data-key="(\d+ \w+)">(.*?)</li>', page)
    assert [(key, subjects(row), "/console/void" in row) for key, row in gaps] == [
        ("2 rejected", [subject_of(REJECTED)], True),
        ("3 never_seen", [], True),
        ("8 doubtful", [subject_of(doubtful)], False),
    ]


async def test_clear_keeps_the_month(march):
    page = await (await reader_of(march))(url("month", month="2025-03", issuer_tax_id=ISSUER))
    assert f'<a href="{MARCH}">Clear</a>' in page


async def test_the_verdict_is_of_all_books_whichever_page_is_shown(march, monkeypatch):
    monkeypatch.setattr(month, "PAGE_SIZE", 1)
    await march.play([fake_document("cte", n).result("authorized") for n in (1, 3)])  # a gap that nothing can void
    read = await reader_of(march)
    first = await read(MARCH)
    second = await read(*links(first, MARCH + "&amp;cursor"))
    assert ["NF-e · series 1" in page for page in (first, second)] == [False, True]
    assert obstacles(first) == obstacles(second) == {"open": 1, "gaps": 3, "doubtful": 0, "xml": 3}


async def test_a_month_that_is_not_over_is_not_called_ready(march):
    today = replace(fake_document("nfce", 1), issued=datetime.now(UTC))
    await march.play([today.result("authorized")])
    await archive_xml(march, today)
    assert "the month is not over" in await (await reader_of(march))(url("month"))


async def test_an_issuer_shows_by_its_name_and_by_its_cnpj_too_once_a_branch_shares_that_name(march):
    read = await reader_of(march)
    assert "<small>Loja de Exemplo Ltda</small>" in await read(url("attention"))
    branch = replace(fake_document("nfe", 30), tax_id="11222333000181")
    await march.play([branch.result("authorized")])
    await archive_xml(march, branch)
    assert "<small>Loja de Exemplo Ltda · 45.723.174/0001-10</small>" in await read(url("attention"))
