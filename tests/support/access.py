"""Tokens and console sessions, got as a user gets them."""

from datetime import UTC, datetime

from fiscalstream.models import Token
from tests.support.stack import AUTH


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def token_named(name, **given):
    unlimited = {"role": "reader", "issuer_tax_ids": [], "app": None, "expires_at": None}
    return Token(name=name, created_at=datetime.now(UTC), created_by="API_TOKEN", **unlimited | given)


async def call(stack, method, path, body=None, headers=AUTH, worker=None):
    """The status, and the JSON if there is any."""
    async with stack.http.request(method, (worker or stack.worker).url + path, json=body, headers=headers) as answer:
        return answer.status, await answer.json(content_type=None)


async def new_token(stack, name, role="reader", **limits):
    status, made = await call(stack, "POST", "/v1/tokens", {"name": name, "role": role} | limits)
    assert status == 201, made
    return made["token"]


async def session_of(stack, secret):
    """The headers of a browser that has signed in on the first worker."""
    address = stack.worker.url + "/console/sign-in"
    async with stack.http.post(address, data={"token": secret}, allow_redirects=False) as answer:
        assert answer.status == 303
        return {"Cookie": answer.headers["Set-Cookie"].partition(";")[0]}


async def is_signed_in(stack, session, worker):
    async with stack.http.get(worker.url + "/console/sign-in", headers=session, allow_redirects=False) as answer:
        return {303: True, 200: False}[answer.status]
