import os
import shutil
import signal
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.stack import eventually


@pytest.fixture
def node():
    if not shutil.which("node"):
        pytest.skip("Node is not installed")


@pytest.fixture
async def postgres():
    """The connection string of a new PostgreSQL server, which listens only on a socket in a private directory."""
    # Debian keeps the server's programs off the PATH.
    initdb = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(initdb).resolve().parent, str(free_port())
    user = "nobody" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root

    with tempfile.TemporaryDirectory(prefix="fiscalstream-pg-") as home:  # only its owner can enter pytest's own
        if user:
            shutil.chown(home, user)

        def start(program, *arguments):
            return subprocess.Popen([programs / program, *arguments], user=user, cwd=home)

        assert start("initdb", "-D", "data", "-U", "erp", "-A", "trust", "-E", "UTF8", "--no-locale", "-N").wait() == 0
        server = start("postgres", "-D", "data", "-k", home, "-p", port, "-h", "", "-F")
        try:
            await eventually(lambda: start("pg_isready", "-q", "-h", home, "-p", port, "-U", "erp").wait() == 0)
            yield f"host={home} port={port} user=erp dbname=postgres"
        finally:
            server.send_signal(signal.SIGINT)
            server.wait(60)
