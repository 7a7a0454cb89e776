import asyncio
import sqlite3
import stat
from collections import Counter
from contextlib import closing

import pytest

from archiver.download import PER_HOST
from archiver.jobs import LINK_SECONDS, Jobs
from archiver.scheduler import Scheduler
from fiscalstream import hosting
from fiscalstream.archive.reports import Link
from tests.support.stack import eventually

NOW = 1_800_000_000


@pytest.fixture
def jobs(tmp_path):
    with closing(Jobs(tmp_path / "jobs")) as fresh:
        yield fresh


def want(jobs, subject, link="link", offset=0, age=0, host="a"):
    links = {Link("shop", subject, "key", "xml", link, None, link): host} if link else {}
    jobs.want(subject, links, 0, offset, NOW - age, NOW)


def test_the_nearest_to_expiry_comes_first_and_the_expired_last(jobs, tmp_path):
    for subject, age in {"new": 0, "dead": LINK_SECONDS + 1, "old": LINK_SECONDS - 1, "middle": 100}.items():
        want(jobs, subject, age=age)
    assert [job.link.subject for job in jobs.take("new", "a", 9, NOW)] == ["old", "middle", "new", "dead"]
    assert jobs.take("new", "a", 9, NOW) == []
    assert stat.S_IMODE((tmp_path / "jobs").stat().st_mode) == 0o600


def test_a_job_is_taken_again_only_when_its_retry_is_due_or_its_link_is_new(jobs):
    want(jobs, "s")
    (job,) = jobs.take("new", "a", 9, NOW)
    jobs.retry(job, NOW + 5)
    want(jobs, "s")
    assert jobs.take("new", "a", 9, NOW + 5) == jobs.take("retry", "a", 9, NOW + 4) == []
    assert jobs.take("retry", "a", 9, NOW + 5) == [job._replace(failures=1)]
    want(jobs, "s", "fresh")
    jobs.reported(job, NOW)  # the old link's download ends meanwhile
    assert [job.link.url for job in jobs.take("new", "a", 9, NOW)] == ["fresh"]


def test_the_offset_to_commit_stays_at_the_oldest_open_job(jobs):
    for offset, subject in enumerate("abca"):
        want(jobs, subject, offset=offset, age=-offset)
    first, _, _ = jobs.take("new", "a", 9, NOW)
    jobs.reported(first, NOW)
    jobs.forget_reported(NOW)
    assert jobs.first_offset(0) == 0
    jobs.forget_reported(NOW + 1)
    assert jobs.first_offset(0) == 1
    want(jobs, "b", link=None)
    assert (jobs.first_offset(0), jobs.first_offset(1)) == (2, None)


def test_a_full_disk_never_makes_it_look_as_if_no_job_were_open(jobs):
    want(jobs, "open")
    jobs._db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        want(jobs, "large", "x" * 100_000)
    with pytest.raises(sqlite3.OperationalError, match="full"):
        jobs.first_offset(0)


async def test_hanging_retries_and_a_hanging_or_paused_host_hold_up_no_other(jobs):
    for n in range(100):
        want(jobs, f"retry {n}")
    for job in jobs.take("new", "a", 100, NOW):
        jobs.retry(job, 0)
    for n in range(100):
        for subject, host in (("quick", "a"), ("hanging", "b"), ("paused", "c")):
            want(jobs, f"{subject} {n}", host=host)
    started = Counter()

    async def attempt(job):
        started[kind := job.link.subject.split()[0]] += 1
        await (asyncio.Event().wait() if kind in ("retry", "hanging") else asyncio.sleep(0))
        return 3600 if kind == "paused" else 0

    async with hosting.running(Scheduler(jobs, "abc", attempt, lambda: True).run()):
        await eventually(lambda: started["quick"] == 100, every=0.01)
    assert started["retry"] + started["hanging"] == PER_HOST
    assert started["paused"] == started["hanging"] > started["retry"] > 0
