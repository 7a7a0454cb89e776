"""The step that versions take after a restore, so that no subscriber skips a new one as a repeat.

Each step is a JSON record of the installation topic, so every worker computes the same versions:

    {"format": 1, "restore": <id>, "at": <milliseconds>, "floor": 63100000, "offsets": [120, 98]}

From those offsets of each partition of deliveries on, a new version is above `floor`. The floor is the number of
seconds since 2025. Only a clock can tell that, since an earlier restore of the same backup leaves no trace in it.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fiscalstream.errors import NeedsOperatorError

FORMAT = 1
_EPOCH = 1_735_689_600  # 2025-01-01 in UTC
_LOWEST_FLOOR = 1_000_000  # far above the versions of an installation that was never restored
_HIGHEST_FLOOR = 2**31 - _LOWEST_FLOOR  # users keep versions in 32 bits. The clock gets here in 2093.


class VersionStep(NamedTuple):
    restore: str  # a random id
    at: int
    floor: int
    offsets: Sequence[int]  # by partition, as rows have them

    def as_record(self) -> dict[str, Any]:
        return {"format": FORMAT} | self._asdict()


def steps_in(records: Iterable[dict[str, Any]]) -> tuple[VersionStep, ...]:
    """Oldest first. `records` are those of the installation topic."""
    steps = {}
    for record in records:
        if record.keys() >= {"format", "restore", "floor"}:
            if record["format"] != FORMAT:
                raise NeedsOperatorError("the installation was restored by a later release: upgrade")
            restore = record["restore"]
            steps[restore] = VersionStep(restore, record["at"], record["floor"], tuple(record["offsets"]))
    return tuple(steps.values())


def floor_at(steps: Iterable[VersionStep], partition: int, offset: int) -> int:
    """What a version caused by this delivery must be above."""
    floor = 0
    for step in steps:
        if partition >= len(step.offsets) or offset >= step.offsets[partition]:
            floor = max(floor, step.floor)
    return floor


def next_step(earlier: Iterable[VersionStep], restore: str, offsets: Sequence[int], above: int = 0) -> VersionStep:
    """`above` is a version that the operator knows to have been published."""
    now = time.time()
    floor, least = max(int(now) - _EPOCH, above), max([_LOWEST_FLOOR, *(step.floor for step in earlier)])
    if floor <= least:
        raise NeedsOperatorError(
            f"by this machine's clock new versions would start above {floor}, and they must pass {least}: "
            "set the clock, or give --above with the highest version that was ever published"
        )
    if floor > _HIGHEST_FLOOR:
        raise NeedsOperatorError(f"versions above {floor} would not fit in 32 bits: check the clock and --above")
    return VersionStep(restore, int(now * 1000), floor, tuple(offsets))
