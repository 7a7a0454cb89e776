"""The wheel, built from no more than the image's build is given, works outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import environment

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


def run(*command, cwd):
    env = environment() | {"PYTHONPATH": ""}  # which might lead back to the checkout
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    context = tmp_path_factory.mktemp("context")
    for name in [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--constraint=constraints.txt", ".", cwd=context)
    return next(context.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel):
    files = {path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    assert any(name.endswith(".sql") for name in packed)


def test_installed_elsewhere_the_command_runs_and_every_module_imports(wheel, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-compile", wheel, cwd=tmp_path)
    # The dependencies are borrowed. A .pth file does not follow further ones, so the checkout stays out of reach.
    (next(home.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert "--kafka-port" in run(home / "bin/fiscalstream", "dev", "--help", cwd=tmp_path)
    walk = f"""if True:
        import importlib, pkgutil
        for package in {PACKAGES}:
            for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
                if not module.name.endswith("__main__"):
                    print(importlib.import_module(module.name).__file__)
    """
    files = run(python, "-c", walk, cwd=tmp_path).splitlines()
    assert len(files) > 50
    assert [file for file in files if not Path(file).is_relative_to(home)] == []
