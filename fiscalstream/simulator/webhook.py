"""A webhook as TF Fiscal would send it."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import aiohttp

from fiscalstream.tffiscal import signature

_ANSWER_SECONDS = 10


class Webhook(NamedTuple):
    event_type: str
    event_id: str
    body: bytes

    def headers(self, secret: str, *, token: str | None = None, now: float | None = None) -> dict[str, str]:
        """Those of one attempt: each has its own timestamp, signature and delivery id."""
        timestamp = str(int(time.time() if now is None else now))
        headers = {
            "Content-Type": "application/json; charset=utf-8",
            signature.EVENT: self.event_type,
            signature.EVENT_ID: self.event_id,
            signature.DELIVERY_ID: str(secrets.randbits(60)),
            signature.TIMESTAMP: timestamp,
            signature.SIGNATURE: signature.sign(secret.encode(), timestamp, self.body),
        }
        return headers | (dict.fromkeys(signature.TOKENS, token) if token else {})


async def play(
    webhooks: Iterable[Webhook], url: str, secret: str, *, token: str | None = None, at_once: int = 16
) -> Counter[int]:
    """Posts each webhook once, and counts the answers by status. With `at_once=1` they arrive in order.

    Raises aiohttp.ClientError or TimeoutError if the ingress is out of reach.
    """
    answers: Counter[int] = Counter()
    remaining = iter(webhooks)

    async def post_all(http: aiohttp.ClientSession) -> None:
        for webhook in remaining:
            headers = webhook.headers(secret, token=token)
            async with http.post(url, data=webhook.body, headers=headers, allow_redirects=False) as answer:
                await answer.read()
                answers[answer.status] += 1

    connector = aiohttp.TCPConnector(limit=at_once)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS)) as http:
        await asyncio.gather(*(post_all(http) for _ in range(at_once)))
    return answers
