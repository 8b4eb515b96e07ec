"""Descriptor extraction for a whole bag, in tasks that write directly to the shards."""

import numpy as np

from distjig.compatibility.measure import CompatibilityMeasure
from distjig.core.batching import TASK_BYTES, get_batch_size
from distjig.core.geometry import list_sides
from distjig.core.progress import Progress
from distjig.execution.engine import Engine, ShardedTable
from distjig.execution.shard import Rows
from distjig.inputs.pieces import PieceSet

MIN_PIECES_PER_TASK = 128
MAX_PIECES_PER_TASK = 2048
TARGET_TASK_COUNT = 16  # within those limits


def extract_descriptors(
    engine: Engine, measure: CompatibilityMeasure, pieces: PieceSet, progress: Progress
) -> ShardedTable:
    """Return a sharded table, keyed by side, with each side's descriptor and bias."""
    task_size = _get_task_size(pieces)
    shared_measure = engine.broadcast_value(measure)
    jobs = (
        (shared_measure, pieces, start, min(start + task_size, pieces.count))
        for start in range(0, pieces.count, task_size)
    )
    return engine.map_to_table(_extract_descriptor_rows, jobs, progress.advance_steps)


def _get_task_size(pieces: PieceSet) -> int:
    """Return the pieces per task. Rounding depends on it, so it must not depend on the engine."""
    task_size = pieces.count // TARGET_TASK_COUNT
    task_size -= task_size % MIN_PIECES_PER_TASK
    task_size = int(np.clip(task_size, MIN_PIECES_PER_TASK, MAX_PIECES_PER_TASK))
    height, width = pieces.size
    return min(task_size, get_batch_size(3 * height * width, TASK_BYTES))


def _extract_descriptor_rows(
    measure: CompatibilityMeasure, pieces: PieceSet, start: int, stop: int
) -> tuple[Rows, int]:
    """Return rows of (side, descriptor, bias) for a range of pieces, and the number of pieces."""
    piece_indices = np.arange(start, stop, dtype=np.int32)
    descriptors, bias = measure.get_descriptors(pieces, piece_indices)
    return (list_sides(piece_indices), descriptors, bias), len(piece_indices)
