from fiscalstream.lifecycle.fold import DocumentFold, KeyFold
from fiscalstream.vendor.reader import read_fact
from fiscalstream.vendor.routing import locate


def fact_of(delivery):
    return read_fact(delivery, locate(delivery))


def fold_for(deliveries):
    """That of the first result among them, or else of their access key."""
    addresses = [locate(one) for one in deliveries]
    for address in addresses:
        if address.becomes == "result":
            return DocumentFold(address.key, "shop", *address.names)
    return KeyFold("shop", *addresses[0].names)


def folded(deliveries):
    fold = fold_for(deliveries)
    for one in deliveries:
        fold.add(fact_of(one))
        fold.state()  # as the agent does after each: looking must change nothing
    return fold.state()
