"""Batches of pieces that are bounded by bytes, so that memory use does not grow with the bag."""

from collections.abc import Iterator

from distjig.core.arrays import IntArray

BATCH_BYTES = 2**24
TASK_BYTES = 2**26  # pixels passed in one call to a measure whose result may depend on the batch


def get_batch_size(item_size: int, max_size: int | None = None) -> int:
    """Return how many items fit in `max_size` (default `BATCH_BYTES`), and at least 1."""
    return max(1, (max_size or BATCH_BYTES) // item_size)


def split_batches(indices: IntArray, batch_size: int) -> Iterator[IntArray]:
    """Yield consecutive slices of `indices`. Empty `indices` give one empty batch."""
    for start in range(0, max(1, len(indices)), batch_size):
        yield indices[start : start + batch_size]
