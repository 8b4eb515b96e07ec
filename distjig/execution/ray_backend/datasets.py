"""Access to the blocks of a Ray Dataset, as references to Arrow tables in the object store."""

from collections.abc import Callable
from typing import Any

import ray

from distjig.core.errors import DistjigError


def materialize_blocks(dataset: Any) -> list[Any]:
    """Execute `dataset` once, and return references to its non-empty blocks."""
    blocks = dataset.materialize().to_arrow_refs()
    row_counts = map_blocks(_count_rows, blocks)
    return [block for block, row_count in zip(blocks, row_counts, strict=True) if row_count]


def _count_rows(block: Any) -> int:
    return len(block)


def map_blocks(function: Callable[..., Any], blocks: list[Any], *arguments: Any) -> list[Any]:
    """Return `function(block, *arguments)` for each of `blocks`, computed in Ray tasks."""
    task: Any = ray.remote(function)
    try:
        return list(ray.get([task.remote(block, *arguments) for block in blocks]))
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, DistjigError):
            raise error.cause from None
        raise


def fetch_block(block: Any) -> Any:
    """Return the Arrow table that the reference `block` points to."""
    return ray.get(block)
