"""The logit that each rotation of a puzzle is the upright one, from its pixels and its shape."""

import numpy as np

from distjig.core.arrays import FloatArray, IntArray
from distjig.core.grouping import split_by_label
from distjig.core.layout import Layout
from distjig.inputs.pieces import PieceSet
from distjig.models.layers import Weights
from distjig.models.orientation_network import predict_rotation_logits
from distjig.models.registry import load_weights
from distjig.postprocess.orientation_views import Views, render_views

MAX_CELLS_PER_BATCH = 1024
MAX_PIXELS_PER_BATCH = 2**26  # lowers the number of cells for large pieces
MAX_VIEWS_PER_BATCH = 16


def predict_puzzle_rotations(
    pieces: PieceSet, piece_indices: IntArray, layout: Layout, rotation_step: int
) -> tuple[IntArray, FloatArray]:
    """Return the puzzles of `layout`, and the logit of each allowed clockwise rotation of each.

    `layout` has one row for each of `piece_indices`. The logits have shape
    (puzzle_count, 4 // rotation_step).
    """
    weights = load_weights("orientation")
    puzzles, puzzle_index = np.unique(layout.puzzle, return_inverse=True)
    shapes = Layout(puzzle_index, layout.row, layout.col, layout.quarter_turns).compute_shapes()
    logits = np.empty((len(puzzles), 4 // rotation_step), np.float32)
    for members in split_by_label(_assign_batches(shapes, pieces.size)[puzzle_index]):
        batch_puzzles, index_in_batch = np.unique(puzzle_index[members], return_inverse=True)
        batch_shape = (len(batch_puzzles), *shapes[batch_puzzles[0]])
        grid, quarter_turns = np.full((2, *batch_shape), -1, np.int32)
        cells = (index_in_batch, layout.row[members], layout.col[members])
        grid[cells] = piece_indices[members]
        quarter_turns[cells] = layout.quarter_turns[members]
        features = compute_orientation_features(weights, pieces, grid, quarter_turns, rotation_step)
        logits[batch_puzzles] = combine_orientation_features(weights, features)
    return puzzles, logits


def _assign_batches(shapes: IntArray, piece_size: tuple[int, int]) -> IntArray:
    """Return a batch index for each row of `shapes`. The puzzles of a batch have the same shape.

    Without batches, thousands of small puzzles would be slow.
    """
    rank = np.argsort(np.lexsort(shapes.T))
    cell_count = min(MAX_CELLS_PER_BATCH, MAX_PIXELS_PER_BATCH // (piece_size[0] * piece_size[1]))
    puzzles_per_batch = np.maximum(cell_count // shapes.prod(1), 1)
    return np.unique(np.c_[shapes, rank // puzzles_per_batch], axis=0, return_inverse=True)[1]


def compute_orientation_features(
    weights: Weights, pieces: PieceSet, grid: IntArray, quarter_turns: IntArray, rotation_step: int
) -> FloatArray:
    """Return the features of each rotation, shape (puzzle_count, rotation_count, 1 + zoom_count).

    `grid` and `quarter_turns` have shape (puzzle_count, rows, cols); -1 marks a hole. The first
    feature is 0.5 if the rotated image is wider than tall, and -0.5 if it is taller than wide. The
    others are the network's mean logit at each zoom level that the image is large enough for.
    """
    height, width = np.multiply(grid.shape[1:], pieces.size)
    alternation = np.array([0.5, -0.5, 0.5, -0.5], np.float32)[::rotation_step]
    landscape = np.sign(width - height) * alternation
    zoom_logits = [
        _average_view_logits(weights, views, zoom_index, rotation_step)
        for zoom_index, views in enumerate(render_views(pieces, grid, quarter_turns))
    ]
    return np.stack(np.broadcast_arrays(landscape, *zoom_logits), 2)


def combine_orientation_features(weights: Weights, features: FloatArray) -> FloatArray:
    """Return the linear combination of the last axis of `features` that is a rotation's logit."""
    all_zoom_weights = weights["zoom_weights"]
    zoom_weights = all_zoom_weights[: features.shape[2] - 1]
    # The zoom levels are correlated, so each weighs more in a small image, which has few of them.
    zoom_weights = zoom_weights * np.sqrt(all_zoom_weights.sum() / zoom_weights.sum())
    logits: FloatArray = features @ np.append(weights["landscape_logit"], zoom_weights)
    return logits


def _average_view_logits(
    weights: Weights, views: Views, zoom_index: int, rotation_step: int
) -> FloatArray:
    """Return the mean logit of each puzzle's `views`, shape (puzzle_count, rotation_count)."""
    puzzles_per_batch = max(MAX_VIEWS_PER_BATCH // len(views.extents), 1)
    means = []
    for start in range(0, len(views.pixels), puzzles_per_batch):
        pixels = views.pixels[start : start + puzzles_per_batch]
        extents = np.tile(views.extents, (len(pixels), 1, 1))
        logits = predict_rotation_logits(
            weights, np.concatenate(pixels), extents, zoom_index, rotation_step
        )
        means.append(logits.reshape(*pixels.shape[:2], -1).mean(1))
    return np.concatenate(means)
