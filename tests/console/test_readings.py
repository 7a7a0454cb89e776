"""What the console concludes from the views' answers."""

from datetime import UTC, datetime, timedelta

import orjson
import pytest

from fiscalstream.models import Document, Feed, HistoryEntry
from streams.web.console.formats import PAYLOAD_BYTES, excerpt, is_web_address, with_exact_payload
from streams.web.console.pages.overview import pulse
from streams.web.console.timeline import timeline

NOW = datetime(2026, 12, 10, 15, 20, tzinfo=UTC)
OURS = Document.model_construct(id="PED-1", status="authorized", access_key="B")


def entry(event_type, *, dated=0, received=0, version=None, **payload):
    times = {"occurred_at": NOW + timedelta(seconds=dated), "received_at": NOW + timedelta(seconds=received)}
    return HistoryEntry(
        event_id="1", event_type=event_type, origin="webhook", payload=payload, version=version, **times
    )


@pytest.mark.parametrize(
    ("entries", "late"),
    [
        ([entry("nfce.authorized"), entry("nfce.canceled", dated=9, received=1)], [False, False]),
        ([entry("nfce.canceled", dated=9), entry("nfce.authorized", received=1)], [False, True]),
        ([entry("cte.canceled"), entry("cte.authorized", received=1)], [False, True]),
        ([entry("nfce.rejected"), entry("nfce.contingency_issued", received=1)], [False, True]),
        ([entry("dce.authorized", dated=2), entry("dce.cancel_rejected", received=1)], [False, False]),
        ([entry("invoice.canceled", dated=9, received=1), entry("invoice.authorized")], [False, False]),
    ],
    ids=["in order", "overtaken", "one date", "offline last", "refusal has no date", "overtaken only by its hop"],
)
def test_an_event_is_late_if_a_later_one_was_received_before_it(entries, late):
    assert [step.is_late for step in timeline(OURS, entries, from_the_start=True)] == late


def test_a_fact_that_waited_for_its_keys_result_is_not_said_to_have_changed_nothing():
    entries = [
        entry("invoice.canceled", chave="A"),
        entry("invoice.rejected", version=1, tipo="NF-e", nfeChaveAcesso="A"),
        entry("invoice.authorized", version=2, tipo="NF-e", nfeChaveAcesso="A"),
        entry("invoice.verify.completed", chaveAcesso="A"),
        entry("invoice.verify.completed", chaveAcesso="B"),
        entry("invoice.authorized", version=3, tipo="NF-e", nfeChaveAcesso="B"),
    ]
    steps = timeline(OURS, entries, from_the_start=True)
    assert [step.effect for step in steps] == ["taken_over", "version", "version", "nothing", "taken_over", "version"]
    assert [step.other_key for step in steps] == ["A", "A", "A", "A", None, None]


def test_where_a_page_cannot_know_what_an_event_did_it_does_not_guess():
    entries, merged = (
        [entry("invoice.canceled", chave="A")],
        Document.model_construct(id=None, status="merged", access_key="A"),
    )
    assert timeline(OURS, entries, from_the_start=False)[0].effect == "no_version"
    assert timeline(merged, entries, from_the_start=True)[0].effect == "no_version"


@pytest.mark.parametrize(("minutes", "state"), [(59, "receiving"), (61, "quiet"), (24 * 60 + 1, "silent")])
def test_each_apps_feed_is_judged_by_its_own_last_event(minutes, state):
    last = [
        {"app": "shop", "event_type": "a", "received_at": NOW - timedelta(days=9)},
        {"app": "shop", "event_type": "b", "received_at": NOW - timedelta(minutes=minutes)},
        {"app": "other", "event_type": "a", "received_at": NOW},
    ]
    hourly = [{"app": app, "hour": "2026-12-10T13:00:00Z", "events": n} for app, n in (("shop", 4), ("other", 7))]
    feed = Feed(last_events=last, lag=0, hourly=hourly, documents=[], notices=0, dead_letters=0)
    assert (pulse(feed, "shop", NOW).state, pulse(feed, "new", NOW).state) == (state, "never")
    assert list(pulse(feed, "shop", NOW).hours.values()) == [0] * 21 + [4, 0, 0]


def test_a_payloads_numbers_are_shown_as_the_vendor_wrote_them():
    numbers = ["10.50", "1e999", "3" * 44, "7" * 5000]
    item = entry("email.sent", version=2).model_dump_json().replace("{}", f"[{','.join(numbers)}]")
    parsed = with_exact_payload(HistoryEntry, item)
    assert (parsed.version, excerpt(parsed.payload).text.replace(",", "").split()[1:-1]) == (2, numbers)


def test_a_payload_as_deep_as_the_limit_is_shown_and_cut():
    deep = orjson.loads("[" * 100 + '"é"' + "]" * 100)
    shown = excerpt(with_exact_payload(HistoryEntry, entry("email.sent", deep=deep).model_dump_json()).payload)
    assert shown.is_cut
    assert len(shown.text) <= PAYLOAD_BYTES


def test_only_http_and_https_addresses_become_links():
    links = ["https://files.example/a?b=1|2", "HTTP://files.example"]
    others = ["javascript:1//https://a", " https://a", "//a", "/console/", "https:/v1", "data:,a", "https://a\nb"]
    assert list(filter(is_web_address, links + others)) == links
