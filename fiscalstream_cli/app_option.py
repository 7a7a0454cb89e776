"""The `--app` option of the commands that write events."""

import re
from typing import Annotated

import typer

from fiscalstream.errors import BadRequestError
from fiscalstream.settings import PREFIX, Settings

_APP_NAME = re.compile(r"[a-z0-9]+(?:[_-][a-z0-9]+)*")

App = Annotated[str | None, typer.Option("--app", help="The TF Fiscal application, unless only one is configured.")]


def chosen_app(settings: Settings, given: str | None) -> str:
    """Refuses an unknown app: a mistyped name would create documents that nothing can remove."""
    if given is None and len(settings.apps) == 1:
        return next(iter(settings.apps))
    if given and (given in settings.apps if settings.apps else _APP_NAME.fullmatch(given)):
        return given
    if settings.apps:
        raise BadRequestError(f"the app is missing or unknown: give --app one of {', '.join(settings.apps)}")
    raise BadRequestError(f"no app is named: set {PREFIX}APPS__<APP>__SECRET, or give --app its name in lower case")
