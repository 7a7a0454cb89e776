"""Running a backup or a restore, and telling the operator how it goes."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import uvloop
from rich.progress import TaskID

from fiscalstream.backup.mask import Mask
from fiscalstream.backup.repository import Backup, DamagedBackupError, OnProgress, Repository
from fiscalstream.backup.restore import restore
from fiscalstream.backup.step import step_versions
from fiscalstream.backup.take import back_up
from fiscalstream.settings import Settings
from fiscalstream.times import from_millis
from fiscalstream_cli.output import print_json, print_table, progress, remark

_LINE_SECONDS = 10


def take(settings: Settings, url: str, *, is_full: bool, verifies: bool, as_json: bool) -> None:
    repository = Repository(url)
    with _progress() as on_progress:
        taken = uvloop.run(back_up(settings, repository, on_progress, full=is_full))
        if verifies:
            uvloop.run(_verified(repository, taken.name, on_progress))
    if as_json:
        print_json(taken._asdict() | {"verified": verifies})
    else:
        done = "Took and verified" if verifies else "Took"
        print(f"{done} the backup {taken.name}: {taken.records:,} records, of which {taken.new_records:,} are new.")


def verify(url: str, *, as_json: bool) -> None:
    with _progress() as on_progress:
        backup = uvloop.run(_verified(Repository(url), None, on_progress))
    if as_json:
        print_json({"name": backup.name, "records": backup.manifest.records, "verified": True})
    else:
        print(f"The backup {backup.name} is whole: {backup.manifest.records:,} records.")


def show(url: str, *, as_json: bool) -> None:
    rows = uvloop.run(_listed(Repository(url)))
    if as_json:
        for row in rows:
            print_json(dict(zip(("name", "taken_at", "topic_prefix", "records"), row, strict=True)))
    else:
        print_table(
            ("Name", "Taken (UTC)", "Prefix", "Records"), [(n, at or "damaged", *more) for n, at, *more in rows]
        )


def put_back(settings: Settings, url: str, name: str | None, above: int, *, as_json: bool) -> None:
    masks = settings.mask_email_addresses
    with _progress() as on_progress:
        backup, step, left_out = uvloop.run(
            restore(
                settings,
                Repository(url),
                on_progress,
                name=name,
                above=above,
                new_mask=_address_mask if masks else None,
            )
        )
    records, taken_at = backup.manifest.records, from_millis(backup.manifest.taken_at)
    for group in left_out:
        remark(f"The group {group} is running or closed to this user, so its offsets were not restored.")
    if as_json:
        about = {"name": backup.name, "records": records, "taken_at": taken_at, "masked": masks}
        print_json(about | {"versions_above": step.floor, "groups_left_out": left_out})
    else:
        print(f"Restored the backup {backup.name} to {settings.topic_prefix}: {records:,} records.")
        if masks:
            print("E-mail addresses are masked. The backup, the old topics and workers' old stores still hold them.")
        print(f"New versions start above {step.floor}.")
        print(f"Start the services, and have TF Fiscal resend what came since {taken_at}, or import it.")


def step(settings: Settings, above: int, *, as_json: bool) -> None:
    floor = uvloop.run(step_versions(settings, above)).floor
    if as_json:
        print_json({"versions_above": floor})
    else:
        print(f"New versions start above {floor}.")
        print("Start the workers, and have TF Fiscal resend what came since the snapshot, or import it.")


def _address_mask(partitions: int) -> Mask:
    from streams.store.masking import AddressMask  # here, so that no other run waits for the worker's imports

    return AddressMask(partitions)


async def _verified(repository: Repository, name: str | None, on_progress: OnProgress) -> Backup:
    backup = await repository.open(name)
    await repository.verify(backup, on_progress)
    return backup


async def _listed(repository: Repository) -> list[tuple[str, str | None, str | None, int | None]]:
    rows: list[tuple[str, str | None, str | None, int | None]] = []
    for name in await repository.names():
        try:
            manifest = await repository.manifest(name)
            rows.append((name, from_millis(manifest.taken_at), manifest.topic_prefix, manifest.records))
        except DamagedBackupError:
            rows.append((name, None, None, None))
    return rows


@contextmanager
def _progress() -> Iterator[OnProgress]:
    """A bar on a terminal, and elsewhere a line now and then, for the log of a scheduled job."""
    tasks: dict[str, TaskID] = {}
    done: Counter[str] = Counter()
    said_at = time.monotonic()

    def advance(stage: str, total: int, more: int) -> None:
        nonlocal said_at
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.advance(tasks[stage], more)
        done[stage] += more
        if bars.disable and time.monotonic() - said_at >= _LINE_SECONDS:
            remark(f"{stage}: {done[stage]:,} of {total:,} records")
            said_at = time.monotonic()

    with progress() as bars:
        yield advance
