"""What one attempt stores and reports, with the link's answer given."""

import time
from contextlib import closing
from types import SimpleNamespace

import orjson
import pytest

from archiver.attempts import REASONS, Attempts
from archiver.download import DownloadError
from archiver.jobs import LINK_SECONDS, Jobs
from fiscalstream import simulator, xmlfiles
from fiscalstream.archive.reports import Link
from fiscalstream.archive.storage import Archive, StoredFile
from fiscalstream.settings import Settings
from tests.reference import DOCS

KEY = simulator.make_key("nfce", 1)
XML = simulator.note_xml(KEY, total="10.00")
DIGEST = xmlfiles.find_note(XML, KEY).digest


class Rig:
    def __init__(self, jobs, root):
        self.jobs, self.root, self.reports, self.answer = jobs, root, [], None
        settings, reporter = Settings(test_apps={"trial"}), SimpleNamespace(add=self.add)
        self.attempts = Attempts(settings, Archive(root.as_uri()), self, jobs, reporter)

    async def get(self, _):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    def add(self, report, on_confirmed):
        self.reports.append(orjson.loads(report.body))
        on_confirmed()

    async def first(self, answer, kind="xml", digest=None, app="shop", age=0):
        self.answer, now = answer, time.time()
        link = Link(app, f"{app}/nfce/1/A", KEY, kind, "url", digest, "fingerprint")
        self.jobs.want(link.subject, {link: "host"}, 0, 7, now - age, now)
        await self.attempts.attempt(*self.jobs.take("new", "host", 1, now))

    async def again(self, most=1, within=600):
        for _ in range(most):
            for job in self.jobs.take("retry", "host", 1, time.time() + within):
                await self.attempts.attempt(job)

    def files(self):
        return {str(path.relative_to(self.root)): path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def refusals(self):
        return [(report["why"], report["is_final"]) for report in self.reports if "why" in report]


@pytest.fixture
def rig(tmp_path):
    with closing(Jobs(tmp_path / "jobs")) as jobs:
        yield Rig(jobs, tmp_path / "archive")


@pytest.mark.parametrize(
    ("kind", "content"),
    [("xml", XML), ("xml", simulator.note_xml(KEY, total="10.00", code=None)), ("pdf", simulator.note_pdf(KEY))],
    ids=["authorized", "offline", "pdf"],
)
async def test_a_good_file_is_stored_and_then_reported(rig, kind, content):
    await rig.first(content, kind, DIGEST)
    file, (report,) = StoredFile.of(kind, KEY, content), rig.reports
    assert rig.files() == {file.name: content}
    assert (report["sha256"], report["size"]) == (file.sha256, len(content))
    assert kind == "pdf" or report["contents"]["total"] == "10.00"
    assert simulator.BUYER not in str(report)


@pytest.mark.parametrize(("app", "is_test"), [("shop", True), ("trial", False)])
async def test_a_test_note_is_one_only_outside_a_test_app(rig, app, is_test):
    await rig.first(simulator.note_xml(KEY, test=True), app=app)
    assert rig.reports[0]["contents"]["is_test"] is is_test


BAD = {
    "not_pdf": ("pdf", b"<html>Sign in</html>"),
    "not_xml": ("xml", XML[:-40]),
    "wrong_key": ("xml", simulator.note_xml(simulator.make_key("nfce", 2))),
    "bad_signature": ("xml", XML.replace(b"10.00", b"90.00")),
    "wrong_digest": ("xml", simulator.note_xml(KEY, total="90.00")),
}


@pytest.mark.parametrize("why", BAD)
async def test_a_bad_file_is_set_aside_and_refused_for_good(rig, why):
    kind, content = BAD[why]
    await rig.first(content, kind, DIGEST)
    assert rig.files() == {StoredFile.of("set-aside", KEY, content).name: content}
    assert (rig.refusals(), len(rig.reports), rig.jobs.count("retry")) == ([(why, True)], 1, 0)


@pytest.mark.parametrize("error", [DownloadError("unreachable"), RecursionError()])
async def test_a_failure_is_retried_within_seconds_and_for_as_long_as_the_link_lasts(rig, error):
    await rig.first(error)
    await rig.again(within=2)
    assert rig.reports == []
    await rig.again(40)
    assert rig.refusals() == [("unreachable", False)]
    rig.answer = XML
    await rig.again()
    assert rig.reports[-1]["type"] == "file_held"


async def test_an_expired_link_that_keeps_failing_is_given_up_on(rig):
    await rig.first(DownloadError("unreachable"), age=LINK_SECONDS + 1)
    await rig.again(40)
    assert rig.refusals() == [("unreachable", False), ("unreachable", True)]


@pytest.mark.parametrize(("age", "is_final"), [(0, False), (LINK_SECONDS + 1, True)])
async def test_a_host_that_is_not_allowed_waits_for_the_next_start_until_the_link_expires(rig, age, is_final):
    await rig.first(DownloadError("host_not_allowed"), age=age)
    rig.jobs.forget_reported(time.time() + LINK_SECONDS / 2)
    assert (rig.refusals(), rig.jobs.count("retry")) == ([("host_not_allowed", is_final)], 0)
    assert rig.jobs.first_offset(0) == (None if is_final else 7)


async def test_a_file_that_could_not_be_stored_is_never_reported_as_held_nor_given_up_on(rig):
    rig.root.touch()  # a file in the directory's place
    await rig.first(XML, age=LINK_SECONDS + 1)
    await rig.again(40)
    assert (rig.refusals(), len(rig.reports), rig.attempts.is_writable) == ([("not_stored", False)], 1, False)
    rig.root.unlink()
    await rig.again()
    assert (rig.reports[-1]["type"], rig.attempts.is_writable) == ("file_held", True)


def test_the_manual_explains_every_reason():
    assert [why for why in (*REASONS, "not_stored") if f"`{why}`" not in (DOCS / "archive.md").read_text()] == []
