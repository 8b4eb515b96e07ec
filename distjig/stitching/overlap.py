"""Stitching pieces, and the overlaps between segments that their mini-assemblies reveal.

Both are defined by the Mixed-Bag Solver (Hammoudeh and Pollett, CAIP 2017).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from distjig.config.options import PaperConstants
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import get_piece
from distjig.core.grouping import argmin_by_label
from distjig.core.layout import Layout
from distjig.stitching.mini_assemblies import MiniAssemblies, allocate_mini_assemblies

COORDINATE_BITS = 19  # of a row or a column, in a packed sort key


class Overlaps(NamedTuple):
    """The sparse overlap matrix. Each overlapping pair of segments has a row in both directions."""

    segment: IntArray
    other: IntArray
    overlap: FloatArray  # of the mini-assemblies of `segment` with `other`
    similarity: FloatArray  # the mean overlap of the two directions


def select_stitching_pieces(segments: Layout, constants: PaperConstants) -> IntArray:
    """Return one piece for each grid cell that contains a part of a segment's boundary.

    Cells are squares of `stitching_cell` pieces on a side. The deepest piece up to
    `stitching_depth` is selected, and among those the nearest to the cell's center.
    """
    depth = _compute_depths(segments, constants.stitching_depth + 1)
    eligible = np.flatnonzero((segments.puzzle >= 0) & (depth <= constants.stitching_depth))
    depth = depth[eligible]
    cell_size = constants.stitching_cell
    cell_row, row_offset = np.divmod(segments.row[eligible], cell_size)
    cell_col, col_offset = np.divmod(segments.col[eligible], cell_size)
    cell_key = (segments.puzzle[eligible] << COORDINATE_BITS | cell_row) << COORDINATE_BITS
    _, cell = np.unique(cell_key | cell_col, return_inverse=True)
    off_center = np.abs(2 * row_offset + 1 - cell_size) + np.abs(2 * col_offset + 1 - cell_size)
    best = argmin_by_label(cell, -depth, off_center)
    has_boundary = np.bincount(cell, depth == 1) > 0
    return eligible[best[has_boundary]]


def _compute_depths(segments: Layout, max_depth: int) -> IntArray:
    """Return each piece's Manhattan distance to an empty cell, clipped to `max_depth`."""
    neighbors = get_piece(segments.compute_neighbor_sides()).reshape(-1, 4)
    members = np.flatnonzero(segments.puzzle >= 0)
    depth = np.zeros(len(segments) + 1, np.int8)  # the last entry is that of the neighbor -1
    for _ in range(max_depth):
        depth[members] = 1 + np.minimum.reduce([depth[column] for column in neighbors[members].T])
    return depth[:-1]


def concatenate_mini_assemblies(tables: Iterable[MiniAssemblies]) -> MiniAssemblies:
    """Return `tables` as one table, with the mini-assemblies numbered consecutively."""
    renumbered = [allocate_mini_assemblies(0)]
    assembly_count = 0
    for table in tables:
        renumbered.append(table._replace(assembly_index=table.assembly_index + assembly_count))
        assembly_count += len(table.get_stitching_pieces())
    return MiniAssemblies(*(np.concatenate(column) for column in zip(*renumbered, strict=True)))


def compute_overlaps(
    mini_assemblies: MiniAssemblies, segment: IntArray, is_counted: BoolArray
) -> Overlaps:
    """Return the overlaps, counting the rows of `mini_assemblies` for which `is_counted` is true.

    `segment` has shape (piece_count,), and is -1 for a piece in no segment.

    A mini-assembly belongs to the segment of its stitching piece. Its overlap coefficient with
    another segment is the size of their intersection divided by the size of the smaller one. The
    overlap of a segment with another is the maximum over its mini-assemblies.
    """
    assembly_index = mini_assemblies.assembly_index
    seed_segment = segment[mini_assemblies.get_stitching_pieces()]
    origin = seed_segment[assembly_index]
    entered = segment[mini_assemblies.piece]
    is_in_other_segment = (origin >= 0) & (entered >= 0) & (entered != origin)
    is_shared = is_counted & mini_assemblies.is_new_piece & is_in_other_segment
    keys, shared_count = np.unique(
        pack_pairs(assembly_index[is_shared], entered[is_shared]), return_counts=True
    )
    assembly, other = _unpack_pairs(keys)
    assembly_size = np.bincount(assembly_index, mini_assemblies.is_new_piece)[assembly]
    other_size = np.bincount(segment + 1)[other + 1]
    coefficient = shared_count / np.minimum(assembly_size, other_size)
    forward_keys = pack_pairs(seed_segment[assembly], other)
    backward_keys = pack_pairs(other, seed_segment[assembly])
    pair_keys = np.union1d(forward_keys, backward_keys)
    overlap, reverse_overlap = np.zeros((2, len(pair_keys)))
    np.maximum.at(overlap, np.searchsorted(pair_keys, forward_keys), coefficient)
    np.maximum.at(reverse_overlap, np.searchsorted(pair_keys, backward_keys), coefficient)
    return Overlaps(*_unpack_pairs(pair_keys), overlap, (overlap + reverse_overlap) / 2)


def pack_pairs(first: IntArray, second: IntArray) -> IntArray:
    """Return int64 keys that sort like the pairs of non-negative integers."""
    keys: IntArray = first.astype(np.int64) << 32 | second
    return keys


def _unpack_pairs(keys: IntArray) -> tuple[IntArray, IntArray]:
    return np.divmod(keys, 1 << 32)
