"""The matches and segment poses that mini-assemblies confirm, and the merges that they propose."""

import numpy as np

from distjig.assembly.rigid_merge import MergeProposals
from distjig.config.parameters import STITCHING
from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import get_piece
from distjig.core.layout import Layout, rotate_cells
from distjig.stitching.mini_assemblies import CONFIDENT_BELIEF, MiniAssemblies
from distjig.stitching.overlap import Overlaps, pack_pairs

ROW_STRIDE = 2**21  # of a packed translation; it exceeds the range of column offsets


def find_confirmed_rows(mini_assemblies: MiniAssemblies, segments: Layout) -> BoolArray:
    """Return whether each row's piece lies in a segment whose pose is confirmed.

    Each piece implies a rigid transform from its segment to its mini-assembly. A transform is
    confirmed if at least `min_entry_seams` confident matches that enter the segment imply it.
    """
    piece = mini_assemblies.piece
    segment = segments.puzzle[piece]
    parent_segment = segments.puzzle[get_piece(mini_assemblies.parent_side)]
    is_entry = (mini_assemblies.side >= 0) & (segment != parent_segment)
    is_entry &= mini_assemblies.belief > CONFIDENT_BELIEF
    rotation = (mini_assemblies.quarter_turns - segments.quarter_turns[piece]) % 4
    row, col = rotate_cells(segments.row[piece], segments.col[piece], rotation)
    translation = (mini_assemblies.row - row) * ROW_STRIDE + mini_assemblies.col - col
    transform = _renumber_keys(translation * 4 + rotation)
    pair = _renumber_keys((mini_assemblies.assembly_index.astype(np.int64) << 32) + segment)
    hypothesis = _renumber_keys(pack_pairs(pair, transform))
    entry_count = np.bincount(hypothesis, is_entry)[hypothesis]
    return (entry_count >= STITCHING.min_entry_seams) & (segment >= 0)


def _renumber_keys(keys: IntArray) -> IntArray:
    """Return the rank of each key among the distinct keys."""
    return np.unique(keys, return_inverse=True)[1]


def keep_confirmed_matches(
    neighbor_side: IntArray, confident_neighbor_side: IntArray, mini_assemblies: MiniAssemblies
) -> IntArray:
    """Return the confident matches, and those of `neighbor_side` that a mini-assembly repeats."""
    side = mini_assemblies.side
    parent_side = mini_assemblies.parent_side
    is_repeated = (side >= 0) & (neighbor_side[side] == parent_side)
    confirmed = confident_neighbor_side.copy()
    confirmed[side[is_repeated]] = parent_side[is_repeated]
    confirmed[parent_side[is_repeated]] = side[is_repeated]
    return confirmed


def propose_merges(
    mini_assemblies: MiniAssemblies, segment: IntArray, overlaps: Overlaps, min_similarity: float
) -> MergeProposals:
    """Return the matches of the mini-assemblies, in descending order of belief.

    `segment` has shape (piece_count,), and is -1 for a piece in no segment. Two pieces count as
    having the same source if their segments are the same or overlap by `min_similarity`.
    """
    rows = np.flatnonzero(mini_assemblies.side >= 0)
    rows = rows[np.argsort(-mini_assemblies.belief[rows], kind="stable")]
    first = mini_assemblies.side[rows]
    second = mini_assemblies.parent_side[rows]
    first_segment = segment[get_piece(first)]
    second_segment = segment[get_piece(second)]
    is_similar = overlaps.similarity >= min_similarity
    similar_pairs = pack_pairs(overlaps.segment[is_similar], overlaps.other[is_similar])
    # The key of a pair with a segment of -1 is negative, and so is not among the similar pairs.
    is_overlapping = np.isin(pack_pairs(first_segment, second_segment), similar_pairs)
    is_same_segment = (first_segment == second_segment) & (first_segment >= 0)
    return MergeProposals(first, second, is_same_segment | is_overlapping)
