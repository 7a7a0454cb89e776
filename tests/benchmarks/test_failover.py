"""The failover part's checks and its table. Nothing here is timed."""

import orjson
import pytest

from benchmarks import checks, tables
from benchmarks.groups import Load, is_balanced
from benchmarks.parts.failover import EVENTS, GROUPS
from benchmarks.results import Results


@pytest.mark.parametrize(
    ("loads", "expected"),
    [
        ([(4, 4), (4, 4)], True),
        ([(3, 2), (3, 3), (2, 3)], True),
        ([(5, 3), (3, 5)], False),
        ([(4, 3), (4, 3), (0, 2)], False),
        ([(3, 3), (3, 3), (2, 3)], False),
        ([(3, 4), (3, 4)], False),
    ],
    ids=["two", "three", "uneven", "owns nothing yet", "a warm-up is left", "partitions with no owner"],
)
def test_balance_needs_even_owners_and_one_standby_each(loads, expected):
    assert is_balanced([Load(*load) for load in loads]) is expected


async def test_only_an_exact_repeat_is_dropped():
    async def topic():
        for record in [(b"a", b"1"), (b"b", b"1"), (b"a", b"1"), (b"a", b"2")]:
            yield record

    assert [record async for record in checks.without_repeats(topic())] == [(b"a", b"1"), (b"b", b"1"), (b"a", b"2")]


def test_a_group_that_stayed_unbalanced_is_shown_with_a_lower_bound(tmp_path):
    each = {"changes_s": [1.5], "look_ups_s": [2.5], "balance_s": [70], "is_balanced": [1], "load_average": [1]}
    figures = {f"{group}.{event}.{name}": each[name] for group in GROUPS for event in EVENTS for name in each}
    figures |= {"ours.documents": [10], "kafka_streams.add.is_balanced": [0]}
    (tmp_path / "failover.json").write_bytes(orjson.dumps({"figures": figures}))
    _, draw = tables.SECTIONS["failover"]
    table = draw(Results(tmp_path))
    assert "| A third added: Fiscalstream | 1.5 | 2.5 | 70 |" in table
    assert "| A third added: Kafka Streams | 1.5 | 2.5 | over 70 |" in table
