"""Marks each test by what it needs, so that `make check` can leave it out and `make test` can start it early."""

# A test that starts a broker of its own asks for the `java` fixture.
_BROKER_FIXTURES = {"kafka", "broker", "java"}
_SLOW_FIXTURES = {"browser", "libreoffice", "node", "schemathesis", "wheel"}
_BY_DIRECTORY = {"faults": "broker", "deploy": "slow"}


def pytest_configure(config):
    config.addinivalue_line("markers", "broker: needs Apache Kafka. Set by the test's fixtures")
    config.addinivalue_line("markers", "slow: needs a slow tool, such as Chromium. Set by the test's fixtures")


def pytest_itemcollected(item):
    for marker, fixtures in (("broker", _BROKER_FIXTURES), ("slow", _SLOW_FIXTURES)):
        if fixtures & set(item.fixturenames) or _BY_DIRECTORY.get(item.path.parent.name) == marker:
            item.add_marker(marker)


def pytest_collection_modifyitems(config, items):
    """Parallel workers take whole files in this order. The longest go first, and quick ones fill the gaps."""
    if hasattr(config, "workerinput"):
        weights = dict.fromkeys((item.path for item in items), 0)
        for item in items:
            weights[item.path] = max(weights[item.path], _weight(item))
        items.sort(key=lambda item: -weights[item.path])


def _weight(item):
    if item.get_closest_marker("broker"):
        return 2 if "kafka" in item.fixturenames else 3  # a broker of its own takes longest
    return 2 if item.get_closest_marker("slow") else 1
