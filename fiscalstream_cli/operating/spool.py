"""Looking into a spool, and draining one that its ingress has left behind."""

from collections import Counter
from contextlib import aclosing
from pathlib import Path

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.settings import MIB, PREFIX, Settings
from fiscalstream_cli.operating.shelves import deliveries, depth, opened
from fiscalstream_cli.operating.survey import survey
from fiscalstream_cli.output import print_json, print_table, progress
from ingress.shelf import QUARANTINE, SPOOL, Shelf


def show(settings: Settings, directory: Path, *, as_json: bool) -> None:
    with opened(settings, directory, SPOOL) as spool:
        apps: Counter[str] = Counter()
        for (app, _), count in sorted(spool.counts().items()):
            apps[app] += count
        oldest = next((held.delivery.received_at for held in spool.oldest()), None)
        size, limit = spool.size(), spool.limit
    if as_json:
        print_json({"deliveries": apps.total(), "apps": apps, "oldest": oldest, "bytes": size, "limit_bytes": limit})
    elif not (apps and oldest):
        print("The spool is empty.")
    else:
        print(f"The spool holds {deliveries(apps.total())} since {oldest}, in {size / MIB:.1f} of {limit / MIB:g} MiB.")
        print_table(("App", "Deliveries"), apps.items())


async def drain(settings: Settings, directory: Path, *, as_json: bool) -> None:
    with opened(settings, directory, SPOOL) as spool:
        drained = await _publish(settings, spool) if depth(spool) else 0
    quarantined = 0
    if (directory / QUARANTINE).exists():
        with opened(settings, directory, QUARANTINE) as quarantine:
            quarantined = depth(quarantine)
    if as_json:
        print_json({"drained": drained, "quarantined": quarantined})
        return
    print(f"Drained {deliveries(drained)}. The spool is empty.")
    if quarantined:
        print(
            f"The quarantine still holds {deliveries(quarantined)}: "
            "before you delete the directory, see `fiscalstream quarantine list`."
        )


async def _publish(settings: Settings, spool: Shelf) -> int:
    """A delivery leaves the spool only after Kafka has confirmed it, so a failure repeats some at worst."""
    found = await survey(settings)
    if found.installation is None and not found.faults:
        # Connecting would set one up, and a mistyped prefix would swallow the only copy of these deliveries.
        raise NeedsOperatorError(
            f"Kafka at {settings.kafka_bootstrap} has no installation under {settings.topic_prefix}: "
            f"use the ingress's {PREFIX}KAFKA_BOOTSTRAP and {PREFIX}TOPIC_PREFIX, or start a worker first"
        )
    drained = 0
    async with aclosing(await Publisher.connect(settings)) as publisher:
        with progress() as bar:
            task = bar.add_task("Draining", total=depth(spool))
            for page in spool.pages():
                try:
                    await publisher.publish(held.delivery for held in page)
                except TryAgainError as error:
                    raise TryAgainError(f"{error}; the spool keeps {deliveries(depth(spool))}: drain again") from None
                spool.remove(page)
                drained += len(page)
                bar.advance(task, len(page))
    return drained
