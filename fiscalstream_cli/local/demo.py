"""The demo: plays a day, reads the status topic as any subscriber does, and checks how each document ended."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path

import aiohttp

from fiscalstream import Change, Client, Document, simulator, subscribe
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.installation import prepare
from fiscalstream.kafka.progress import wait_for_workers
from fiscalstream.retries import retry
from fiscalstream.settings import Settings
from fiscalstream.simulator import Case, Outcome, Webhook
from fiscalstream_cli.local import demo_archive, demo_day, demo_report
from fiscalstream_cli.local.configuration import write_private

_SETTLE_SECONDS = 180
_GRACE_SECONDS = 15  # for the spool to drain and the subscriber to catch up, once the worker is idle


class _WrongOutcomeError(NeedsOperatorError):
    """A document is not as its case expects, or not yet."""


async def play(settings: Settings, directory: Path, files: str, start_archiver: Callable[[], Awaitable[object]]) -> str:
    """Returns a subject to show as an example. Raises NeedsOperatorError unless every document ended as it should.

    `files` is the URL of a FileServer. The archiver starts after the day, so that its versions stay out of the lessons.
    """
    day = demo_day.plan(min(settings.apps), _count_a_day(directory / "demo-days"), files)
    async with Client(settings) as client:
        demo = _Demo(settings, client, day)

        async def both_parts() -> None:
            await demo.play()
            await start_archiver()
            await demo.close_the_month(directory)

        subscriber, playing = asyncio.create_task(demo.follow()), asyncio.create_task(both_parts())
        try:
            done, _ = await asyncio.wait([subscriber, playing], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except (aiohttp.ClientError, *KAFKA_TROUBLE) as error:
            raise TryAgainError(
                f"the demo lost its connection to a service ({type(error).__name__}): run it again"
            ) from None
        finally:
            subscriber.cancel()
            playing.cancel()
            await asyncio.wait([subscriber, playing])
    return day.lessons[-1].case.subject


def _count_a_day(file: Path) -> int:
    """Counts this day, and returns how many came before it. The file holds one character for each."""
    played = file.stat().st_size if file.exists() else 0
    write_private(file, "|" * (played + 1))
    return played


class _Demo:
    def __init__(self, settings: Settings, client: Client, day: demo_day.DemoDay) -> None:
        self._settings, self._client, self._day = settings, client, day
        self._app = min(settings.apps)
        self._event_ids = {webhook.event_id for case in day.cases for webhook in case.webhooks}
        self._subjects = {case.subject for case in day.cases}
        self._changes: list[Change] = []
        self._documents: dict[str, Document] = {}
        self._on_change: Callable[[Change], None] = lambda _: None

    async def follow(self) -> None:
        """Earlier days are on the topic too, and are skipped."""
        async with aclosing(subscribe(None, settings=self._settings)) as changes:
            async for change in changes:
                document, last = change.document, self._documents.get(change.document.subject)
                is_todays = document.subject in self._subjects or change.cause.event_id in self._event_ids
                if is_todays and document.version > (last.version if last else 0):
                    self._documents[document.subject] = document
                    self._changes.append(change)
                    self._on_change(change)

    async def play(self) -> None:
        day = self._day
        taught = [webhook for lesson in day.lessons for webhook in lesson.webhooks]
        await self._send(taught, [lesson.case for lesson in day.lessons], at_once=1)
        demo_report.lessons(day.lessons, self._changes)
        self._on_change = ticker = demo_report.Ticker(len(day.webhooks))
        await self._send(day.webhooks, day.cases, at_once=4)
        ticker.finish()
        self._on_change = lambda _: None
        documents = self._todays()
        demo_report.totals([*taught, *day.webhooks], documents)
        await demo_report.to_do(self._client, self._app, day, documents)

    async def close_the_month(self, directory: Path) -> None:
        await retry(self._check_archive, on=_WrongOutcomeError, every=0.3, within=_SETTLE_SECONDS)
        documents = self._todays()
        demo_report.archive(documents, await demo_archive.save_package(self._settings, directory, documents))

    def _todays(self) -> list[Document]:
        return [self._documents[case.subject] for case in self._day.cases]

    async def _check_archive(self) -> None:
        if faults := list(demo_archive.faults(self._todays())):
            raise _WrongOutcomeError(
                f"{len(faults)} notes were not archived as they should ({faults[0]}): please report it"
            )

    async def _send(self, webhooks: Sequence[Webhook], cases: Sequence[Case], at_once: int) -> None:
        """Returns once all is processed, and the cases have ended as they should."""
        app, url = self._settings.apps[self._app], f"{self._settings.ingress_url}/webhooks/{self._app}"
        token = app.token.get_secret_value() if app.token else None
        answers = await simulator.play(webhooks, url, app.secret.get_secret_value(), token=token, at_once=at_once)
        if refused := sorted(set(answers) - {200}):
            raise NeedsOperatorError(f"the ingress answered the demo with {refused[0]}: see its last lines above")
        await self._until_idle()  # so that the grace period starts once the worker is idle
        await retry(lambda: self._check(cases), on=_WrongOutcomeError, every=0.5, within=_GRACE_SECONDS)

    async def _check(self, cases: Sequence[Case]) -> None:
        await self._until_idle()
        if faults := [fault for case in cases if (fault := await self._fault(case))]:
            raise _WrongOutcomeError(
                f"{len(faults)} of {len(cases)} documents did not end as they should ({faults[0]}): please report it"
            )

    async def _fault(self, case: Case) -> str | None:
        read = self._documents.get(case.subject)
        if read is None:
            return f"{case.subject} was never published"
        if (outcome := Outcome(read.status, read.clearance, tuple(read.flags))) != case.outcome:
            return f"{case.subject} is {outcome} and should be {case.outcome}"
        if await self._client.document(case.subject) != read:
            return f"the query API and the status topic differ on {case.subject}"
        return None

    async def _until_idle(self) -> None:
        """A right status proves nothing while a late event is still to be processed."""
        installation = await prepare(self._settings)
        try:
            async with asyncio.timeout(_SETTLE_SECONDS):
                await wait_for_workers(self._settings, installation)
        except TimeoutError:
            raise TryAgainError(
                f"the worker was not done after {_SETTLE_SECONDS} s: see its last lines above"
            ) from None
