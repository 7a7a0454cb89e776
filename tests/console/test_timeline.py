"""A timeline's words, for events that a real fold has judged."""

import re

import pytest

from streams.web.console.addresses import url
from tests.console.sample_data import fake_document, reader_of, subject_of


def rejected_after_its_authorization(one):
    return [one.result("authorized"), one.result("rejected", reason="204 - Duplicidade")]


def request_older_than_its_refusal(one):
    return [one.result("cancel_denied", 90, "Fora do prazo"), one.result("cancel_requested", 60)]


def old_key_canceled_last(one):
    canceled = one.result("canceled", 60)
    one.renumber()
    return [one.result("authorized"), canceled]


def canceled_by_key(one):
    return [one.result("authorized"), one.cancellation(60)]


@pytest.mark.parametrize(
    ("kind", "events", "said", "outcome"),
    [
        ("nfce", rejected_after_its_authorization, "rejected. Reason: 204", "stayed Authorized. An event above had"),
        ("nfse", request_older_than_its_refusal, "was requested.", "stayed Authorized. An event above is dated later"),
        ("nfce", old_key_canceled_last, "was canceled. Protocol 135", "stayed Authorized. It is about another access"),
        ("nfe", canceled_by_key, "was canceled. Protocol 135", "became Canceled."),
    ],
)
async def test_an_event_says_what_it_said_what_the_status_became_and_why_it_lost(march, kind, events, said, outcome):
    one = fake_document(kind, 50)
    for webhook in events(one):
        await march.play([webhook])
    page = await (await reader_of(march))(url("document", subject=subject_of(one)))

    def words(name):
        found = re.findall(rf'<p class="{name}">(.*?)</p>', page, re.DOTALL)
        return [" ".join(re.sub("<.*?>", "", text).split()) for text in found]

    assert words("outcome")[0] == "The status became Authorized."
    assert said in words("said")[1]
    assert words("outcome")[1].startswith(f"The status {outcome}")
