"""Grouping of the pieces whose original pixels are equal up to rotation and mirroring.

A cheap signature of every piece finds the possible groups. Only their members are hashed in full.
"""

import hashlib
from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, BoolArray, IntArray
from distjig.core.batching import get_batch_size, split_batches
from distjig.core.geometry import rotate_pixels
from distjig.execution.engine import Engine
from distjig.inputs.pieces import PieceSet, PixelReader

BATCHES_PER_TASK = 4
# The sampled pixels, as fractions of the height and width, before rotation and mirroring.
SIGNATURE_POSITIONS = ((0.0, 0.2), (0.15, 0.35), (0.3, 0.45))
# A distinctive piece has this many levels in one channel, and this fraction of its 2 × 2 pixel
# blocks is not planar. Flat regions, linear gradients, pixel art and codes fail either condition.
MIN_DISTINCTIVE_LEVELS = 24
MIN_NONPLANAR_FRACTION = 0.4
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio


class CopyGroups(NamedTuple):
    """Groups of pieces that are copies of each other."""

    first_copy: IntArray  # (piece_count,): the lowest piece index in each piece's group
    # (piece_count,): whether the piece is in a group whose texture is too rich to recur by chance.
    is_distinctive: BoolArray
    has_mirrored_copies: bool = False

    @classmethod
    def from_piece_count(cls, piece_count: int) -> CopyGroups:
        """Return the grouping in which no piece has a copy."""
        return cls(np.arange(piece_count), np.zeros(piece_count, bool))

    def count_copies(self) -> IntArray:
        """Return the size of each piece's group, shape (piece_count,)."""
        return np.bincount(self.first_copy)[self.first_copy]


def find_identical_pieces(
    engine: Engine, pieces: PieceSet, piece_bytes: int, rotation_step: int
) -> CopyGroups:
    """Group the identical pieces, or none at all unless some of them are distinctive.

    `piece_bytes` is the size of a piece's original pixels.
    """
    take_pixels = pieces.take_original_pixels or pieces.take_pixels
    batch_size = get_batch_size(piece_bytes)

    def map_pixels(function: Callable[..., Array], indices: IntArray, *arguments: int) -> Array:
        jobs = (
            (function, take_pixels, task_indices, batch_size, arguments)
            for task_indices in split_batches(indices, BATCHES_PER_TASK * batch_size)
        )
        return np.concatenate(list(engine.map_tasks(_apply_in_batches, jobs)))

    groups = CopyGroups.from_piece_count(pieces.count)
    signatures = map_pixels(_compute_signatures, np.arange(pieces.count))
    first_match = find_first_occurrences(signatures)
    match_counts = np.bincount(first_match, minlength=pieces.count)
    examples = np.flatnonzero(match_counts > 1)
    if not len(examples):
        return groups
    is_example_distinctive = map_pixels(check_distinctive, examples)
    if not is_example_distinctive.any():
        return groups

    members = np.flatnonzero(match_counts[first_match] > 1)
    hashes = map_pixels(_compute_hashes, members, rotation_step)
    first_member = find_first_occurrences(hashes.min(1))
    groups.first_copy[members] = members[first_member]
    groups.is_distinctive[examples] = is_example_distinctive
    is_distinctive = groups.is_distinctive[first_match] & (groups.count_copies() > 1)
    is_mirrored_copy = hashes[:, 0] != hashes[first_member, 0]
    has_mirrored_copies = bool((is_mirrored_copy & is_distinctive[members]).any())
    return CopyGroups(groups.first_copy, is_distinctive, has_mirrored_copies)


def find_first_occurrences(values: Array) -> IntArray:
    """Return, for each item of `values`, the lowest index with an equal item."""
    _, first_indices, labels = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[labels]


def _apply_in_batches(
    function: Callable[..., Array],
    take_pixels: PixelReader,
    piece_indices: IntArray,
    batch_size: int,
    arguments: tuple[int, ...],
) -> Array:
    batches = split_batches(piece_indices, batch_size)
    return np.concatenate([function(take_pixels(batch), *arguments) for batch in batches])


def _compute_signatures(pixels: Array) -> Array:
    """Return a uint64 for each piece of `pixels` that no rotation or mirroring changes.

    It hashes sums over orbits: sets of pixels that those transforms map onto themselves.
    """
    piece_count, height, width, _ = pixels.shape
    signatures = np.zeros(piece_count, np.uint64)
    for row_fraction, col_fraction in SIGNATURE_POSITIONS:
        top = int(row_fraction * height)
        left = int(col_fraction * width)
        rows = [top, top, height - 1 - top, height - 1 - top]
        cols = [left, width - 1 - left, left, width - 1 - left]
        if height == width:
            rows, cols = rows + cols, cols + rows
        bits = pixels[:, rows, cols].view(f"u{pixels.itemsize}").astype(np.uint64)
        for channel_sums in _mix_bits(bits).sum(1).T:
            signatures = _mix_bits(signatures + channel_sums)
    return signatures


def _mix_bits(values: Array) -> Array:
    products = values * _HASH_MULTIPLIER
    mixed: Array = products ^ (products >> np.uint64(29))
    return mixed


def check_distinctive(pixels: Array) -> BoolArray:
    """Return whether each piece of `pixels` has the irregular texture of a photograph or a scan."""
    piece_count, height, width, channel_count = pixels.shape
    channel = pixels[..., 1 if channel_count > 2 else 0].astype(np.float32)
    levels = np.sort(channel.reshape(piece_count, height * width))
    level_counts = 1 + (levels[:, 1:] > levels[:, :-1]).sum(1)
    with np.errstate(invalid="ignore"):  # float pieces may hold infinities
        is_nonplanar = np.abs(np.diff(np.diff(channel, axis=1), axis=2)) > 0
    is_distinctive: BoolArray = level_counts >= MIN_DISTINCTIVE_LEVELS
    return is_distinctive & (is_nonplanar.mean((1, 2)) >= MIN_NONPLANAR_FRACTION)


def _compute_hashes(pixels: Array, rotation_step: int) -> Array:
    """Return the least hash of each piece's rotations, and of its mirror's; shape (n, 2)."""
    turns = range(0, 4, rotation_step)
    hashes = np.empty((2, len(turns), len(pixels)), np.uint64)
    for view, view_hashes in zip((pixels, pixels[:, :, ::-1]), hashes, strict=True):
        for quarter_turns, row in zip(turns, view_hashes, strict=True):
            rotated = np.ascontiguousarray(rotate_pixels(view, quarter_turns))
            flat = rotated.reshape(len(pixels), prod(rotated.shape[1:])).view(np.uint8)
            row[:] = [int.from_bytes(hashlib.sha256(piece).digest()[:8]) for piece in flat]
    least_hashes: Array = hashes.min(1).T
    return least_hashes
