"""The answer to each request. A 2xx for a delivery means that it is durable."""

import asyncio
import time
from collections.abc import Mapping

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fiscalstream import limits
from fiscalstream.delivery import Delivery
from fiscalstream.logs import RateLimitedLog
from fiscalstream.tffiscal import signature
from fiscalstream.tffiscal.masking import masked
from fiscalstream.times import from_millis
from ingress import server
from ingress.async_queue import AsyncDiskQueue
from ingress.metrics import OUTCOMES, Metrics
from ingress.quarantine import Attempt, Outcome, Quarantine, note_for
from ingress.sink import Sink, Spool
from ingress.verify import AuthFailure, Credentials

_WEBHOOKS = "/webhooks/"
_KEPT = (signature.EVENT, signature.EVENT_ID, signature.DELIVERY_ID, signature.TIMESTAMP, signature.SIGNATURE)
_REFUSALS = {
    401: "The signature, the token or the timestamp is wrong or missing.",
    404: "Deliveries go to POST /webhooks/<app>, for an app that is configured.",
    405: "Deliveries must be sent with POST.",
    408: f"The body did not arrive within {server.BODY_SECONDS} s.",
    413: f"The body is over {limits.BODY_BYTES} bytes.",
    503: "The delivery could not be stored. Send it again.",
}


class Receiver:
    def __init__(
        self,
        apps: Mapping[str, Credentials],
        sink: Sink,
        spool: Spool,
        quarantine: AsyncDiskQueue[Quarantine, Attempt, Outcome],
        *,
        masks_addresses: bool = False,
    ) -> None:
        self._apps, self._sink, self._spool, self._quarantine = apps, sink, spool, quarantine
        self._masks_addresses = masks_addresses
        self._metrics = Metrics(apps, sink, spool, quarantine)
        self._log = RateLimitedLog()
        # Two budgets, so that slow unauthenticated uploads cannot use up that of verified deliveries.
        self._bytes_arriving = self._bytes_storing = 0

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        path, names_an_event = request.path, signature.EVENT in request.headers
        app = path[len(_WEBHOOKS) :].removesuffix("/").lower()
        if not path.startswith(_WEBHOOKS):
            if not names_an_event:  # a 200 from /healthz would acknowledge a delivery that nobody stored
                return self._probe_or_metrics(path)
            app, outcome = await self._sender(request), "wrong_path"
        elif app not in self._apps:
            app, outcome = await self._sender(request), "unknown_app"
        elif request.method != "POST":
            outcome = "wrong_method"
        else:
            outcome = await self._receive(request, app)
        self._metrics.answered(app, outcome, names_an_event)
        status = OUTCOMES[outcome]
        if status < 300:
            return web.Response(status=status)
        if status != 401:
            self._log.warn(f"Answered {status}: {_REFUSALS[status]}", app=app, outcome=outcome)
        headers = {"Allow": "POST"} if status == 405 else None
        return web.Response(status=status, text=_REFUSALS[status] + "\n", headers=headers)

    async def _sender(self, request: web.BaseRequest) -> str:
        """For a request to a wrong URL: the app whose secret or token it has, or "". The failure counts against it."""
        headers = request.headers
        if signature.EVENT not in headers or isinstance(body := await self._body(request), str):
            return ""
        timestamp, signed = _header(headers, signature.TIMESTAMP), _header(headers, signature.SIGNATURE)
        delivery = Delivery(body, "", timestamp=timestamp, signature=signed)
        evidence = {name: (app.signed(delivery), app.token_matches(headers)) for name, app in self._apps.items()}
        best = max(evidence, key=evidence.__getitem__)
        return best if any(evidence[best]) else ""

    async def _receive(self, request: web.BaseRequest, app: str) -> str:
        body = await self._body(request)
        if isinstance(body, str):
            return body
        now, headers, credentials = time.time(), request.headers, self._apps[app]
        event, event_id, delivery_id, timestamp, signed = [_header(headers, name) for name in _KEPT]
        received_at = from_millis(int(now * 1000))
        delivery = Delivery(body, app, event, event_id, delivery_id, timestamp, signed, "webhook", received_at)

        failure = credentials.auth_failure(delivery, headers, now)
        is_test = event == signature.VERIFY_EVENT
        is_signed = failure is None or credentials.signed(delivery)
        if failure and (is_test or not (is_signed or credentials.token_matches(headers))):
            self._log.warn(f"Refused a delivery: {failure.value}", app=app)
            return f"refused_{failure.name.lower()}"
        if is_test:
            return "verify"
        if self._bytes_storing > server.BODY_BYTES_IN_FLIGHT:
            return "overloaded"
        if self._masks_addresses:
            delivery = credentials.masked_for_quarantine(delivery) if failure else masked(delivery)
        self._bytes_storing += len(body)
        try:
            outcome = await (
                self._put_in_quarantine(delivery, failure, now, is_signed) if failure else self._sink.store(delivery)
            )
        finally:
            self._bytes_storing -= len(body)
        if outcome and not failure:
            self._metrics.stored(app, event, now)
        return outcome or "not_stored"

    async def _put_in_quarantine(
        self, delivery: Delivery, failure: AuthFailure, now: float, is_signed: bool
    ) -> str | None:
        note = note_for(
            is_on_time=signature.is_fresh(delivery.timestamp, now), has_wrong_token=failure is AuthFailure.TOKEN
        )
        outcome = await self._quarantine.put(Attempt(delivery, note, is_signed))
        if outcome is None:
            return None
        if outcome == "replayed":
            self._log.warn("Refused a delivery: its signature keeps coming under other event headers", app=delivery.app)
            return "refused_replay"
        self._log.warn(f"Quarantined a delivery: {failure.value}", app=delivery.app)
        return f"quarantined_{failure.name.lower()}"

    async def _body(self, request: web.BaseRequest) -> bytes | str:
        """The whole body, or the request's outcome if the body is too large or too slow."""
        content = request.content
        if content.is_eof():  # nearly always, and then no timer is needed
            whole = content.read_nowait()
            return whole if len(whole) <= limits.BODY_BYTES else "too_large"
        if (request.content_length or 0) > limits.BODY_BYTES:
            return "too_large"
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        body = bytearray()
        try:
            async with asyncio.timeout(server.BODY_SECONDS):
                async for chunk in content.iter_any():
                    body += chunk
                    self._bytes_arriving += len(chunk)
                    if len(body) > limits.BODY_BYTES:
                        return "too_large"
                    if self._bytes_arriving > server.BODY_BYTES_IN_FLIGHT and not content.is_eof():
                        return "overloaded"
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            return "too_slow"
        finally:
            self._bytes_arriving -= len(body)
        return bytes(body)

    def _probe_or_metrics(self, path: str) -> web.Response:
        if path == "/healthz":
            return web.Response(text="alive\n")
        if path == "/readyz":
            if not (self._sink.is_connected or self._spool.has_room):
                return web.Response(status=503, text="Kafka is away, and the spool is full or cannot be written\n")
            if not self._sink.has_tried.is_set():
                return web.Response(status=503, text="starting\n")
            return web.Response(text="ready\n")
        if path == "/metrics":
            text = generate_latest(self._metrics.registry)
            return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})
        return web.Response(status=404, text="Deliveries go to POST /webhooks/<app>.\n")


def _header(headers: Mapping[str, str], name: str) -> str:
    """A header as text that can be stored. Bytes that are not UTF-8 are escaped, so different ids stay different."""
    value = headers.get(name, "")
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()
