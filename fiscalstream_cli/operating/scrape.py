"""Reading a service's /readyz and /metrics."""

from typing import NamedTuple

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.settings import PREFIX

_SECONDS = 10


class Scrape(NamedTuple):
    not_ready: str | None  # in the service's own words
    samples: list[Sample]  # named without `fiscalstream_<service>_`

    def value(self, name: str) -> float:
        return sum(sample.value for sample in self.samples if sample.name == name)

    def labels(self, name: str) -> dict[str, str]:
        return next((sample.labels for sample in self.samples if sample.name == name), {})

    def by_app(self, name: str) -> dict[str, float]:
        return {sample.labels["app"]: sample.value for sample in self.samples if sample.name == name}


async def scrape(service: str, url: str, setting: str) -> Scrape:
    """Raises where nothing answers at `url`, or something other than that service."""
    prefix, fix = f"fiscalstream_{service}_", f"check {PREFIX}{setting}"
    try:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_SECONDS)) as http:
            async with http.get(url.rstrip("/") + "/readyz", allow_redirects=False) as answer:
                not_ready = None if answer.status == 200 else (await answer.text()).strip()[:200]
            async with http.get(url.rstrip("/") + "/metrics", allow_redirects=False) as answer:
                families = list(text_string_to_metric_families(await answer.text()))
    except aiohttp.ClientSSLError:
        raise NeedsOperatorError(f"{url} has no certificate that we can trust: {fix}") from None
    except (aiohttp.ClientError, TimeoutError):
        raise TryAgainError(f"no {service} answers at {url}: start one, or {fix}") from None
    except ValueError:  # no text, or no metrics
        families = []
    samples = [sample for family in families for sample in family.samples if sample.name.startswith(prefix)]
    if not samples:
        raise NeedsOperatorError(f"{url} does not serve the /metrics of a Fiscalstream {service}: {fix}")
    return Scrape(not_ready, [sample._replace(name=sample.name.removeprefix(prefix)) for sample in samples])
