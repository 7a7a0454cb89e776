"""Every fault, on three brokers with three replicas. Exits 0 only if the checker finds no problem."""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.faults import faults
from tests.faults.brokers import brokers
from tests.faults.chaos import run_chaos


async def soak(root, chosen, options):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with brokers(root, options.brokers) as cluster:
        return await run_chaos(root, cluster, chosen, options.seed)


def main():
    by_name = {fault.__name__: fault for fault in faults.SOAK}
    parser = argparse.ArgumentParser("python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the traffic, the faults' order and the victims")
    parser.add_argument("--rounds", type=int, help="of each fault; by default 205 faults, most of them quick ones")
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=3)
    parser.add_argument("--only", nargs="+", choices=by_name, metavar="FAULT", help=", ".join(by_name))
    options = parser.parse_args()
    chosen = faults.SOAK
    if options.only or options.rounds:
        chosen = [by_name[name] for name in options.only or by_name] * (options.rounds or 1)
    if options.brokers == 1:
        chosen = [fault for fault in chosen if fault is not faults.kill_each_leader]

    # Neither the shell's variables nor a `.env` in the checkout reach the run.
    for name in [name for name in os.environ if name.startswith("FISCALSTREAM_")]:
        del os.environ[name]
    os.chdir(root := Path(tempfile.mkdtemp(prefix="fiscalstream-soak-")))
    print(f"Seed {options.seed}. Logs are in {root}, and stay there unless the run is good.", flush=True)
    verdict = asyncio.run(soak(root, chosen, options))
    print(verdict)
    if not verdict.problems:
        shutil.rmtree(root)
    return 1 if verdict.problems else 0


if __name__ == "__main__":
    sys.exit(main())
