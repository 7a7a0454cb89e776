from random import Random

import pytest

from fiscalstream.lifecycle import facts
from fiscalstream.lifecycle.codes import Meaning
from fiscalstream.models import FLAGS, STATUSES
from tests.rules.folding import fact_of, folded
from tests.support.random_facts import random_facts, with_files
from tests.support.seeds import seeds

OF_FACTS = set(FLAGS) - {"unreadable_event"}


def test_any_order_and_any_repetition_of_any_facts_give_one_document():
    flags, statuses = set(), set()
    for seed in seeds(1500):
        chance = Random(seed)
        deliveries = random_facts(chance)
        if seed % 4 == 0:
            deliveries = with_files(chance, deliveries)
        expected = folded(deliveries)
        flags |= set(expected["flags"])
        statuses.add(expected["status"])
        for _ in range(3):
            again = deliveries + chance.choices(deliveries, k=chance.randrange(4))
            chance.shuffle(again)
            assert folded(again) == expected, f"seed {seed}"
    assert (flags, statuses) == (OF_FACTS, set(STATUSES) - {"merged", "withdrawn"}), (
        "the facts are too tame to mean much"
    )


@pytest.mark.parametrize("kind", ["nfe", "nfce", "nfse"])
def test_the_running_fold_shows_the_key_and_status_that_the_rules_give_when_read_literally(kind):
    for seed in seeds(600):
        deliveries = random_facts(Random(seed), kind, by_key=False)
        state = folded(deliveries)
        shown = state["access_key"] if state["issuer_tax_id"] else None
        others = [(other["access_key"], other["status"]) for other in state["other_keys"]]
        assert (shown, state["status"], others) == literally([fact_of(one) for one in deliveries]), f"seed {seed}"


def literally(all_facts):
    """Slow and plain: every group of facts is listed, and the best is picked."""

    def standing(fact):
        return fact.step.stage, fact.order

    keyless = [fact for fact in all_facts if not fact.key]
    shared = [fact for fact in keyless if fact.step.stage >= facts.AUTHORIZED]
    groups, is_shared = [(None, [fact], [fact]) for fact in keyless if fact not in shared], False
    for key in {fact.key for fact in all_facts} - {None}:
        own = [fact for fact in all_facts if fact.key == key]
        is_past_rejection = max(own, key=standing).step is not facts.REJECTION
        groups.append((key, own, own + shared if is_past_rejection else own))
        is_shared |= is_past_rejection
    if shared and not is_shared:
        groups.append((None, shared, shared))

    preference = [
        ("rejected",),
        ("canceled", "substituted"),
        ("contingency_pending",),
        ("authorized", "cancel_pending"),
    ]

    def merit(group):
        key, own, counted = group
        winner = max(counted, key=standing)
        rank = next(n for n, statuses in enumerate(preference) if winner.step.status in statuses)
        return rank, winner.order, max(map(standing, own)), key or ""

    shown, _, counted = max(groups, key=merit)
    others = [
        (key, max(their, key=standing).step.status)
        for key, own, their in groups
        if key
        and key != shown
        and any(fact.step is not facts.REJECTION or fact.meaning is Meaning.DENIED for fact in own)
    ]
    return shown, max(counted, key=standing).step.status, sorted(others)
