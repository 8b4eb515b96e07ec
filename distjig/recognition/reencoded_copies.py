"""Grouping of the copies that differ by lossy encoding or by noise.

A candidate search reveals such copies at no cost: they are the two best candidates of the same
sides or, if one is mirrored, each other's best candidates. Once some of those pairs are confirmed,
every piece is compared with its nearest neighbors in a space of invariant features.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, BoolArray, FloatArray, IntArray, PixelArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.core.geometry import get_piece, rotate_pixels
from distjig.execution.engine import Engine
from distjig.inputs.piece_batches import extract_in_batches
from distjig.inputs.pieces import PieceSet
from distjig.recognition.graphs import label_connected_components
from distjig.recognition.identical_pieces import (
    CopyGroups,
    check_distinctive,
    find_first_occurrences,
)
from distjig.recognition.surplus_copies import MAX_COPIES
from distjig.search.store import BestMatches

MIN_SIDE_VOTES = 2  # sides whose candidates suggest a pair
MAX_SAMPLE_PAIRS = 16
MIN_CONFIRMED_PAIRS = 2
THUMBNAIL_SIZE = 4
PIECES_PER_TASK = 8192
SHIFT_PIXELS = 3
# Limits on the RMS difference of two copies, relative to that of a piece from itself when shifted.
# Different parts of a smooth or striped region have a ratio of about 1 or more.
MAX_CLEAR_RATIO = 0.5
MAX_RATIO = 0.8  # in a bag that has clear copies
MAX_MEAN_DIFFERENCE = 1  # levels
MAX_THUMBNAIL_DIFFERENCE = 4  # levels of luminance; encoding preserves local means
# A different glyph or symbol changes a few adjacent pixels by more than encoding does.
BLOCK_SIZE = 2
MAX_BLOCK_DIFFERENCE = 48  # levels of luminance


class _Comparison(NamedTuple):
    """All fields have shape (pair_count,)."""

    is_copy: BoolArray
    is_clear_copy: BoolArray
    is_mirrored: BoolArray


def has_reencoded_copies(
    engine: Engine, pieces: PieceSet, best_matches: BestMatches, rotation_step: int
) -> bool:
    """Return whether the pairs of pieces that `best_matches` confuses most include clear copies."""
    best = get_piece(best_matches.partner)
    sides = np.arange(len(best))
    is_forward = best_matches.partner > sides  # true neighbors then get one vote, and not two
    first = np.append(best, best[is_forward])
    second = np.append(get_piece(best_matches.second_partner), get_piece(sides[is_forward]))
    keys = _pack_pairs(first, second, pieces.count)
    keys, votes = np.unique(keys, return_counts=True)
    suggested = np.flatnonzero(votes >= MIN_SIDE_VOTES)
    # Flat pieces are the candidates of many sides, so more votes than sides do not rank higher.
    ranks = np.argsort(np.abs(votes[suggested] - 4), kind="stable")
    sample = keys[suggested[ranks[:MAX_SAMPLE_PAIRS]]]
    if len(sample) < MIN_CONFIRMED_PAIRS:
        return False
    comparison = _compare_pairs(engine, pieces, sample, rotation_step)
    return bool(comparison.is_clear_copy.sum() >= MIN_CONFIRMED_PAIRS)


def add_reencoded_copies(
    engine: Engine, pieces: PieceSet, groups: CopyGroups, rotation_step: int
) -> CopyGroups:
    """Return `groups`, merged wherever two of `pieces` differ only by encoding or noise."""
    from scipy.spatial import KDTree

    piece_indices = np.arange(pieces.count)
    distinct = np.flatnonzero(groups.first_copy == piece_indices)
    jobs = (
        (pieces, batch, _compute_invariants) for batch in split_batches(distinct, PIECES_PER_TASK)
    )
    features = np.concatenate(list(engine.map_tasks(extract_in_batches, jobs)))
    _, nearest = KDTree(features).query(
        features, MAX_COPIES, p=np.inf, distance_upper_bound=MAX_THUMBNAIL_DIFFERENCE
    )
    neighbors = np.append(distinct, -1)[nearest].ravel()
    keys = np.unique(_pack_pairs(distinct.repeat(MAX_COPIES), neighbors, pieces.count))
    is_copy, is_clear_copy, is_mirrored = _compare_pairs(engine, pieces, keys, rotation_step)

    first, second = np.divmod(keys, pieces.count)
    labels = label_connected_components(
        pieces.count,
        np.append(piece_indices, first[is_copy]),
        np.append(groups.first_copy, second[is_copy]),
    )
    distinctive_labels = np.append(labels[groups.is_distinctive], labels[first[is_clear_copy]])
    return CopyGroups(
        find_first_occurrences(labels),
        np.isin(labels, distinctive_labels),
        groups.has_mirrored_copies or bool((is_clear_copy & is_mirrored).any()),
    )


def _pack_pairs(first: IntArray, second: IntArray, piece_count: int) -> IntArray:
    """Return one key for each unordered pair of two different pieces, omitting those with -1."""
    lower = np.minimum(first, second).astype(np.int64)
    keys: IntArray = lower * piece_count + np.maximum(first, second)
    return keys.compress((lower >= 0) & (first != second))


def _make_thumbnails(images: Array) -> FloatArray:
    """Return the means of a symmetric grid of blocks of `images` (n, height, width, ...)."""
    for axis in (1, 2):
        length = images.shape[axis]
        block_length = length // THUMBNAIL_SIZE
        starts = [0, block_length, length - 2 * block_length, length - block_length]
        lines = np.add.outer(starts, np.arange(block_length))
        images = images.take(lines, axis).mean(axis + 1, dtype=np.float32)
    return images


def _compute_invariants(pixels: PixelArray) -> FloatArray:
    """Return features in levels that no rotation or mirroring changes, shape (n, 19).

    They are the mean color, and the sorted luminances of a thumbnail's corners, edges and center.
    """
    thumbnails = _make_thumbnails(pixels)
    is_outer = np.isin(np.arange(THUMBNAIL_SIZE), (0, THUMBNAIL_SIZE - 1)).astype(int)
    orbit = np.add.outer(is_outer, is_outer)
    luminance = _to_luminance(thumbnails)
    sorted_orbits = [np.sort(luminance[:, orbit == index]) for index in range(3)]
    return np.hstack([thumbnails.mean((1, 2)), *sorted_orbits])


def _to_luminance(pixels: Array) -> FloatArray:
    """Return the luma of ITU-R BT.601, which JPEG stores at full resolution."""
    luminance: FloatArray = pixels @ np.array([0.299, 0.587, 0.114], np.float32)
    return luminance


def _compare_pairs(
    engine: Engine, pieces: PieceSet, keys: IntArray, rotation_step: int
) -> _Comparison:
    """Compare the pairs of pieces in `keys`, which are from `_pack_pairs`."""
    batch_size = get_batch_size(16 * prod(pieces.size))
    jobs = ((pieces, batch, rotation_step) for batch in split_batches(keys, batch_size))
    batches = engine.map_tasks(_compare_batch, jobs)
    return _Comparison(*map(np.concatenate, zip(*batches, strict=True)))


def _compare_batch(pieces: PieceSet, keys: IntArray, rotation_step: int) -> _Comparison:
    piece_indices, rows = np.unique(np.divmod(keys, pieces.count), return_inverse=True)
    pixels = pieces.take_pixels(piece_indices)
    mean_levels = pixels.reshape(len(pixels), 3 * prod(pieces.size)).mean(1, dtype=np.float32)
    is_similar = np.abs(mean_levels[rows[0]] - mean_levels[rows[1]]) <= MAX_MEAN_DIFFERENCE
    flags = np.zeros((len(_Comparison._fields), len(keys)), bool)
    if is_similar.any():
        first_pixels, second_pixels = pixels[rows[:, is_similar]]
        flags[:, is_similar] = _compare_pixels(first_pixels, second_pixels, rotation_step)
    return _Comparison(*flags)


def _compare_pixels(
    first_pixels: PixelArray, second_pixels: PixelArray, rotation_step: int
) -> _Comparison:
    first = _to_luminance(first_pixels)
    second = _to_luminance(second_pixels)
    views = [
        rotate_pixels(view[..., None], quarter_turns)[..., 0]
        for view in (second, second[:, :, ::-1])
        for quarter_turns in range(0, 4, rotation_step)
    ]
    errors = np.array([_compute_rms(first - view) for view in views])
    best_view = errors.argmin(0)
    residual = first - np.choose(best_view[:, None, None], views)
    block_means = np.lib.stride_tricks.sliding_window_view(residual, (BLOCK_SIZE,) * 2, (1, 2))
    is_diffuse = np.abs(block_means.mean((3, 4))).max((1, 2)) <= MAX_BLOCK_DIFFERENCE
    is_diffuse &= np.abs(_make_thumbnails(residual)).max((1, 2)) <= MAX_THUMBNAIL_DIFFERENCE

    error = errors.min(0)
    shift_error = _compute_shift_error(first)
    is_clear_copy = is_diffuse & (error < MAX_CLEAR_RATIO * shift_error)
    # Identical pieces are no evidence of encoding, and they have been grouped already.
    is_clear_copy &= (error > 0) & check_distinctive(first_pixels)
    is_copy = is_diffuse & (error < MAX_RATIO * shift_error)
    return _Comparison(is_copy, is_clear_copy, 2 * best_view >= len(views))


def _compute_shift_error(images: FloatArray) -> FloatArray:
    """Return the least RMS difference of each image from itself, over four directions of shift."""
    head = slice(None, -SHIFT_PIXELS)
    tail = slice(SHIFT_PIXELS, None)
    differences = (
        images[:, head] - images[:, tail],
        images[:, :, head] - images[:, :, tail],
        images[:, head, head] - images[:, tail, tail],
        images[:, head, tail] - images[:, tail, head],
    )
    errors: FloatArray = np.min([_compute_rms(difference) for difference in differences], 0)
    return errors


def _compute_rms(images: FloatArray) -> FloatArray:
    rms: FloatArray = np.sqrt(np.square(images).mean((1, 2)))
    return rms
