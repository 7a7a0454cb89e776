"""Finding the variables that hold settings. An empty value is no value, and an unknown name is an error.

`names` are the full names of all settings, with `<APP>` standing for any app's.
"""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from dotenv.parser import parse_stream

from fiscalstream.errors import NeedsOperatorError

PREFIX = "FISCALSTREAM_"
_SECRETS_DIR = PREFIX + "SECRETS_DIR"
_APP = re.compile(f"(?<=^{PREFIX}APPS__)[A-Z0-9]+([_-][A-Z0-9]+)*(?=__)")
# Kubernetes sets these in every pod for each Service whose name starts with "fiscalstream".
_SERVICE_LINK = re.compile(r"\w*_(SERVICE_HOST=|SERVICE_PORT\w*=|PORT=\w+://|PORT_\d+_(TCP|UDP)\w*=)")


def given(names: Sequence[str], secrets_dir: Path) -> dict[str, str]:
    """From the environment, then `.env`, then secret files."""
    try:
        found = saved(Path(".env"), names) | _settings_among(os.environ, names)
        directory = Path(found.get(_SECRETS_DIR, secrets_dir))
        if _SECRETS_DIR in found and not directory.is_dir():
            raise NeedsOperatorError(f"{_SECRETS_DIR} is not a directory: correct it or unset it")
        files = [path for path in directory.glob("*") if path.name.upper().startswith(PREFIX)]
        return _settings_among({path.name: path.read_text("utf-8-sig") for path in files}, names) | found
    except UnicodeDecodeError:
        raise NeedsOperatorError(".env or a secret file is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise NeedsOperatorError(f"{error.filename} cannot be read ({error.strerror}): allow it") from None


def saved(path: Path, names: Sequence[str]) -> dict[str, str]:
    """Reads a dotenv file. Nothing is expanded, since a secret may hold "${".

    A malformed line of ours is an error: if it set a token, skipping it would switch that check off.
    """
    if not path.is_file():
        return {}
    with path.open(encoding="utf-8-sig") as file:
        lines = list(parse_stream(file))
    for line in lines:
        text, first = line.original
        if (line.error or (line.key and line.value is None)) and PREFIX in text.upper():
            number = first + text.removesuffix(text.lstrip()).count("\n")  # it begins with the blank lines before it
            raise NeedsOperatorError(f"line {number} of {path} cannot be read: write it as NAME=value")
    return _settings_among({line.key: line.value for line in lines if line.key and line.value is not None}, names)


def _settings_among(variables: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    found = {}
    for name, value in variables.items():
        name, value = name.upper(), value.strip()
        if not name.startswith(PREFIX) or _SERVICE_LINK.match(f"{name}={value}"):
            continue
        app = _APP.search(name)
        known = [other.replace("<APP>", app[0]) for other in names] if app else names
        if name not in known or "<" in name:
            (closest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
            shown = re.split(r"[^\w<>-]", name)[0]  # after a ":" typed for "=", the rest is a secret
            raise NeedsOperatorError(f"{shown} is not a setting as written: did you mean {closest}?")
        if value:
            found[name] = value
    return found
