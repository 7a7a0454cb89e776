import asyncio

import pytest

from fiscalstream.retries import retry


def failing(*errors):
    left = list(errors)

    async def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return lambda: attempt()


async def test_listed_errors_are_retried_and_reported():
    errors, seen = [KeyError(), IndexError()], []
    assert await retry(failing(*errors), on=LookupError, every=0, on_retry=seen.append) == "done"
    assert seen == errors


@pytest.mark.parametrize(
    ("error", "options"),
    [(ValueError, {}), (asyncio.CancelledError, {}), (KeyError, {"unless": KeyError}), (KeyError, {"within": 0})],
)
async def test_any_other_error_or_a_late_one_is_raised_as_it_is(error, options):
    with pytest.raises(error):
        await retry(failing(error()), on=LookupError, every=0, **options)
