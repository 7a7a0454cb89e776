"""Says whether the goods of an access key may leave. It exits 0 only for SHIP.

    python examples/ship_or_hold.py 3526 1211 2223 ...

Whatever is not a clear yes is HOLD: an unknown key, no answer in time, a wrong token.
"""

import asyncio
import sys

import fiscalstream
from fiscalstream.vendor.access_key import from_pasted


async def reason_to_hold(pasted: str) -> str | None:
    key = from_pasted(pasted)
    if key is None:
        return "that is not an access key"
    try:
        async with fiscalstream.Client(patience=5) as client:
            documents = [document async for document in client.documents(access_key=key)]
    except fiscalstream.FiscalstreamError as error:
        return str(error)
    for document in documents:
        # A document is also found by the keys that it had before it was issued again.
        if document.access_key != key:
            return f"{document.subject} now has another key: print it again"
        if document.clearance != "release":
            return f"{document.subject} is {' '.join([document.status, *document.flags])}"
        if document.id is None:
            return "only a check of this key is known, and no document of ours"
    return None if documents else "no document has this key yet"


if __name__ == "__main__":
    reason = asyncio.run(reason_to_hold(" ".join(sys.argv[1:])))
    print("SHIP" if reason is None else f"HOLD: {reason}")
    sys.exit(0 if reason is None else 1)
