"""Looking into a spool, draining one that its ingress has left behind, and giving one to another installation."""

from collections import Counter
from contextlib import aclosing
from pathlib import Path

import typer

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.publisher import existing_installation
from fiscalstream.settings import MIB, Settings
from fiscalstream_cli.operating.queues import deliveries, quarantine_in, spool_in
from fiscalstream_cli.output import print_json, print_table, progress
from ingress.binding import Binding, Remembered
from ingress.disk_queue import QUARANTINE, DiskQueue


def show(settings: Settings, directory: Path, *, as_json: bool) -> None:
    with spool_in(settings, directory) as spool:
        apps: Counter[str] = Counter()
        for (app, _), count in sorted(spool.counts().items()):
            apps[app] += count
        oldest = next((entry.delivery.received_at for entry in spool.oldest()), None)
        size, limit = spool.size(), spool.limit
    if as_json:
        print_json({"deliveries": apps.total(), "apps": apps, "oldest": oldest, "bytes": size, "limit_bytes": limit})
    elif not (apps and oldest):
        print("The spool is empty.")
    else:
        print(f"The spool holds {deliveries(apps.total())} since {oldest}, in {size / MIB:.1f} of {limit / MIB:g} MiB.")
        print_table(("App", "Deliveries"), apps.items())


async def drain(settings: Settings, directory: Path, *, as_json: bool) -> None:
    with spool_in(settings, directory) as spool:
        drained = await _publish(settings, Binding(directory), spool) if spool.depth() else 0
    quarantined = 0
    if (directory / QUARANTINE).exists():
        with quarantine_in(settings, directory) as quarantine:
            quarantined = quarantine.depth()
    if as_json:
        print_json({"drained": drained, "quarantined": quarantined})
        return
    print(f"Drained {deliveries(drained)}. The spool is empty.")
    if quarantined:
        print(
            f"The quarantine still holds {deliveries(quarantined)}: "
            "before you delete the directory, see `fiscalstream quarantine list`."
        )


async def adopt(settings: Settings, directory: Path, *, is_sure: bool, as_json: bool) -> None:
    """Binds the directory to the installation that the settings name, or lets its ingress set one up there."""
    with spool_in(settings, directory) as spool:
        waiting = deliveries(spool.depth())
    found = await existing_installation(settings)
    target = Remembered(topic_prefix=settings.topic_prefix, installation=found.id if found else None)
    if not is_sure:
        where = f"{target} at {settings.kafka_bootstrap}" + ("" if found else ", which has NO installation yet")
        typer.confirm(f"Send the spool ({waiting}) and all later deliveries to {where}?", abort=True, err=True)
    try:
        Binding(directory).write(target)
    except OSError as error:
        raise NeedsOperatorError(
            f"{directory} cannot be written ({error.strerror}): run as the ingress's user, or free its disk"
        ) from None
    if as_json:
        print_json(target.model_dump(exclude={"format"}))
    else:
        print(f"{directory} now belongs to {target}. A running ingress with these settings goes on by itself.")


async def _publish(settings: Settings, binding: Binding, spool: DiskQueue) -> int:
    """A delivery leaves the spool only after Kafka has confirmed it, so a failure repeats some at worst."""
    drained = 0
    async with aclosing(await binding.connect(settings, may_create=False)) as publisher:
        binding.save()
        with progress() as bar:
            task = bar.add_task("Draining", total=spool.depth())
            for page in spool.pages():
                try:
                    await publisher.publish(entry.delivery for entry in page)
                except TryAgainError as error:
                    raise TryAgainError(f"{error}; the spool keeps {deliveries(spool.depth())}: drain again") from None
                spool.remove(page)
                drained += len(page)
                bar.advance(task, len(page))
    return drained
