"""TF Fiscal and a load balancer: steady deliveries, and a ledger of what was acknowledged."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from random import Random

import aiohttp

from fiscalstream import simulator, subjects
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from tests.support.stack import SECRET

RATE = 30  # deliveries a second
_MOST_SCENARIOS, _MOST_IN_FLIGHT = 1_000_000, 500


class Sender:
    """A delivery goes to one ingress, and to the next if that fails. It is never tried again later."""

    def __init__(self, ingresses, seed, files=None):
        self.acknowledged = []  # bodies, repeats included
        self.unacknowledged = 0
        self.slowest = 0.0
        self.answers = Counter()  # by ingress and status
        self.outcomes, self.notices = {}, set()  # what the scenarios so far must come to
        self.has_more = True
        self._ingresses, self._seed, self._files = ingresses, seed, files

    async def run(self):
        """Once `has_more` is false, finishes the scenarios that it has begun and returns."""
        chance, room = Random(self._seed), asyncio.Semaphore(_MOST_IN_FLIGHT)
        connector, timeout = aiohttp.TCPConnector(force_close=True, limit=0), aiohttp.ClientTimeout(30)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as http, asyncio.TaskGroup() as tasks:
            for webhook in simulator.shuffled(self._scenarios(), seed=self._seed, lateness=100):
                await room.acquire()
                order = chance.sample(self._ingresses, len(self._ingresses))
                tasks.create_task(self._deliver(http, webhook, order)).add_done_callback(lambda _: room.release())
                await asyncio.sleep(1 / RATE)

    def _scenarios(self):
        for scenario in simulator.cases(_MOST_SCENARIOS, seed=self._seed, files=self._files):
            if not self.has_more:
                return
            if scenario.outcome:
                self.outcomes[scenario.subject] = scenario.outcome
            noticed = [w for w in scenario.webhooks if EVENT_TYPES[w.event_type].becomes == "notice"]
            self.notices |= {subjects.join("shop", webhook.event_id) for webhook in noticed}
            yield scenario

    async def _deliver(self, http, webhook, ingresses):
        began, status = time.monotonic(), None
        for ingress in ingresses:
            with suppress(aiohttp.ClientError, TimeoutError):
                url = f"{ingress.url}/webhooks/shop"
                async with http.post(url, data=webhook.body, headers=webhook.headers(SECRET)) as answer:
                    status = answer.status
                self.answers[ingress, status] += 1
            if status == 200:
                self.acknowledged.append(webhook.body)
                break
        else:
            self.unacknowledged += 1
        self.slowest = max(self.slowest, time.monotonic() - began)
