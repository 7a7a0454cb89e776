"""Invented TF Fiscal traffic whose outcome is known, for tests, demos and benchmarks.

day = simulator.day(500, seed=1)
await simulator.play(day.webhooks, "http://127.0.0.1:8080/webhooks/shop", secret)
# Each document now ends as day.outcomes says.
"""

from fiscalstream.simulator.scenarios import Case, Outcome
from fiscalstream.simulator.traffic import Day, cases, day, sample, shuffled
from fiscalstream.simulator.webhook import Webhook, play

__all__ = ["Case", "Day", "Outcome", "Webhook", "cases", "day", "play", "sample", "shuffled"]
