"""Two people at once, on two workers: one at a desk in English, and one on a phone in Portuguese."""

import csv
from contextlib import asynccontextmanager
from typing import NamedTuple

import pytest
from playwright.async_api import Page, expect

from streams.web.console.addresses import url
from streams.web.console.language import LANGUAGES, Texts
from tests.console.sample_data import REJECTED, SOLD, WITHOUT_XML, archive_xml, fake_document, subject_of
from tests.console.visits import PHONE, refresh, visit
from tests.support.access import call, new_token, session_of


class Person(NamedTuple):
    name: str
    page: Page
    t: Texts

    async def open(self, section):
        await self.page.locator(".sections").get_by_role("link", name=self.t(f"nav.{section}")).click()

    async def press(self, text, within=None):
        await (within or self.page).get_by_role("button", name=self.t(text), exact=True).click()

    async def type(self, text, value, within=None):
        await (within or self.page).get_by_label(self.t(text)).fill(value)

    def tick(self, document):
        return self.page.get_by_label(self.t("dismiss.tick", name=document.id))

    def row(self, text):
        return self.page.locator("tbody tr", has_text=text)

    async def sees(self, selector, text, **values):
        await expect(self.page.locator(selector)).to_contain_text(self.t(text, **values))


@asynccontextmanager
async def seated(browser, stack, name):
    worker, language, options = {"ana": (0, "en", {}), "bruno": (1, "pt", PHONE | {"locale": "pt-BR"})}[name]
    async with visit(browser, stack.workers[worker], **options) as page:
        cookie, value = (await session_of(stack, await new_token(stack, name, "operator")))["Cookie"].split("=")
        await page.context.add_cookies([{"name": cookie, "value": value, "url": stack.workers[worker].url + url()}])
        yield Person(name, page, LANGUAGES[language])


@pytest.fixture(params=[("ana", "bruno"), ("bruno", "ana")], ids=" and ".join)
async def team(request, browser, march):
    """Each of the two takes each part."""
    async with seated(browser, march, request.param[0]) as one, seated(browser, march, request.param[1]) as other:
        yield one, other


async def test_a_teams_day(march, team):
    one, other = team
    dropped, offline = fake_document("nfe", 8), fake_document("nfce", 1)
    await march.play([dropped.result("rejected", reason="225 - Schema"), SOLD.email(failure="Caixa cheia")])
    for person in team:
        await person.page.goto(url("attention"))

    # One is still typing when the other dismisses an entry, and a more urgent one comes.
    for document in (REJECTED, dropped):
        await one.tick(document).check()
    await one.type("dismiss.note", "Venda desfe")
    await other.tick(dropped).check()
    await other.type("dismiss.note", "Pedido duplicado")
    await other.press("dismiss.ticked")
    await other.sees("#done", "done.dismissals")
    await march.play([offline.result("contingency_issued"), offline.result("rejected", reason="778 - NCM")])
    await refresh(one.page)
    await expect(one.page.locator("tbody tr:not([data-gone])").first).to_contain_text(offline.id)
    await expect(one.row(dropped.id)).to_have_attribute("data-gone", "")
    await expect(one.page.locator(".tick:checked")).to_have_count(2)
    await one.page.keyboard.type("ita")

    # The entry that has gone is refused, and the rest is dismissed with the note that was typed.
    await one.press("dismiss.ticked")
    await one.sees("[role=alert]", "refusal.not_listed")
    await one.press("dismiss.ticked")
    await expect(one.page.locator("tbody .name")).to_have_text([offline.id, SOLD.id])
    await expect(one.row(SOLD.id)).to_contain_text("Caixa cheia")

    # The other reads who did it and why, and takes it back.
    await other.page.get_by_role("link", name=other.t("actions.see")).click()
    await expect(other.row(REJECTED.id)).to_contain_text(f"Venda desfeita {one.name}")
    await other.press("actions.undo", other.row(REJECTED.id))
    await expect(other.row(REJECTED.id)).to_contain_text(other.t("actions.undone_by", name=other.name))

    # They also list what the ERP has sent. One of those never came back.
    await other.page.get_by_role("link", name=other.t("expect.title")).click()
    typed = {"expect.company": "8001", "field.app": "shop", "expect.submitted_at": "2025-03-14T09:00"}
    for label, value in (typed | {"expect.ids": f"{SOLD.id}\nPED-LOST\n"}).items():
        await other.type(label, value)
    await other.press("expect.go")
    await other.sees("#done", "done.expected")
    await refresh(one.page)
    await expect(one.page.locator("tbody .name")).to_have_text([offline.id, "PED-LOST", REJECTED.id, SOLD.id])

    # An unreadable event holds a document, until its dead letter is dismissed.
    await march.play([WITHOUT_XML.result("authorized", Status="Inventada")])
    await one.page.goto(url("document", subject=subject_of(WITHOUT_XML)))
    await one.sees("#clearance", "clearance.hold.name")
    await other.open("dead_letters")
    await other.page.locator("li", has_text=WITHOUT_XML.id).get_by_role("checkbox").check()
    await other.type("dismiss.note", "Conferido na TF Fiscal")
    await other.press("dismiss.ticked")
    await other.sees(".empty", "dead_letters.none")
    await refresh(one.page)
    await one.sees("#clearance", "clearance.release.name")


