import pytest

from tests.console.scene import DAY, ONE_BY_ONE
from tests.support.stack import Stack


@pytest.fixture(scope="package")
async def shop(kafka, tmp_path_factory):
    """Two workers, so that every list is merged and half of the documents are another's."""
    async with Stack(tmp_path_factory.mktemp("console"), kafka, SESSION_TIMEOUT=30) as stack:
        await stack.start(workers=2)
        for webhook in ONE_BY_ONE:
            assert await stack.post(webhook) == 200
            if webhook.event_type.startswith("invoice."):  # these hop, and could overtake each other
                await stack.settle()
        await stack.play(DAY.webhooks)
        await stack.settle()
        for worker in stack.workers:
            await stack.view("/v1/feed", worker)
        yield stack
