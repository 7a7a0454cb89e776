"""What the demo sends: three lessons in a chosen order, then a shuffled day with a few deliberate faults."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from fiscalstream import simulator
from fiscalstream.simulator import Case, Webhook

_DOCUMENTS = 120
_UNSENT = 3
_AGO = timedelta(hours=11)  # issuing takes ten hours, and a cancellation may follow in another
# A title, the case that shows it, and which of the case's webhooks to send in turn.
_LESSONS = (
    ("A duplicate is dropped", "nfce canceled", (0, 0, 1)),
    ("A late event does not undo a newer one", "nfce offline then authorized", (1, 0)),
    ("A cancellation that comes before its authorization still counts", "nfe canceled", (1, 0)),
)


class Lesson(NamedTuple):
    title: str
    case: Case
    webhooks: list[Webhook]


class DemoDay(NamedTuple):
    lessons: list[Lesson]
    webhooks: list[Webhook]  # the rest, in the order of arrival
    cases: list[Case]  # all that are sent and end as a document
    unsent: list[Case]  # their numbers are missing from the books
    unreadable: Webhook


def plan(app: str, days_played: int, files: str) -> DemoDay:
    """Days with different `days_played` share no id, number or key. `files` is the URL of a FileServer."""
    first = 1 + 2 * _DOCUMENTS * days_played
    played = list(simulator.cases(_DOCUMENTS, app=app, start=datetime.now(UTC) - _AGO, first=first, files=files))
    lessons = []
    for title, name, order in _LESSONS:
        case = next(case for case in played if case.name == name)
        lessons.append(Lesson(title, case, [case.webhooks[n] for n in order]))
    sales = [case for case in played if case.name == "nfce authorized" and "/7001/" in case.subject]
    unsent = sales[len(sales) // 2 :][:_UNSENT]
    sent = [case for case in played if case not in unsent]
    whole = unsent[0].webhooks[0]
    unreadable = whole._replace(body=whole.body[:120])
    rest = simulator.shuffled((s for s in sent if all(s is not lesson.case for lesson in lessons)), lateness=30)
    return DemoDay(lessons, [*rest, unreadable], [case for case in sent if case.outcome], unsent, unreadable)
