from collections import Counter

from fiscalstream import simulator
from fiscalstream.tffiscal.catalogue import EVENT_TYPES


def test_a_day_is_the_same_for_one_seed_and_differs_for_another():
    assert simulator.day(80, seed=3) == simulator.day(80, seed=3)
    assert simulator.day(80, seed=3).webhooks != simulator.day(80, seed=4).webhooks


def test_a_short_day_has_every_event_type_repeats_and_late_arrivals():
    day = simulator.day(32)
    assert {webhook.event_type for webhook in day.webhooks} == set(EVENT_TYPES)
    assert max(Counter(day.webhooks).values()) > 1
    assert any(sorted(case.webhooks, key=day.webhooks.index) != case.webhooks for case in day.cases)


def test_days_that_start_far_enough_apart_share_no_id_or_key():
    one, other = simulator.day(300), simulator.day(300, first=601)
    assert not one.outcomes.keys() & other.outcomes.keys()
    assert not {webhook.event_id for webhook in one.webhooks} & {webhook.event_id for webhook in other.webhooks}
    assert not {case.access_key for case in one.cases} & {case.access_key for case in other.cases}
