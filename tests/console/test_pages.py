"""The pages of two workers, as HTML."""

import html
import re

import pytest
from yarl import URL

from streams.web.console.addresses import PAGE_SIZE, url
from tests.console.sample_data import (
    BEYOND_A_GAP,
    LATE,
    ODD,
    TAKEN_OVER,
    case_named,
    fake_document,
    reader_of,
    subject_of,
)


@pytest.fixture(scope="module")
async def read(shop):
    return await reader_of(shop)


def links(page, start):
    return [html.unescape(href) for href in re.findall(rf'href="({re.escape(start)}[^"]*)"', page)]


def subjects(page):
    return [URL(link).query["subject"] for link in links(page, url("document") + "?")]


async def through_all_pages(read, path):
    found = []
    while path:
        page = await read(path)
        found += subjects(page)
        following = re.search(r'rel="next" href="([^"]*)"', page)
        path = following and html.unescape(following[1])
    return found


@pytest.mark.parametrize(("page", "query"), [("documents", {}), ("documents", {"kind": "nfce"}), ("attention", {})])
async def test_paging_shows_what_the_api_lists_in_its_order(shop, read, page, query):
    items = await shop.listing(str(URL(f"/v1/{page}").with_query(query)))
    assert len(items) > (PAGE_SIZE if page == "documents" else 5)
    assert await through_all_pages(read, url(page, **query)) == [i.get("document", i)["subject"] for i in items]


async def test_each_count_of_the_overview_leads_to_that_many_documents(read):
    counts = re.findall(r'<a href="([^"]*(?:why|status)=[^"]*)"(?:(?!</a>).)*?>(\d+)<', await read(url()), re.DOTALL)
    assert len(counts) > 15
    for link, count in counts:
        assert len(await through_all_pages(read, html.unescape(link))) == int(count), link


async def test_a_text_that_is_both_an_id_and_a_number_offers_both(read):
    page = await read(url("documents", q="9001"))
    assert subjects(page) == ["shop/nfce/8001/9001"]
    (by_number,) = [link for link in links(page, url("documents")) if link.endswith("by=number")]
    assert set(subjects(await read(by_number))) == {subject_of(LATE), subject_of(TAKEN_OVER)}


async def test_a_number_is_found_as_a_danfe_prints_it_and_filters_narrow_the_search(read):
    assert subjects(await read(url("documents", q=" 000.009.001 ", kind="nfe"))) == [subject_of(TAKEN_OVER)]
    assert "No document matches" in await read(url("documents", q="000.009.001", kind="cte"))


async def test_a_replaced_key_is_held_whether_it_is_pasted_or_found_by_its_number(shop, read):
    reissued = (await shop.documents())[case_named("nfce canceled and issued again").subject]
    (old,) = reissued["other_keys"]
    by_number = url("documents", q=old["number"], by="number", kind="nfce", company_id=reissued["company_id"])
    for path in (url("documents", q=old["access_key"]), by_number):
        assert re.findall(r'class="clearance (\w+)"', await read(path)) == ["hold"]
    assert re.findall(r'class="clearance (\w+)"', await read(url("documents", q=reissued["access_key"]))) == ["release"]


async def test_the_month_shows_a_stray_numbers_gap_as_one_range(read):
    page = await read(url("month", month="2025-03"))
    assert f">no. {ODD.number + 1}\N{EN DASH}{BEYOND_A_GAP.number - 1}<" in page
    assert "999,990,996 numbers missing" in page
    assert "No number was used" in await read(url("month", month="2001-01"))


async def test_a_document_shows_its_substitute_its_notices_and_its_other_keys(shop, read):
    replaced = case_named("nfse substituted")
    page = await read(url("document", subject=replaced.subject))
    assert "E-mail failed" in page
    substitute = (await shop.view(f"/v1/documents/{replaced.subject}"))[1]["substituted_by"]
    (expected,) = await shop.listing(f"/v1/documents?access_key={substitute}")
    (link,) = links(page, url("documents", q=substitute))
    assert f"<h1>{expected['id']}</h1>" in await read(link)

    again = case_named("nfce canceled and issued again").subject
    (other,) = (await shop.view(f"/v1/documents/{again}"))[1]["other_keys"]
    assert other["access_key"] in (await read(url("document", subject=again))).partition("other-keys")[2].replace(
        " ", ""
    )


async def test_a_notice_about_another_companys_document_of_the_same_id_is_not_shown(shop, read):
    ours, theirs = fake_document("cte", 9100), fake_document("cte", 9100)
    theirs.renumber()
    await shop.play([ours.result("authorized"), ours.email(), theirs.email(failure="Caixa cheia")])
    await shop.settle()
    page = await read(url("document", subject=subject_of(ours)))
    assert ("E-mail sent" in page, "E-mail failed" in page) == (True, False)


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("documents?issuer_tax_id=123", 400, "a CNPJ of 14 characters"),
        ("documents?cursor=x", 400, "is damaged"),
        ("documents?q=" + "x" * 300, 400, "longer than 256"),
        ("documents?q=%ff%00&page=1&self=1", 200, "No document matches"),
        ("attention?why=boredom", 400, "not valid"),
        ("month?month=2025-13", 400, "YYYY-MM"),
        ("month?month=9999-12", 200, "No number was used"),
        ("month.csv?month=x", 400, "YYYY-MM"),
        ("notices?app=nobody", 200, "Nothing matches"),
        ("dead-letters?app=nobody", 200, "Nothing matches"),
        ("document", 400, "not valid"),
        ("document?subject=shop/nfe/1/none", 404, "Document not found"),
        ("nowhere", 404, "no such page"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_request_that_finds_nothing_or_makes_no_sense_gets_a_page_that_says_so(read, path, status, said):
    assert said in await read(url(path), status)


async def test_a_history_of_ten_thousand_events_with_huge_payloads_is_a_small_page(shop, read):
    busy = fake_document("cte", 9200)
    await shop.play([busy.result("authorized", Extra="<" * 200_000) for _ in range(5)])
    await shop.play([busy.result("authorized") for _ in range(9995)], at_once=64)
    await shop.settle(timeout=300)
    page = await read(url("document", subject=subject_of(busy)))
    assert len(page) < 300_000
    assert (page.count("<pre"), page.count("only the start")) == (PAGE_SIZE, 5)
    (following,) = links(page, url("document", subject=subject_of(busy)) + "&amp;cursor")
    events = re.findall(r"Payload of cte.authorized · (\d+)", page + await read(following))
    history = (await shop.view(f"/v1/history/{subject_of(busy)}?limit={2 * PAGE_SIZE}"))[1]["items"]
    assert events == [entry["event_id"] for entry in history]
