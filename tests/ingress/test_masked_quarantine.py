"""With MASK_EMAIL_ADDRESSES the quarantine holds no address, and still tells what is authentic."""

from contextlib import closing

import pytest

from fiscalstream.settings import AppSettings, Settings
from fiscalstream.tffiscal.masking import masked
from ingress.quarantine import LATE, ON_TIME, Attempt
from ingress.service import open_quarantine, open_spool
from ingress.verify import Credentials
from tests.support.emails import NOTICE, SUPPLIERS, email, replaced, signed, traces

RIGHT = Credentials(AppSettings(secret="secret", token="token"))
MISTYPED = Credentials(AppSettings(secret="typo", token="token"))
AUTHENTIC = signed(NOTICE)


@pytest.fixture
def quarantine(tmp_path):
    with closing(open_quarantine(Settings(), tmp_path)) as opened:
        yield opened


@pytest.fixture
def release(quarantine, tmp_path):
    def released(credentials):
        with closing(open_spool(Settings(), tmp_path)) as spool:
            quarantine.release(spool, {"shop": credentials}, lambda *_: True)
            return [entry.delivery for entry in spool.oldest()]

    return released


def keep(quarantine, credentials, *deliveries, note=ON_TIME):
    quarantine.add(
        [Attempt(credentials.masked_for_quarantine(one), note, credentials.signed(one)) for one in deliveries]
    )


def test_a_signed_delivery_is_released_only_under_the_secret_that_signed_it(quarantine, release, tmp_path):
    keep(quarantine, Credentials(AppSettings(secret="typo", previous_secret="secret")), AUTHENTIC, note=LATE)
    assert release(MISTYPED) == []
    assert [masked(one) for one in release(RIGHT)] == [masked(AUTHENTIC)]
    assert not any(traces(AUTHENTIC).search(path.read_bytes()) for path in tmp_path.iterdir())


def test_a_corrected_secret_releases_the_authentic_one_among_forgeries(quarantine, release, tmp_path):
    forged = [signed(one, b"guess") for one in (NOTICE, email(901, "mariazinha2@exemplo.com"), email(7))]
    keep(quarantine, MISTYPED, *forged, AUTHENTIC, AUTHENTIC)
    assert (quarantine.depth(), quarantine.repeats(1), release(MISTYPED)) == (2, 2, [])
    assert (release(RIGHT), quarantine.depth()) == ([masked(AUTHENTIC)], 1)
    assert not any(traces(AUTHENTIC).search(path.read_bytes()) for path in tmp_path.iterdir())


def test_a_seal_opens_only_with_the_token_that_it_was_made_under(quarantine, release):
    keep(quarantine, MISTYPED, AUTHENTIC)
    assert release(Credentials(AppSettings(secret="secret", token="new"))) == []
    assert release(Credentials(AppSettings(secret="secret", token="new", previous_token="token"))) == [
        masked(AUTHENTIC)
    ]


def test_a_seal_in_a_requests_header_vouches_for_no_other_body(quarantine, release):
    seal = MISTYPED.masked_for_quarantine(AUTHENTIC).signature
    forged = replaced(signed(SUPPLIERS), b"vendas", b"golpe")
    keep(quarantine, RIGHT, *(forged._replace(signature=one) for one in ("sealed-1:", "sealed-1:é", seal[:-4], seal)))
    assert [one.body for one in release(RIGHT)] == [masked(AUTHENTIC).body]


def test_other_events_are_quarantined_as_they_came():
    assert MISTYPED.masked_for_quarantine(signed(SUPPLIERS)) == signed(SUPPLIERS)
