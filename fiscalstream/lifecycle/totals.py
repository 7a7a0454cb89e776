"""Adding up a month's amounts, for the console and the accountant's package alike."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal

VALID = ("authorized", "cancel_pending", "contingency_pending")


class Totals:
    """The totals of one series and direction: an incoming note is not a sale. Only valid keys add their amounts."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.sums: defaultdict[str, Decimal] = defaultdict(Decimal)

    def add(self, status: str, amounts: Mapping[str, str | None]) -> None:
        self.statuses[status] += 1
        for name, amount in amounts.items() if status in VALID else ():
            if amount:
                self.sums[name] += Decimal(amount)