async def test_a_months_close(march, team):
    one, other = team
    for person in team:
        await person.page.goto(url("month", month="2025-03"))
        await person.sees("#verdict", "readiness.not_ready.name")

    async def fill_in_void(person, cause, protocol):
        gap = person.page.locator(".unused li", has_text=person.t.of("cause", cause))
        await gap.locator("summary").click()
        await person.type("void.protocol", protocol, gap)
        return gap

    # Each records one voiding, and one of them first gives a range that holds a used number.
    rejected = await fill_in_void(other, "rejected", "135250000000002")
    never_seen = await fill_in_void(one, "never_seen", "135250000000034")
    await one.type("field.last", "5", never_seen)
    await one.press("void.go", never_seen)
    await one.sees("[role=alert]", "refusal.number_used", number=5)
    await one.type("field.last", "4")
    await one.press("void.go")
    await one.sees("#done", "done.voids")
    await refresh(other.page)
    await expect(other.page.locator(".unused")).to_contain_text("135250000000034")
    await other.press("void.go", rejected)
    await expect(other.page.locator("#verdict strong")).to_have_text(["0", "0", "0", "1"])

    await other.page.get_by_role("link", name=other.t("obstacle.xml.name")).click()
    await expect(other.page.locator("tbody .name")).to_have_text([WITHOUT_XML.id])
    await archive_xml(march, WITHOUT_XML, total="100.00")
    await other.page.get_by_role("link", name=other.t("month.back")).click()
    await refresh(one.page)
    for person in team:
        await expect(person.page.locator("#verdict h2")).to_have_text(person.t("readiness.ready.name"))
        await expect(person.page.locator("#totals")).to_contain_text(person.t.amount("1300.50"))
    async with one.page.expect_download() as started:
        await one.page.get_by_role("button", name="CSV").click()
    rows = csv.DictReader((await (await started.value).path()).read_text("utf-8-sig").splitlines())
    assert [row["number"] for row in rows] == ["1", "5", "6", "7"]


async def test_an_open_page_refreshes_by_itself_and_says_when_it_cannot(browser, march):
    async with seated(browser, march, "ana") as ana:
        page, receiving = ana.page, ana.page.get_by_text("Receiving")
        await page.clock.install()
        await page.goto(url())
        await march.play([fake_document("nfe", 8).result("rejected")])
        await expect(page.locator("#today strong")).to_have_text("1")
        await page.clock.fast_forward("01:00")
        await expect(page.locator("#today strong")).to_have_text("2")

        # No network; a worker that takes the request and never answers; and an end to the session.
        await page.context.set_offline(True)
        await refresh(page)
        await expect(page.get_by_role("alert")).to_contain_text("out of reach")
        await expect(receiving).to_be_hidden()
        await page.context.set_offline(False)
        await expect(receiving).to_be_visible()

        held = []
        await page.route("**/*as=refresh", lambda route: held.append(route))
        async with page.expect_request("**/*as=refresh"):
            await page.clock.fast_forward("30:00")
        await page.clock.fast_forward("01:00")
        await expect(receiving).to_be_hidden()

        await call(march, "DELETE", "/v1/tokens/ana")
        await held[0].continue_()
        await expect(page.get_by_role("alert")).to_contain_text("session has ended")
        await expect(receiving).to_be_hidden()
