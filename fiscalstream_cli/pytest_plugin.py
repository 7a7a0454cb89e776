"""The `fiscalstream_stack` fixture, for users' own tests. docs/testing.md has the recipes.

Nothing but pytest is imported until a test asks for the fixture.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fiscalstream_cli.local.stack import Stack


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("fiscalstream_apps", "The apps of fiscalstream_stack. The first is the default.", "args", [])


@pytest.fixture(scope="session")
def fiscalstream_stack(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator["Stack"]:
    """Kafka and Fiscalstream's services on free ports. From here on, default settings lead to them alone."""
    from fiscalstream import FiscalstreamError, load_settings, variables
    from fiscalstream_cli.local.stack import Stack, is_setting, launched

    apps = [app.lower() for app in pytestconfig.getini("fiscalstream_apps")] or ["shop"]
    with ExitStack() as stack:
        try:
            dev = stack.enter_context(launched(tmp_path_factory.mktemp("fiscalstream"), apps))
            own = dev.variables()
        except FiscalstreamError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in list(filter(is_setting, os.environ)):
            patch.delenv(name)
        for name, value in own.items():
            patch.setenv(name, value)
        # A variable cannot unset a line of `.env`, such as production's Kafka password.
        patch.setattr(variables, "saved", lambda *_: {})
        yield Stack(dev, load_settings(), apps[0])
