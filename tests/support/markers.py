"""Marks each test by what it needs, so that `make check` can leave it out and `make test` can start it early."""

from random import Random

import pytest

# A test that starts a broker of its own asks for the `java` fixture.
_BROKER_FIXTURES = {"kafka", "broker", "java"}
_SLOW_FIXTURES = {"browser", "libreoffice", "minio", "node", "postgres", "schemathesis", "wheel"}
_BY_DIRECTORY = {"deploy": "slow"}
# Their tests are long, and a backup asks about each consumer group that earlier tests have left on the broker.
_EARLY_DIRECTORIES = {"backup", "stored"}
# Those that need no broker, and yet take seconds. One that started last would leave the other workers idle.
_LONG_FILES = {"test_any_order", "test_any_schedule", "test_books", "test_pages", "test_scope"}
_OWN_BROKER, _LONG, _SINGLE, _QUICK = range(4)


def pytest_configure(config):
    config.addinivalue_line("markers", "broker: needs Apache Kafka. Set by the test's fixtures")
    config.addinivalue_line("markers", "slow: needs a slow tool, such as Chromium. Set by the test's fixtures")


def pytest_itemcollected(item):
    for marker, fixtures in (("broker", _BROKER_FIXTURES), ("slow", _SLOW_FIXTURES)):
        if fixtures & set(item.fixturenames) or _BY_DIRECTORY.get(item.path.parent.name) == marker:
            item.add_marker(marker)
    # With `--dist loadgroup`, one worker runs a group. A broker test that shares nothing goes to any that is free.
    if _shares_a_fixture(item) or not item.get_closest_marker("broker"):
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name + "." + item.path.stem))


def _shares_a_fixture(item):
    scopes = {definitions[-1].scope for definitions in item._fixtureinfo.name2fixturedefs.values()}
    return bool(scopes - {"function", "session"})


def pytest_collection_modifyitems(config, items):
    """Parallel workers take tests in this order: the longest groups first, and quick ones last to fill the gaps.

    Most of the quick ones are mixed with the single broker tests, which mostly wait.
    """
    if config.getoption("loadgroup", False):
        ranks = {}
        for item in items:
            ranks[_group(item)] = min(_rank(item), ranks.get(_group(item), _QUICK))
        quick = [group for group, rank in ranks.items() if rank == _QUICK]
        last = quick[::3]
        mixed = [group for group, rank in ranks.items() if rank in (_SINGLE, _QUICK) and group not in last]
        Random(1).shuffle(mixed)
        order = {group: (rank, 0) for group, rank in ranks.items()} | {one: (_SINGLE, n) for n, one in enumerate(mixed)}
        items.sort(key=lambda item: order[_group(item)])


def _group(item):
    return item.path if item.get_closest_marker("xdist_group") else item


def _rank(item):
    if item.get_closest_marker("broker"):
        if "kafka" not in item.fixturenames:
            return _OWN_BROKER
        return _LONG if _shares_a_fixture(item) or item.path.parent.name in _EARLY_DIRECTORIES else _SINGLE
    return _LONG if item.get_closest_marker("slow") or item.path.stem in _LONG_FILES else _QUICK
