"""Extracting features from many pieces without holding all of their pixels in memory."""

from collections.abc import Callable
from math import prod

import numpy as np

from distjig.core.arrays import Array, IntArray, PixelArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.inputs.pieces import PieceSet


def extract_in_batches(
    pieces: PieceSet, piece_indices: IntArray, extract: Callable[[PixelArray], Array]
) -> Array:
    """Return `extract(pieces.take_pixels(piece_indices))`, computed in batches.

    `extract` must treat each piece independently, and return one row per piece.
    """
    batches = split_batches(piece_indices, get_batch_size(3 * prod(pieces.size)))
    # A view would keep its whole batch in memory, so each result is copied.
    return np.concatenate([extract(pieces.take_pixels(batch)).copy() for batch in batches])
