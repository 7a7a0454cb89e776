"""Checking a whole installation from outside. It changes nothing."""

import asyncio
from collections.abc import Awaitable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, TypeVar

from fiscalstream.backup import groups
from fiscalstream.client.lookups import Client
from fiscalstream.errors import FiscalstreamError
from fiscalstream.kafka.connection import probe
from fiscalstream.kafka.installation import Installation, administering
from fiscalstream.kafka.topics import archiver_group
from fiscalstream.models import Feed
from fiscalstream.settings import MIB, PREFIX, Settings
from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.operating.inspection import Inspection, inspect_topics
from fiscalstream_cli.operating.queues import deliveries
from fiscalstream_cli.operating.scrape import Scrape, scrape

CHECKS = (
    *("settings", "broker", "topics", "ingress", "answers", "spool", "quarantine"),
    *("worker", "lag", "archiver", "last delivery"),
)
FAILURES = 3  # in a row, of the ten that TF Fiscal allows; deploy/alerts.yml has the same number
_PATIENCE_SECONDS = 5
Result = TypeVar("Result")


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "note", "wrong", "skipped"]
    detail: str  # for a fault: the cause, then the fix


async def examine(most_lag: int, quiet_hours: float) -> list[Finding]:
    """At least one finding for each of CHECKS, in that order."""
    try:
        settings = configured()
    except FiscalstreamError as error:
        return _in_order([Finding("settings", "wrong", str(error))])
    (kafka, installation), ingress, worker, feed = await asyncio.gather(
        _kafka(settings),
        _attempt(scrape("ingress", settings.ingress_url, "INGRESS_URL")),
        _attempt(scrape("worker", settings.api_url, "API_URL")),
        _attempt(_feed(settings)),
    )
    findings, apps = [*_settings(settings), *kafka], set(settings.apps)
    if isinstance(ingress, str):
        findings.append(Finding("ingress", "wrong", ingress))
    else:
        findings += _ingress(settings.ingress_url, ingress, installation)
        apps = set(ingress.by_app("consecutive_failures")) - {""}
    if isinstance(worker, str):
        findings.append(Finding("worker", "wrong", worker))
    elif worker.not_ready is not None:
        findings.append(Finding("worker", "wrong", f"not ready, {worker.not_ready}: if that lasts, read its log"))
    elif isinstance(feed, str):
        findings.append(Finding("worker", "wrong", feed))
    else:
        findings.append(Finding("worker", "ok", f"{settings.api_url} owns {worker.value('partitions'):g} partitions"))
    if isinstance(feed, Feed):
        findings += [*_backlog(feed, most_lag), *_silence(feed, apps, quiet_hours)]
    return _in_order(findings)


def _in_order(findings: list[Finding]) -> list[Finding]:
    skipped = [name for name in CHECKS if all(finding.check != name for finding in findings)]
    findings = findings + [Finding(name, "skipped", "needs what is wrong above") for name in skipped]
    return sorted(findings, key=lambda finding: CHECKS.index(finding.check))


async def _attempt(work: Awaitable[Result]) -> Result | str:
    try:
        return await work
    except FiscalstreamError as error:
        return str(error)


async def _feed(settings: Settings) -> Feed:
    async with Client(settings, patience=_PATIENCE_SECONDS) as client:
        return await client.feed()


def _settings(settings: Settings) -> Iterator[Finding]:
    yield Finding("settings", "ok", f"prefix {settings.topic_prefix}, apps here: {', '.join(settings.apps) or 'none'}")
    for name, app in settings.apps.items():
        if app.token is None:
            fix = f"register one at TF Fiscal and set {PREFIX}APPS__{name.upper()}__TOKEN"
            yield Finding(
                "settings", "note", f"{name} has no token, so a wrong secret would switch its feed off: {fix}"
            )


async def _kafka(settings: Settings) -> tuple[list[Finding], Installation | None]:
    if failure := await _attempt(probe(settings)):
        return [Finding("broker", "wrong", failure)], None
    broker = Finding("broker", "ok", f"{settings.kafka_bootstrap} lets us in by {settings.kafka_security_protocol}")
    found = await _attempt(inspect_topics(settings))
    if isinstance(found, str):
        return [broker, Finding("topics", "wrong", found)], None
    archiver = [await _archiver(settings)] if found.installation else []
    return [broker, *_topics(settings, found), *archiver], found.installation


