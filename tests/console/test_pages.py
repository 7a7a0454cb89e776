"""The pages of two workers, as HTML."""

import html
import re
from functools import partial
from itertools import pairwise

import pytest
from yarl import URL

from streams.web.console.addresses import PAGE_SIZE, url
from tests.console.sample_data import (
    BEYOND_A_GAP,
    ISSUER,
    LATE,
    ODD,
    REJECTED,
    TAKEN_OVER,
    case_named,
    fake_document,
    reader_of,
    subject_of,
)
from tests.support.access import session_of
from tests.support.stack import API_TOKEN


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


@pytest.mark.parametrize(
    ("page", "query"), [("documents", {}), ("documents", {"kind": "nfce"}), ("attention", {"order": "urgent"})]
)
async def test_paging_shows_what_the_api_lists_in_its_order(shop, read, page, query):
    items = await shop.listing(str(URL(f"/v1/{page}").with_query(query)))
    assert len(items) > (PAGE_SIZE if page == "documents" else 5)
    assert await through_all_pages(read, url(page, **query)) == [i.get("document", i)["subject"] for i in items]


async def test_each_count_of_the_overview_leads_to_that_many_documents(read):
    counts = re.findall(r'<a href="([^"]*(?:why|status)=[^"]*)"(?:(?!</a>).)*?>(\d+)<', await read(url()), re.DOTALL)
    assert len(counts) > 15
    for link, count in counts:
        assert len(await through_all_pages(read, html.unescape(link))) == int(count), link


async def test_a_text_that_is_both_an_id_and_a_number_lists_both(read):
    by_id, *by_number = subjects(await read(url("documents", q="9001")))
    assert (by_id, set(by_number)) == ("shop/nfce/8001/9001", {subject_of(LATE), subject_of(TAKEN_OVER)})


@pytest.mark.parametrize(
    "text", [" 000.009.001 ", "Nº 9001", "n° 9.001", "no. 9001", "ped-009001", "45.723.174/0001-10"]
)
async def test_a_document_is_found_as_people_write_its_number_its_id_or_its_issuer(read, text):
    assert subjects(await read(url("documents", q=text, kind="nfe"))) == [subject_of(TAKEN_OVER)]


async def test_the_filter_that_hides_a_match_is_named_and_can_be_dropped(read):
    page = await read(url("documents", q=TAKEN_OVER.id, kind="cte", month="2025-03"))
    assert (subjects(page), re.findall("<b>(.*?)</b>", page.partition('id="hidden"')[2])) == ([], ["Kind"])
    (without,) = links(page, html.escape(url("documents", q=TAKEN_OVER.id, month="2025-03")))
    assert subjects(await read(without)) == [subject_of(TAKEN_OVER)]


async def test_days_of_issue_narrow_the_list(read):
    wanted = partial(url, "documents", issuer_tax_id=ISSUER, kind="nfe")
    assert subjects(await read(wanted(issued_from="2025-03-14", issued_to="2025-03-14"))) == [subject_of(TAKEN_OVER)]
    assert subjects(await read(wanted(issued_from="2025-03-15"))) == []


async def test_each_page_of_a_list_leads_back_to_the_one_before(read):
    def following(page, rel):
        return next(map(html.unescape, re.findall(rf'rel="{rel}" href="([^"]*)"', page)), None)

    pages = [await read(url("documents"))]
    while path := following(pages[-1], "next"):
        pages.append(await read(path))
    assert (len(pages) > 3, following(pages[0], "prev")) == (True, None)
    for before, page in pairwise(pages):
        assert subjects(await read(following(page, "prev"))) == subjects(before)


@pytest.mark.parametrize("path", ["documents", "attention", "month", "month.zip", "actions"])
async def test_a_bad_filter_keeps_the_form_and_marks_its_field_in_the_readers_language(shop, path):
    headers = await session_of(shop, API_TOKEN) | {"Accept-Language": "pt"}
    status, page = await shop.view(url(path, issuer_tax_id="45.723.174/0001-11", app="shop"), None, headers)
    marked = re.findall(r'<input name="(\w+)" value="([^"]*)"[^>]* aria-invalid', page)
    assert (status, marked) == (400, [("issuer_tax_id", "45.723.174/0001-11")])
    assert ('name="app" value="shop"' in page, "erro de digitação" in page) == (True, True)


async def test_a_failed_email_shows_to_whom_and_why_and_leads_to_its_document(read):
    page = await read(url("notices", event_type="email.failed"))
    assert [
        text for text in ("badge bad", ">compras@cliente.example<", ">Caixa postal inexistente<") if text not in page
    ] == []
    assert (
        "Caixa postal inexistente" in (await read(links(page, url("documents") + "?")[0])).partition('id="timeline"')[2]
    )


async def test_a_dead_letter_names_its_document_and_advises_a_replay_only_where_one_can_work(shop, read):
    new, cut = fake_document("nfce", 9400), fake_document("nfce", 9401)
    whole = cut.result("authorized")
    await shop.play([new.result("authorized", Status="Inventada"), whole._replace(body=whole.body[:-9])])
    await shop.settle()
    pages = [await read(url("dead-letters", subject=subject_of(one))) for one in (new, cut)]
    assert list(map(subjects, pages)) == [[subject_of(new)], [subject_of(cut)]]
    assert ["dead-letters replay" in page for page in pages] == [True, False]
    assert "cut short" in pages[1]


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
        ("documents?q=" + "x" * 300, 400, "too long"),
        ("documents?q=45.723.174/0001-11", 200, "is it a typo?"),
        (f"documents?q={LATE.key[:43]}{(int(LATE.key[43]) + 1) % 10}", 200, "has a typo"),
        (f"documents?q={LATE.key[1:]}", 200, "not a whole access key"),
        ("documents?issued_from=2025-03-02&issued_to=2025-03-01", 400, "before the first day"),
        ("documents?issued_from=2025-02-30", 400, "YYYY-MM-DD"),
        ("actions?list=other", 400, "not valid"),
        ("month?cursor=x", 400, "is damaged"),
        ("month-documents?kind=x", 400, "not valid"),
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


async def test_attention_gives_every_flags_advice_says_what_is_overdue_and_keeps_to_a_month(march):
    twice = fake_document("nfce", 20)
    await march.play([twice.result("contingency_issued"), twice.result("rejected", reason="539 - Duplicidade")])
    read = await reader_of(march)
    page = await read(url("attention", month="2025-03"))
    row = page.partition("<tbody>")[2].partition("</tr>")[0]
    assert subjects(page) == [subject_of(twice), subject_of(REJECTED)]
    assert [text for text in ("The goods have left", "Look the number up", "Overdue") if text not in row] == []
    other = await read(url("attention", month="2025-04"))
    assert (subjects(other), "All <b>0</b>" in other) == ([], True)
