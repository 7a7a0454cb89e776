import pytest

from tests.console.sample_data import play_all
from tests.support.in_process import InProcessStack


@pytest.fixture(scope="module")
async def shop(tmp_path_factory):
    """Two workers, so that every list is merged and half of the documents are another's."""
    async with InProcessStack(tmp_path_factory.mktemp("console")) as stack:
        await play_all(stack)
        yield stack
