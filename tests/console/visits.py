"""A person at a browser."""

from contextlib import asynccontextmanager

from playwright.async_api import expect

from tests.support.stack import API_TOKEN

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
expect.set_options(timeout=30_000)


@asynccontextmanager
async def visit(browser, worker, **options):
    """Opens a fresh profile. A script's error, a breach of the policy or a request elsewhere fails the test."""
    options = {"base_url": worker.url, "locale": "en-US"} | options
    async with await browser.new_context(**options) as context:
        page, faults, requests = await context.new_page(), [], []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        assert faults == []
        assert [r for r in requests if not r.startswith((worker.url, "data:")) or API_TOKEN in r] == []


async def sign_in(page):
    await page.locator("[name=token]").fill(API_TOKEN)
    await page.keyboard.press("Enter")
    await page.locator(".sections").wait_for()


async def refresh(page):
    """As on coming back to the tab, which spares a test the wait."""
    await page.wait_for_load_state()
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await page.locator("body[data-refreshing]").wait_for(state="detached")
