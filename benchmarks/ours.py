"""Our worker, started and restored with its start-up measured so that it can be left out."""

import shutil
import signal
import time
from random import Random

from benchmarks import checks, meters
from benchmarks.rig import Rig
from tests.support.stack import outcome_of


class Worker:
    def __init__(self, rig: Rig) -> None:
        self._rig, self._began = rig, time.monotonic()
        self.service = rig.launch("worker")

    async def started(self) -> "Worker":
        """Call it while the topics are empty."""
        await self._rig.ready(self.service)
        self._start_seconds, self._start_cpu = time.monotonic() - self._began, meters.cpu_seconds(self.service)
        return self

    def stop(self) -> dict[str, float]:
        """Stops it cleanly, and gives the disk that it and Kafka use per delivery."""
        self.service.stop(signal.SIGTERM)
        deliveries = self._rig.traffic.deliveries
        return {
            "worker_bytes": meters.disk_bytes([self.service.directory]) / deliveries,
            "kafka_bytes": self._rig.kafka_bytes() / deliveries,
        }

    async def restore(self) -> dict[str, float]:
        """Starts it on an empty disk, and then checks a sample of its answers."""
        rig, service = self._rig, self.service
        service.stop(signal.SIGTERM)
        shutil.rmtree(service.directory)
        began = time.monotonic()
        service.start()
        await rig.ready(service, timeout=900)
        seconds = time.monotonic() - began - self._start_seconds
        cpu = meters.cpu_seconds(service) - self._start_cpu
        expected = dict(Random(1).sample(list(rig.traffic.outcomes.items()), 200))
        answers = {subject: await rig.view(f"/v1/documents/{subject}", service) for subject in expected}
        found = {subject: outcome_of(body) for subject, (status, body) in answers.items() if status == 200}
        checks.same("restored documents", found, expected)
        deliveries = rig.traffic.deliveries
        return {
            "cpu_us": cpu / deliveries * 1e6,
            "wall_us": seconds / deliveries * 1e6,
            "peak_mib": meters.peak_mib(service),
        }
