import os
import shutil
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest

from tests.backup.helpers import Site
from tests.support.processes import free_port

KEY, SECRET = "dummy-key", "dummy-secret-7c1e"


@pytest.fixture
async def site(kafka, tmp_path):
    async with Site(tmp_path, kafka) as fresh:
        yield fresh


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The endpoint of a real S3 server with the bucket `backups`."""
    if not (program := shutil.which("minio")):
        pytest.skip("needs minio, which conda-forge has as minio-server")
    home, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    (home / "data" / "backups").mkdir(parents=True)
    env = {"HOME": str(home), "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    server = subprocess.Popen([program, "server", "--quiet", "--address", address, home / "data"], env=env)

    def is_ready():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://{address}/minio/health/cluster", timeout=5):
            return True

    try:
        deadline = time.monotonic() + 60
        while not is_ready():
            assert time.monotonic() < deadline, "minio did not start"
            time.sleep(0.1)
        yield f"http://{address}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket(minio, monkeypatch, tmp_path):
    """A URL. With static keys and an endpoint, the client asks nobody else for either."""
    for name in [name for name in os.environ if name.upper().startswith("AWS_") or name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    given = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "ENDPOINT_URL": minio, "ALLOW_HTTP": "true"}
    for name, value in given.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return f"s3://backups/{tmp_path.name}"
