"""Tuning the garbage collector. Every command imports this, so it imports nothing else."""

import gc


def collect_garbage_rarely(after_objects: int) -> None:
    """By default the collector keeps scanning objects that reference counting frees. It skips all that exist now."""
    gc.freeze()
    gc.set_threshold(after_objects)
