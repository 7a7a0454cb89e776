"""The verdict on a chaos run, from what was acknowledged and what came out. It knows nothing of the insides."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import orjson

from tests.support.stack import outcomes_of

ANSWER_SECONDS = 10  # after which TF Fiscal counts a failure


@dataclass
class Evidence:
    # What went in, and how it must end.
    acknowledged: list[bytes]
    unacknowledged: int
    slowest: float
    outcomes: dict
    notice_keys: set[str]
    # What came out: each topic's keys and values in order, the deliveries without their hops.
    deliveries: list[tuple[str, bytes]]
    status: list[tuple[str, bytes]]
    notices: list[tuple[str, bytes]]
    dead_letters: list[tuple[str, bytes]]
    observations: list  # answers during the faults
    views: dict[str, dict]  # documents by subject afterwards, by who was asked
    # What happened.
    faults: list[str]
    exits: list[tuple[str, bool]]  # each worker's last words, and whether Kafka was failing its writes
    surprises: list[str] = field(default_factory=list)  # what a fault expected and did not see


class Verdict:
    """`problems` holds examples by kind. A run is good only if it is empty."""

    def __init__(self, evidence):
        self.evidence = e = evidence
        found = defaultdict(list)
        versions, self.repeats = _versions(e.status, found)
        documents = {subject: seen[max(seen)] for subject, seen in versions.items()}
        stored = Counter(body for _, body in e.deliveries)
        self.duplicates = stored.total() - len(stored)

        found["lost"] = sorted(set(e.acknowledged) - stored.keys())
        found["wrong"] = _differing(outcomes_of(documents), e.outcomes)
        found["notices"] = sorted({key for key, _ in e.notices} ^ e.notice_keys)
        found["rewritten"] += [key for key, n in Counter(key for key, _ in set(e.notices)).items() if n > 1]
        found["dead letters"] = [key for key, _ in e.dead_letters]
        found["views"] = [(who, subject) for who, views in e.views.items() for subject in _differing(views, documents)]
        found["stale answers"] = [s[:3] for s in e.observations if s.status != 503 and not _is_true(s, versions)]
        found["unacknowledged"] = [f"{e.unacknowledged} deliveries got no 200"] * bool(e.unacknowledged)
        found["slow"] = [f"an answer took {e.slowest:.1f} s"] * (e.slowest >= ANSWER_SECONDS)
        found["exits"] = [words for words, is_excused in e.exits if not is_excused]
        found["surprises"] = e.surprises
        found["too calm"] = self._lacking()
        self.problems = {kind: examples for kind, examples in found.items() if examples}

    def _lacking(self):
        """A run proves nothing about what never happened in it."""
        e = self.evidence
        answers = Counter(observation.status for observation in e.observations)
        counts = {
            "faults": (len(e.faults), 10),
            "deliveries": (len(e.acknowledged), 1000),
            "duplicate deliveries": (self.duplicates, 50),
            "records replayed": (self.repeats, 20),
            "answers during the faults": (answers[200], 200),
            "refusals during the faults": (answers[503], 20),
        }
        return [f"only {n} {name}, of {least} needed" for name, (n, least) in counts.items() if n < least]

    def figures(self):
        e, count = self.evidence, Counter({kind: len(examples) for kind, examples in self.problems.items()})
        return (
            f"{len(e.acknowledged)} deliveries, {len(e.faults)} faults, {count['lost']} lost, {count['wrong']} wrong, "
            f"{self.repeats} repeats, {len(e.exits)} worker exits, slowest answer {e.slowest:.1f} s"
        )

    def __str__(self):
        lines = [f"{kind}: {len(found)}, such as {str(found[:3])[:600]}" for kind, found in self.problems.items()]
        seen = f"{self.duplicates} duplicate deliveries, {len(self.evidence.observations)} queries during the faults"
        return "\n".join([*lines, seen, self.figures()])


def _versions(records, found):
    """Each subject's documents by version, and how many records were repeats."""
    versions, first = defaultdict(dict), {}
    for subject, value in records:
        document = orjson.loads(value)["data"]["document"]
        version, seen = document["version"], versions[subject]
        if first.setdefault((subject, version), value) != value:
            found["rewritten"].append(f"{subject}@{version}")
        if version not in seen and version != max(seen, default=0) + 1:
            found["out of order"].append(f"{subject}@{version}")
        seen.setdefault(version, document)
    return dict(versions), len(records) - len(first)


def _is_true(observation, versions):
    """At least as new as what had been published, and a version that was published in the end."""
    document = observation.document
    if not document or document["version"] < observation.published:
        return False
    return document == versions.get(observation.subject, {}).get(document["version"])


def _differing(these, those):
    return sorted(key for key in these.keys() | those.keys() if these.get(key) != those.get(key))
