"""The settings of `fiscalstream dev`: the user's own, except those that point to another installation."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.logs import log
from fiscalstream.settings import DEV_ENV, PREFIX, Settings, given_variables, load_settings, points_elsewhere
from fiscalstream_cli.local.ports import HOST, Ports

TOKEN_FILE = "api-token"
_APP = "shop"
# These describe some other installation. Left in, they would send a demo's documents to production.
_NEVER_INHERITED = (
    *(name for name in Settings.model_fields if name.startswith("kafka_")),
    *("replication_factor", "advertised_url", "api_url", "ingress_url", "archive_url", "secrets_dir"),
)


class Configuration(NamedTuple):
    settings: Settings
    variables: dict[str, str]  # the same, as the environment holds them

    def of_child(self, directory: Path) -> dict[str, str]:
        """The whole environment of a service that runs in `directory`, where it finds no `.env` or secret files."""
        foreign = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
        return foreign | {PREFIX + "LOG_LEVEL": "WARNING", PREFIX + "SECRETS_DIR": str(directory)} | self.variables


def configure(directory: Path, ports: Ports) -> Configuration:
    """Raises NeedsOperatorError for a mistake in the user's settings."""
    given = {
        name: value
        for name, value in given_variables().items()
        if name.removeprefix(PREFIX).lower() not in _NEVER_INHERITED
    }
    own = {
        "kafka_bootstrap": f"{HOST}:{ports.kafka}",
        "kafka_security_protocol": "PLAINTEXT",
        "ingress_url": f"http://{HOST}:{ports.ingress}",
        "api_url": f"http://{HOST}:{ports.worker}",
        "archive_url": (directory / "archive").resolve().as_uri(),
    }
    defaults = {name: Settings.model_fields[name].default for name in _NEVER_INHERITED}
    settings = load_settings(follow_dev=False, **defaults | own)
    own["topic_prefix"] = settings.topic_prefix
    own["archive_hosts"] = f"{settings.archive_hosts},{HOST}:{ports.files}"
    generated: dict[str, object] = {"archive_hosts": own["archive_hosts"]}
    if settings.api_token is None:
        generated["api_token"] = own["api_token"] = _kept_secret(directory / "generated-api-token")
    if not settings.apps:
        own[f"apps__{_APP}__secret"] = secret = _kept_secret(directory / "generated-app-secret")
        generated["apps"] = {_APP: {"secret": secret}}
    return Configuration(
        load_settings(follow_dev=False, **dict(settings) | generated),
        given | {PREFIX + name.upper(): value for name, value in own.items()},
    )


@contextmanager
def published(configuration: Configuration, directory: Path) -> Iterator[None]:
    """While in the block, commands and subscribers started in this directory find these services."""
    if elsewhere := points_elsewhere(given_variables(), configuration.variables):
        log.warning(f"Other commands will not use these services while {elsewhere[0]} is set: unset it for them")
    lines = "".join(f"{name}={_quoted(value)}\n" for name, value in sorted(configuration.variables.items()))
    texts: Mapping[Path, str] = {
        DEV_ENV: "# Written by `fiscalstream dev`, and removed when it stops.\n" + lines,
        directory / TOKEN_FILE: configuration.settings.required_api_token() + "\n",
    }
    try:
        for path, text in texts.items():
            write_private(path, text)
        keep_out_of_git()
        yield
    finally:
        for path, text in texts.items():
            with suppress(OSError):
                if path.read_text("utf-8") == text:  # otherwise it is that of a later `dev`
                    path.unlink()


def keep_out_of_git() -> None:
    """The working directory may be the user's own repository."""
    if DEV_ENV.parent.is_dir():
        write_private(DEV_ENV.with_name(".gitignore"), "*\n")


def write_private(path: Path, text: str) -> None:
    """Replaces the file atomically. Only this user can read it."""
    temporary = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        temporary.touch(mode=0o600)
        temporary.write_text(text, "utf-8")
        temporary.replace(path)
    except OSError as error:
        raise NeedsOperatorError(f"{path} cannot be written ({error.strerror}): allow it, or work elsewhere") from None


def _kept_secret(path: Path) -> str:
    if not (path.exists() and path.read_text().strip()):
        write_private(path, secrets.token_hex(24) + "\n")
    return path.read_text().strip()


def _quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w.:/-]+", value) else "'" + re.sub(r"['\\]", r"\\\g<0>", value) + "'"
