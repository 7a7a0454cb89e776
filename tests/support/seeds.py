"""How many random cases the longer property tests try. `make check` sets FEW_SEEDS, and tries the first third."""

import math
import os


def seeds(count):
    return range(math.ceil(count / 3) if os.environ.get("FEW_SEEDS") else count)
