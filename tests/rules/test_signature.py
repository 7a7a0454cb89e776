import shutil
import subprocess

import pytest

from fiscalstream.tffiscal import signature


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
@pytest.mark.parametrize("body", [b"", b'{ "a" : 1 }\r\n', "não 等待".encode(), bytes(range(256))])
def test_a_signature_made_by_openssl_verifies_for_those_bytes_alone(body):
    command = ["openssl", "dgst", "-sha256", "-hmac", "s3cr3t-ç", "-r"]
    theirs = subprocess.run(command, input=b"1797000000." + body, capture_output=True, check=True).stdout[:64].decode()
    secrets = [b"another", "s3cr3t-ç".encode()]
    assert signature.sign(secrets[1], "1797000000", body) == theirs
    assert signature.is_signed(secrets, "1797000000", body, theirs)
    assert not signature.is_signed(secrets, "1797000001", body, theirs)
    assert not signature.is_signed(secrets, "1797000000", body + b" ", theirs)
    assert not signature.is_signed(secrets[:1], "1797000000", body, theirs)


@pytest.mark.parametrize(
    ("timestamp", "is_fresh"),
    [("700", True), ("1300", True), ("699", False), ("1301", False), ("", False), ("1e3", False), ("１０００", False)],  # noqa: RUF001
)
def test_a_timestamp_is_fresh_for_five_minutes_either_way(timestamp, is_fresh):
    assert signature.is_fresh(timestamp, now=1000) is is_fresh
