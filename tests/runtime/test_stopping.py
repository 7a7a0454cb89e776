"""SIGTERM ends a worker, whatever it is doing."""

import asyncio
import signal

from tests.support.stack import eventually

SLOW_START = """
import asyncio, sys
from streams.runtime.workarounds.thread import ConsumerThread

async def on_start(self):
    print("Faust is starting", file=sys.stderr, flush=True)
    await asyncio.Event().wait()

ConsumerThread.on_start = on_start
"""
BLOCKED_STOP = """
import time
from streams import service

service._STOP_SECONDS = 0.5
service._stop = lambda *_: time.sleep(3600)
"""


async def test_a_worker_stops_cleanly_while_faust_is_still_starting(stack):
    worker = stack.launch("worker", SLOW_START)
    await eventually(lambda: "Faust is starting" in worker.log)
    assert await asyncio.to_thread(worker.stop, signal.SIGTERM) == 0
    assert '"error"' not in worker.log


async def test_a_stop_that_hangs_is_cut_short_and_says_so(stack):
    await stack.ready(worker := stack.launch("worker", BLOCKED_STOP))
    assert await asyncio.to_thread(worker.stop, signal.SIGTERM) == 0
    assert "stopping took too long" in worker.log
