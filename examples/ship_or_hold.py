"""Says whether the goods of an access key may leave. It exits 0 only for SHIP.

    python examples/ship_or_hold.py 3526 1211 2223 ...

Whatever is not a clear yes is HOLD: an unknown key, no answer in time, a wrong token.
"""

import asyncio
import sys

import fiscalstream
from fiscalstream.tffiscal.access_key import from_pasted


async def reason_to_hold(pasted: str) -> str | None:
    key = from_pasted(pasted)
    if key is None:
        return "that is not an access key"
    try:
        async with fiscalstream.Client(patience=5) as client:
            answer = await client.key(key)
    except fiscalstream.FiscalstreamError as error:
        return str(error)
    if answer is None:
        return "no document has this key yet"
    if answer.clearance != "release":
        return f"this key of {answer.subject} is {' '.join([answer.status, *answer.flags])}"
    if answer.subject.endswith(f"/nfe/{key}"):
        return "only a check of this key is known, and no document of ours"
    return None


if __name__ == "__main__":
    reason = asyncio.run(reason_to_hold(" ".join(sys.argv[1:])))
    print("SHIP" if reason is None else f"HOLD: {reason}")
    sys.exit(0 if reason is None else 1)