async def _archiver(settings: Settings) -> Finding:
    async def count() -> int:
        async with administering(settings) as admin:
            return len(await groups.members_of(admin, archiver_group(settings.topic_prefix)))

    running = await _attempt(count())
    if isinstance(running, str):
        return Finding("archiver", "note", f"cannot tell whether one runs: {running}")
    if running:
        return Finding("archiver", "ok", f"running: {running}")
    cause = "none runs, so nothing keeps the XML files, and TF Fiscal's links expire in 7 days"
    if settings.archive_url:
        return Finding("archiver", "wrong", f"{cause}: start `fiscalstream archiver`")
    return Finding("archiver", "note", f"{cause}: set {PREFIX}ARCHIVE_URL and start `fiscalstream archiver`")


def _topics(settings: Settings, found: Inspection) -> list[Finding]:
    if found.faults:
        return [Finding("topics", "wrong", fault) for fault in found.faults]
    if found.installation is None:
        fix = f"start a worker, or check {PREFIX}TOPIC_PREFIX"
        return [Finding("topics", "wrong", f"no service has set {settings.topic_prefix} up: {fix}")]
    replicas = min(topic.replicas for topic in found.existing.values())
    shape = f"partitions: {found.partitions}, replicas: {replicas}"
    if replicas < min(3, found.brokers):
        return [Finding("topics", "note", f"{shape}, on {found.brokers} brokers: add replicas")]
    return [Finding("topics", "ok", shape)]


def _ingress(url: str, ingress: Scrape, installation: Installation | None) -> Iterator[Finding]:
    target = ingress.labels("target_info")
    if ingress.not_ready is not None:
        yield Finding("ingress", "wrong", f"not ready, {ingress.not_ready}: its log has the fix")
    elif not ingress.value("kafka_connected"):
        yield Finding("ingress", "wrong", "it cannot publish to Kafka, and is spooling: its log has the fix")
    elif installation and target.get("installation", installation.id) != installation.id:
        fix = f"compare its {PREFIX}TOPIC_PREFIX and {PREFIX}KAFKA_BOOTSTRAP with those here"
        yield Finding("ingress", "wrong", f"it publishes to {target['topic']} of another installation: {fix}")
    elif any(sample.name == "disk_writable" and not sample.value for sample in ingress.samples):
        yield Finding("ingress", "wrong", "it cannot write to its data directory, so it cannot spool: free that disk")
    else:
        yield Finding("ingress", "ok", f"{url} publishes to Kafka")

    for app, failures in ingress.by_app("consecutive_failures").items():
        if failures >= FAILURES:
            if app:
                cause = f"{app} has had {failures:g} failures in a row, of ten allowed: the ingress's log says why"
            else:
                cause = f"{failures:g} deliveries for no known app got 404: check the URL, the proxy and the apps set"
            yield Finding("answers", "wrong", f"{cause}; fix that, then register the URL with the token again")
        elif app:
            yield Finding("answers", "ok", f"{app}, failures in a row: {failures:g}")

    for name, fix in (
        ("spool", "it drains by itself once Kafka takes them, so keep its disk"),
        (
            "quarantine",
            "check the token, the secret and the clock, then see `fiscalstream quarantine list` on that machine",
        ),
    ):
        if count := int(ingress.value(f"{name}_deliveries")):
            used, limit = (ingress.value(f"{name}_{size}") / MIB for size in ("bytes", "limit_bytes"))
            yield Finding(name, "wrong", f"holds {deliveries(count)}, in {used:.1f} of {limit:g} MiB: {fix}")
        else:
            yield Finding(name, "ok", "empty")


def _backlog(feed: Feed, most_lag: int) -> Iterator[Finding]:
    if feed.lag > most_lag:
        yield Finding("lag", "wrong", f"{feed.lag:,} records wait: unless that falls, read the log or add a worker")
    else:
        yield Finding("lag", "ok", f"records waiting: {feed.lag:,}")
    if feed.dead_letters:
        yield Finding("worker", "note", f"dead letters: {feed.dead_letters:,}; see `fiscalstream dead-letters list`")


def _silence(feed: Feed, apps: Iterable[str], quiet_hours: float) -> Iterator[Finding]:
    """Asks the workers: an ingress knows only its own deliveries, and only since its last start."""
    last = {event.app: event.received_at for event in sorted(feed.last_events, key=lambda event: event.received_at)}
    if not (apps := sorted(apps or last)):
        yield Finding("last delivery", "note", "none yet: register the ingress's URL at TF Fiscal")
    for app in apps:
        if app not in last:
            yield Finding("last delivery", "note", f"none yet for {app}: register /webhooks/{app} at TF Fiscal")
            continue
        seconds = max(0, int((datetime.now(UTC) - last[app]).total_seconds()))
        ago = f"{app}, {timedelta(seconds=seconds)} ago"
        if seconds > quiet_hours * 3600:
            yield Finding("last delivery", "wrong", f"{ago}: see at TF Fiscal that the webhook is still on")
        else:
            yield Finding("last delivery", "ok", ago)
