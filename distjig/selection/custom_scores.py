"""Construction of a calibrated measure from the user's score table or function."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from distjig.compatibility.calibration import calibrate_scores, find_valid_pairs
from distjig.compatibility.custom_embedding import (
    EmbeddingMeasure,
    call_custom_function,
    parse_embeddings,
)
from distjig.compatibility.measure import CompatibilityMeasure
from distjig.compatibility.score_table import TableMeasure
from distjig.config.custom_measure import CustomMeasure, to_numeric_array
from distjig.core.arrays import Array, BoolArray, FloatArray, IntArray, PixelArray
from distjig.core.batching import TASK_BYTES, get_batch_size, split_batches
from distjig.core.errors import InputError
from distjig.execution.engine import Engine
from distjig.execution.memory import require_memory
from distjig.inputs.pieces import PieceSet
from distjig.search.ivf import MAX_EXACT_SEARCH_SIDES

MAX_SAMPLE_PIECES = 2048  # on which a function is calibrated
MAX_SAMPLE_BYTES = MAX_SAMPLE_PIECES * 3 * 256**2  # a larger sample is passed in batches
PEAK_BYTES_PER_SCORE = 24  # while a table is calibrated
USE_VECTORS_HINT = "Pass a function that returns vectors as `measure` (--measure) instead."


def build_custom_measure(
    engine: Engine, pieces: PieceSet, custom: CustomMeasure, rotation_step: int, seed: int
) -> CompatibilityMeasure:
    """Calibrate `custom` on the bag, so that its scores are log-odds like those of any measure."""
    if callable(custom.implementation):
        return _build_function_measure(
            engine, pieces, custom.implementation, custom.name, rotation_step, seed
        )
    return _build_table_measure(custom.implementation, pieces, rotation_step, custom.name)


def _build_function_measure(
    engine: Engine,
    pieces: PieceSet,
    function: Callable[[PixelArray], Any],
    name: str,
    rotation_step: int,
    seed: int,
) -> CompatibilityMeasure:
    """Call `function` on a sample. Its first result shows whether it returns vectors or a table."""

    def call_function(piece_indices: IntArray) -> Array:
        (pixels,) = engine.map_tasks(_read_pixels, [(pieces, piece_indices)])
        result = call_custom_function(function, pixels)
        return to_numeric_array(result, f"The return value of the measure {name}")

    sample = np.sort(np.random.default_rng(seed).permutation(pieces.count)[:MAX_SAMPLE_PIECES])
    piece_bytes = 3 * prod(pieces.size)
    batch_size = len(sample)
    if batch_size * piece_bytes > MAX_SAMPLE_BYTES:
        batch_size = get_batch_size(piece_bytes, TASK_BYTES)
    first_batch, *other_batches = split_batches(sample, batch_size)
    result = call_function(first_batch)

    if result.ndim == 2:
        if len(first_batch) < pieces.count:
            _require_table_capacity(pieces.count)
            require_memory(
                2 * pieces.count * piece_bytes,
                f"Passing all {pieces.count:,} pieces to the measure {name}",
                USE_VECTORS_HINT,
            )
            result = call_function(np.arange(pieces.count))
        return _build_table_measure(result, pieces, rotation_step, name)

    vectors = [parse_embeddings(result, len(first_batch))]
    vectors += [parse_embeddings(call_function(batch), len(batch)) for batch in other_batches]
    lengths = sorted({batch.shape[1] // 2 for batch in vectors})
    if len(lengths) > 1:
        raise InputError(f"The measure {name} must return vectors of one length; got {lengths}.")
    sample_fraction = len(sample) / pieces.count
    return EmbeddingMeasure(
        pieces.size, function, np.concatenate(vectors), sample_fraction, rotation_step
    )


def _read_pixels(pieces: PieceSet, piece_indices: IntArray) -> PixelArray:
    return pieces.take_pixels(piece_indices)


def _require_table_capacity(piece_count: int) -> None:
    """Raise an error if a dense table for `piece_count` pieces is too large to search or hold."""
    side_count = 4 * piece_count
    if side_count > MAX_EXACT_SEARCH_SIDES:
        raise InputError(
            f"A score table supports at most {MAX_EXACT_SEARCH_SIDES // 4:,} pieces; "
            f"got {piece_count:,}. {USE_VECTORS_HINT}"
        )
    require_memory(
        PEAK_BYTES_PER_SCORE * side_count**2,
        f"A score table for {piece_count:,} pieces",
        USE_VECTORS_HINT,
    )


def has_score_table_shape(table: Array, piece_count: int) -> bool:
    """Return whether `table` has the shape of a score table for `piece_count` pieces."""
    side_count = 4 * piece_count
    return table.shape in ((side_count, side_count), (piece_count, 4, piece_count, 4))


def _build_table_measure(
    table: Array, pieces: PieceSet, rotation_step: int, name: str
) -> TableMeasure:
    """Validate and calibrate a `table` of scores or of costs."""
    side_count = 4 * pieces.count
    if not has_score_table_shape(table, pieces.count):
        raise InputError(
            f"The measure {name} has shape {table.shape}. For {pieces.count:,} pieces it must "
            f"be ({side_count}, {side_count}), with side s of piece p at index 4 × p + s."
        )
    _require_table_capacity(pieces.count)
    scores = table.reshape(side_count, side_count).astype(np.float32)
    if not np.isfinite(scores).any():
        raise InputError(f"The measure {name} contains no finite score, only NaN or infinity.")
    if _is_cost_table(scores, rotation_step):
        scores = -scores
    return TableMeasure(*pieces.size, calibrate_scores(scores, rotation_step))


def _is_cost_table(table: FloatArray, rotation_step: int) -> bool:
    """Return whether lower entries of `table` are better.

    Best partners are often mutual, whereas the worst partners of all sides are a few outliers.
    """
    is_valid = find_valid_pairs(table, rotation_step)
    return _count_best_buddies(table, is_valid, -1) > 2 * _count_best_buddies(table, is_valid, 1)


def _count_best_buddies(table: FloatArray, is_valid: BoolArray, sign: int) -> int:
    """Return the number of rows of `sign * table` whose maximum is also that of its column."""
    scores = np.where(is_valid, sign * table, -np.inf)
    return int((scores.argmax(0)[scores.argmax(1)] == np.arange(len(scores))).sum())
