"""Tokens in the real installation topic: as this release first wrote them, and through a backup and a restore."""

import hashlib
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import orjson

from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation_log import InstallationLog
from fiscalstream.kafka.sender import Sender
from streams.queries.scope import Scope
from streams.web.access.caller import Caller
from streams.web.access.tokens import Tokens, hash_of
from tests.backup.helpers import Site
from tests.support.access import token_named

STORED = Path(__file__).parents[1] / "stored/tokens-1.jsonl"


@asynccontextmanager
async def log_of(site):
    settings = site.settings
    async with (
        reading(settings, fetch_max_wait_ms=10) as reader,
        aclosing(await Sender.connect(settings, 30)) as sender,
    ):
        yield InstallationLog(site.topics.installation, reader, sender)


async def test_stored_tokens_revocations_and_sign_outs_hold_after_a_restore(kafka, tmp_path):
    async with Site(tmp_path, kafka) as site:
        await site.write(1)
        async with log_of(site) as log:
            for line in STORED.read_text().splitlines():
                await log.append(orjson.loads(line))
            for _ in range(3):  # more than one batch holds
                await log.append({"format": 1, "signed_out": "f" * 100_000, "of": "", "until": 0})
            secret = await Tokens(log).create(token_named("new"))
        await site.back_up()
        await (restored := site.another()).restore()
        async with log_of(restored) as log:
            tokens = Tokens(log)
            assert [token.name for token in await tokens.all()] == ["ana", "new"]
            assert (await tokens.caller(hash_of(secret))).name == "new"
            ana, revoked = (hashlib.sha256(name).hexdigest() for name in (b"ana", b"revoked"))
            caller = await tokens.caller(ana)
            assert caller == Caller("ana", "operator", Scope.of("shop", ["11222333000181"]), ana)
            assert await tokens.caller(revoked) is None
            assert [tokens.honours(caller._replace(session=one)) for one in ("0" * 32, "1" * 32)] == [False, True]
