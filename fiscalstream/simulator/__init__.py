"""Invented TF Fiscal traffic whose outcome is known, for tests, demos and benchmarks.

day = simulator.day(500, seed=1)
await simulator.play(day.webhooks, "http://127.0.0.1:8080/webhooks/shop", secret)
# Each document now ends as day.outcomes says.

`Company` and `changes` are for testing a subscriber with no broker. docs/testing.md has the recipes.
"""

from fiscalstream.simulator.company import Company
from fiscalstream.simulator.file_server import FileServer
from fiscalstream.simulator.files import event_xml, make_key, note_pdf, note_xml, void_xml
from fiscalstream.simulator.note_contents import BUYER, total_of
from fiscalstream.simulator.scenarios import Case, Outcome
from fiscalstream.simulator.status_topic import changes
from fiscalstream.simulator.traffic import Day, cases, day, sample, shuffled
from fiscalstream.simulator.webhook import Webhook, play

__all__ = [
    "BUYER",
    "Case",
    "Company",
    "Day",
    "FileServer",
    "Outcome",
    "Webhook",
    "cases",
    "changes",
    "day",
    "event_xml",
    "make_key",
    "note_pdf",
    "note_xml",
    "play",
    "sample",
    "shuffled",
    "total_of",
    "void_xml",
]
