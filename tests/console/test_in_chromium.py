import csv
import zipfile
from functools import partial

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from fiscalstream import subjects
from streams.web.console.addresses import url
from tests.console.sample_data import LATE, SCRIPT, TAKEN_OVER, case_named, fake_document, subject_of
from tests.console.visits import PHONE, sign_in, visit

HOSTILE = url("document", subject=subjects.join("shop", "dce", "8001", SCRIPT))
PAGES = [
    *map(url, ("", "attention", "documents", "notices", "dead-letters", "expect")),
    url("month", month="2025-03"),
    url("month-documents", month="2025-03"),
    url("document", subject=case_named("nfe denied on verification").subject),
    HOSTILE,
]
TOO_SMALL_TO_TAP = """
    [...document.querySelectorAll("a, button, summary, select, input:not([type=checkbox]), .tick-area")]
    .filter((one) => one.checkVisibility() && Math.min(one.offsetWidth, one.offsetHeight) < 40)
    .map((one) => one.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def visitor(browser, shop):
    return partial(visit, browser, shop.worker)


@pytest.fixture(scope="module")
async def page(visitor):
    async with visitor() as signed_in:
        await signed_in.goto("/")
        await sign_in(signed_in)
        yield signed_in


async def test_no_page_opens_before_signing_in_or_after_signing_out(visitor):
    async with visitor() as page:
        for path in [url("month.csv"), url("attention")]:
            await page.goto(path)
            assert await page.locator("h1").all_inner_texts() == ["Sign in"]
        await page.get_by_label("Access token").fill("not-the-token")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("wrong, revoked or expired")

        await sign_in(page)
        await expect(page.locator("h1")).to_have_text("Attention")
        assert await page.evaluate("document.cookie") == ""
        await page.get_by_role("button", name="Sign out").click()
        await expect(page.locator("h1")).to_have_text("Sign in")
        await page.go_back()
        await expect(page.locator("h1")).to_have_text("Sign in")


async def test_a_pasted_key_opens_its_document_by_keyboard_and_the_timeline_tells_what_happened(page):
    await page.goto(url())
    for _ in ("the link past the header", "the name", "the box"):
        await page.keyboard.press("Tab")
    await page.keyboard.insert_text("NFe " + " ".join(LATE.key[n : n + 4] for n in range(0, 44, 4)))
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_have_text(LATE.id)
    await expect(page.locator("#status .badge")).to_have_text("Canceled")
    await expect(page.locator("#clearance .clearance")).to_have_text("Hold")
    await expect(page.locator("#timeline h3")).to_have_text(["NFC-e canceled", "NFC-e authorized", "NFC-e authorized"])
    await expect(page.locator("#timeline .tags")).to_have_text(
        ["Version 1", "Came late Version 2", "Came late Changed nothing"]
    )
    await page.locator("#timeline summary").first.press("Enter")
    await expect(page.locator("#timeline pre:visible")).to_contain_text('"nfeStatus": "Cancelada"')


async def test_a_cancellation_that_came_first_is_shown_as_applied_with_the_result(page):
    await page.goto(url("document", subject=f"shop/nfe/{TAKEN_OVER.key}"))
    await page.get_by_role("link", name="Open the document that took it over").click()
    await expect(page.locator("#timeline .tags")).to_have_text(
        ["Applied with the result", "Came late Version 1", "Version 2", "Changed nothing"]
    )


async def test_a_flag_is_explained_with_what_to_do(page):
    await page.goto(url())
    await page.get_by_role("link", name="Issued offline, then rejected").click()
    await page.get_by_role("link", name=subjects.split(case_named("nfce offline then rejected").subject)[-1]).click()
    await expect(page.locator(".callout")).to_contain_text("the goods have left")
    await expect(page.locator(".callout")).to_contain_text("What to do: Correct the cause")


async def test_an_id_that_a_browser_would_resolve_as_a_path_still_opens(page):
    await page.goto(url("documents", q=".."))
    await page.get_by_role("link", name="..", exact=True).click()
    await expect(page.locator("h1")).to_have_text("..")


async def test_the_month_downloads_in_both_forms_as_typed_in_the_filter(page, shop):
    async def download(name):
        async with page.expect_download() as started:
            await page.get_by_role("button", name=name).click()
        return await (await started.value).path()

    await page.goto(url("month", month="2025-04"))
    await page.get_by_label("Month", exact=True).fill("2025-03")
    text = (await download("CSV")).read_text("utf-8-sig")
    statuses = {row["access_key"]: row["status"] for row in csv.DictReader(text.splitlines())}
    assert statuses[LATE.key] == statuses[TAKEN_OVER.key] == "canceled"
    assert text.splitlines() == (await shop.view("/v1/months/2025-03.csv"))[1].lstrip("\ufeff").splitlines()
    with zipfile.ZipFile(await download("Excel")) as workbook:
        assert LATE.key.encode() in b"".join(map(workbook.read, workbook.namelist()))


async def test_script_in_an_id_a_reason_and_a_link_stays_text_even_without_the_policy(visitor):
    async with visitor(bypass_csp=True) as page:
        await page.goto("/")
        await sign_in(page)
        lists = [url("documents", q=SCRIPT), url("attention"), url("notices"), url("dead-letters")]
        for path in [*lists, url("documents", kind=SCRIPT, app=SCRIPT), url("notices", event_type=SCRIPT), HOSTILE]:
            await page.goto(path)
            assert await page.evaluate("window.ran") is None
            assert await page.locator("body script, main img, [onerror]").count() == 0
            assert path not in lists or SCRIPT in await page.locator("main").text_content()
        await expect(page.locator("h1")).to_have_text(SCRIPT)
        await expect(page.locator("#status bdi")).to_have_text(SCRIPT)
        await expect(page.locator("#facts")).to_contain_text("javascript:window.ran=1")
        leaving = await page.locator("a:not([href^='/console/'], [href='#main'])").all()
        assert [await link.get_attribute("href") for link in leaving] == [
            "https://files.example/" + SCRIPT.replace(" ", "/")
        ]


async def test_following_a_vendors_link_sends_no_referrer_and_no_cookie(page, shop):
    seen = []

    async def file(request):
        seen.append(request.headers)
        return web.Response(text="the DACTE")

    async with RawTestServer(file) as vendor:
        freight = fake_document("cte", 9300)
        await shop.play([freight.result("authorized", LinkDacte=str(vendor.make_url("/dacte")))])
        await shop.settle()
        await page.goto(url("document", subject=subject_of(freight)))
        async with page.expect_popup() as opened:
            await page.get_by_role("link", name="PDF").click()
        async with await opened.value as tab:
            await expect(tab.locator("body")).to_have_text("the DACTE")
            assert await tab.evaluate("window.opener") is None
    assert {"Referer", "Cookie"}.isdisjoint(seen[0])


@pytest.mark.parametrize(
    ("has_script", "issued", "zone"),
    [(True, "14/03/2025, 11:30:00", "America/Manaus"), (False, "14/03/2025 12:30:00", "America/Sao_Paulo")],
)
async def test_times_are_in_the_readers_zone_and_without_script_in_a_named_one(visitor, has_script, issued, zone):
    async with visitor(locale="pt-BR", timezone_id="America/Manaus", java_script_enabled=has_script) as page:
        await page.goto(url("document", subject=subject_of(LATE)))
        await sign_in(page)
        await expect(page.locator("#facts time").first).to_have_text(issued)
        await expect(page.locator("footer")).to_have_text(f"Horários no fuso {zone}")


async def test_on_a_phone_every_page_fits_and_can_be_tapped_in_both_languages(visitor):
    async with visitor(locale="pt-BR", **PHONE) as page:
        await page.goto("/")
        await sign_in(page)
        for tag, switch in (("pt-BR", "English"), ("en", "Português")):
            for path in PAGES:
                assert (await page.goto(path)).status == 200
                shown = "[document.documentElement.lang, document.documentElement.scrollWidth]"
                assert await page.evaluate(shown) == [tag, 360], path
                assert await page.evaluate(TOO_SMALL_TO_TAP) == [], path
            before = page.url
            await page.get_by_role("link", name=switch).click()
            await expect(page.locator("html")).not_to_have_attribute("lang", tag)
            assert page.url == before

        await page.goto(url("attention", why="email_failed"))
        await expect(page.locator(".chips [aria-current]")).to_be_in_viewport(ratio=1)


async def test_a_list_has_a_way_back_and_after_back_its_form_matches_it(page):
    rows = page.locator("tbody .name")
    await page.goto(url("documents", status="authorized"))
    first = await rows.all_inner_texts()
    await page.get_by_role("link", name="Next page").click()
    await page.get_by_role("link", name="Previous page").click()
    await expect(rows).to_have_text(first)

    await page.get_by_label("Status").select_option("rejected")
    await page.get_by_role("searchbox").fill("nothing like it")
    await page.get_by_role("button", name="Filter").click()
    await expect(rows).to_have_count(0)
    await page.go_back()
    await expect(rows).to_have_text(first)
    await expect(page.get_by_label("Status")).to_have_value("authorized")
    await expect(page.get_by_role("searchbox")).to_have_value("")

    await rows.first.click()
    await page.get_by_role("button", name="Back").click()
    await expect(rows).to_have_text(first)
