"""Deliveries with the right token that did not verify. They reach no topic until they do."""

from collections import Counter
from collections.abc import Callable, Mapping

from ingress.shelf import Held, Shelf
from ingress.verify import Credentials

# The notes under which a delivery is held. Whether it was on time is judged once, on receipt.
ON_TIME, LATE = "on_time", "late"


def release(
    quarantine: Shelf, spool: Shelf, apps: Mapping[str, Credentials], chosen: Callable[[Held], bool]
) -> Counter[str]:
    """Moves to the spool each chosen delivery that a configured secret verifies. Blocks.

    Counts them as `released`, `unverified` or `no_room`. A delivery leaves the quarantine only once
    the spool has synced it, so a crash in between repeats it at worst.
    """
    outcomes: Counter[str] = Counter()
    for page in quarantine.pages():
        wanted = [held for held in page if chosen(held)]
        verified = [h for h in wanted if h.delivery.app in apps and apps[h.delivery.app].signed(h.delivery)]
        stored = spool.put([(held.delivery, "") for held in verified]) if verified else 0
        if stored:
            quarantine.remove(verified[:stored])
        outcomes.update(released=stored, unverified=len(wanted) - len(verified), no_room=len(verified) - stored)
    return outcomes


def discard(quarantine: Shelf, chosen: Callable[[Held], bool]) -> int:
    discarded = 0
    for page in quarantine.pages():
        wanted = [held for held in page if chosen(held)]
        quarantine.remove(wanted)
        discarded += len(wanted)
    return discarded
