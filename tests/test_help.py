from importlib.metadata import version

import pytest
import typer
from typer.testing import CliRunner

from fiscalstream.filters import DocumentCriteria
from fiscalstream_cli.main import app


def paths(command, path=()):
    yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from paths(subcommand, (*path, name))


@pytest.mark.parametrize("path", list(paths(typer.main.get_command(app))), ids=" ".join)
def test_no_help_shows_a_type_beside_a_flag(path):
    ran = CliRunner().invoke(app, [*path, "--help"])
    assert (ran.exit_code, "--help" in ran.output, "<bool>" in ran.output) == (0, True, False)


def test_version():
    ran = CliRunner().invoke(app, ["--version"])
    assert (ran.exit_code, ran.output) == (0, f"fiscalstream {version('fiscalstream')}\n")


def test_list_has_an_option_for_every_filter():
    options = {option.name: option for option in typer.main.get_command(app).commands["list"].params}
    assert all(options[name].help for name in DocumentCriteria.model_fields)
