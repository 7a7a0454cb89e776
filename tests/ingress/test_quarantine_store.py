"""Repeats and forgeries in the quarantine."""

from contextlib import closing
from itertools import permutations

import pytest

from fiscalstream.delivery import Delivery
from fiscalstream.settings import AppSettings, Settings
from fiscalstream.tffiscal import signature
from ingress.quarantine import ENTRIES_PER_SIGNATURE, LATE, ON_TIME, ON_TIME_WRONG_TOKEN, Attempt
from ingress.service import open_quarantine, open_spool
from ingress.verify import Credentials

APPS = {"shop": Credentials(AppSettings(secret="secret"))}
BODY = b"{}".ljust(20_000)


def sent(second=0, secret=b"secret", body=BODY, **fields):
    timestamp = str(1790000000 + second)
    signed = signature.sign(secret, timestamp, body)
    return Delivery(body, "shop", "dce.authorized", "1", f"d{second}", timestamp, signed)._replace(**fields)


@pytest.fixture
def quarantine(tmp_path):
    with closing(open_quarantine(Settings(), tmp_path)) as opened:
        yield opened


@pytest.fixture
def release(quarantine, tmp_path):
    def released(chosen=lambda _, best: best.note == ON_TIME):
        with closing(open_spool(Settings(), tmp_path)) as spool:
            quarantine.release(spool, APPS, chosen)
            spool.remove(page := spool.oldest())
            return [entry.delivery for entry in page]

    return released


@pytest.mark.parametrize(
    "repeat",
    [lambda n: Attempt(sent(n), LATE, True), lambda n: Attempt(sent(delivery_id=str(n)), LATE, False)],
    ids=["signed anew", "unverified and the same"],
)
def test_repeats_take_no_room_and_are_kept_even_when_there_is_none(quarantine, repeat):
    quarantine.add([repeat(0)])
    quarantine.limit = size = quarantine.size()
    assert quarantine.add([repeat(n) for n in range(500)]) == ["kept"] * 500
    assert quarantine.add([Attempt(sent(body=b"new"), LATE, True), repeat(1)]) == [None, "kept"]
    assert (quarantine.depth(), quarantine.size()) == (1, size)


def test_retries_that_no_secret_verifies_yet_share_one_entry_and_one_body(quarantine, release):
    empty = quarantine.size()
    quarantine.add([Attempt(sent(), ON_TIME, False)])
    size = quarantine.size()
    quarantine.add([Attempt(sent(n), ON_TIME, False) for n in range(1, 10)])
    assert (quarantine.depth(), quarantine.size()) == (1, size)
    assert (release(), quarantine.size()) == ([sent()], empty)


@pytest.mark.parametrize("is_secret_right", [False, True])
def test_in_any_order_the_best_authentic_attempt_is_released(quarantine, release, is_secret_right):
    attempts = [
        Attempt(sent(1), ON_TIME, False),
        Attempt(sent(1, b"forged"), ON_TIME, False),
        Attempt(sent(2, signature=sent(1).signature), ON_TIME, False),
        Attempt(sent(1), LATE, is_secret_right),
        Attempt(sent(3), ON_TIME_WRONG_TOKEN, is_secret_right),
    ]
    for order in permutations(attempts):
        quarantine.add(order)
        assert (release(), quarantine.depth()) == ([sent(1)], 0)


@pytest.mark.parametrize("note", [LATE, ON_TIME_WRONG_TOKEN])
def test_a_punctual_forgery_does_not_release_what_needs_an_operator(quarantine, release, note):
    quarantine.add([Attempt(sent(1, b"forged"), ON_TIME, False), Attempt(sent(2), note, True)])
    assert (release(), release(lambda *_: True)) == ([], [sent(2)])


@pytest.mark.parametrize("field", [{"body": b"[]"}, {"event_id": "2"}, {"event_type": "x"}, {"app": "depot"}])
def test_another_request_is_no_repeat(quarantine, field):
    quarantine.add([Attempt(sent(), LATE, True), Attempt(sent(**field), LATE, True)])
    assert quarantine.depth() == 2


def test_one_captured_signature_cannot_fill_it_or_keep_the_next_retry_out(quarantine):
    varied = [sent(event_id=f"x{n}") for n in range(50)] + [sent(signature=sent().signature.upper())]
    outcomes = quarantine.add([Attempt(one, LATE, True) for one in [*varied, sent(60)]])
    assert outcomes == ["kept"] * ENTRIES_PER_SIGNATURE + ["replayed"] * (51 - ENTRIES_PER_SIGNATURE) + ["kept"]


def test_a_forgery_that_gains_an_authentic_repeat_after_it_was_counted_is_not_discarded(quarantine, release):
    quarantine.add([Attempt(sent(1, b"forged"), ON_TIME, False)])
    counted = {1: quarantine.repeats(1)}
    quarantine.add([Attempt(sent(2), ON_TIME, False)])
    assert (quarantine.discard(counted), release()) == (0, [sent(2)])
