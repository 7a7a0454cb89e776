"""Invented TF Fiscal traffic whose outcome is known, for tests, demos and benchmarks.

day = simulator.day(500, seed=1)
await simulator.play(day.webhooks, "http://127.0.0.1:8080/webhooks/shop", secret)
# Each document now ends as day.outcomes says.
"""

from fiscalstream.simulator.stories import Outcome, Story
from fiscalstream.simulator.traffic import Day, day, sample, shuffled, stories
from fiscalstream.simulator.webhook import Webhook, play

__all__ = ["Day", "Outcome", "Story", "Webhook", "day", "play", "sample", "shuffled", "stories"]
