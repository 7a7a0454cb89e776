from functools import lru_cache

from fiscalstream import subjects
from fiscalstream.lifecycle import fold
from fiscalstream.tffiscal.reader import read_fact
from fiscalstream.tffiscal.routing import locate


@lru_cache(256)
def fact_of(delivery):
    return read_fact(delivery, locate(delivery))


def fold_for(deliveries):
    """That of the first result among them, or else of their access key."""
    addresses = [locate(one) for one in deliveries]
    name = next((address for address in addresses if address.becomes == "result"), addresses[0]).key
    return fold.fold_for(name, subjects.parse(name))


def folded(deliveries):
    running = fold_for(deliveries)
    for one in deliveries:
        running.add(fact_of(one))
        running.state()  # as the processor does after each: looking must change nothing
    return running.state()
