"""The distinction between surplus copies and the repeats that a source image needs.

The bag is first solved with one piece of each group of copies. If a source image repeats a piece,
the sides around its other occurrences still match that piece, although they cannot touch it.
"""

import numpy as np

from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import (
    COL_STEP,
    ROW_STEP,
    get_direction,
    get_facing_rotation,
    get_piece,
    repeat_per_side,
)
from distjig.core.grouping import argmin_by_label
from distjig.core.layout import Layout, rotate_cells
from distjig.outputs.tables import PipelineResult
from distjig.recognition.graphs import label_connected_components
from distjig.recognition.identical_pieces import CopyGroups
from distjig.search.store import BestMatches

MAX_COPIES = 8  # a piece in all its rotations and mirror images; a larger group is a pattern
MIN_MATCH_PROBABILITY = 0.8
MIN_AGREEING_PIECES = 2  # one piece alone may be a copy that was not recognized
# A region of repeated pieces is needed if this fraction of its boundary has a second neighbor.
MIN_CONTESTED_FRACTION = 0.2


def select_suspected_copies(groups: CopyGroups) -> BoolArray:
    """Return whether each piece is in a group that may consist of surplus copies.

    Distinctive groups show whether the bag has duplicates, and how many copies of a piece it may
    hold. Any other group is suspected only if it is no larger.
    """
    copy_counts = groups.count_copies()
    group_count = np.count_nonzero(groups.first_copy == np.arange(len(copy_counts)))
    distinctive_counts = copy_counts[groups.is_distinctive]
    plausible_counts = distinctive_counts[distinctive_counts <= min(MAX_COPIES, group_count)]
    if 2 * len(plausible_counts) <= len(distinctive_counts):
        return np.zeros(len(copy_counts), bool)
    is_suspected: BoolArray = (copy_counts > 1) & (copy_counts <= plausible_counts.max())
    return is_suspected


def select_kept_pieces(
    groups: CopyGroups, is_suspected: BoolArray, is_pinned: BoolArray
) -> IntArray:
    """Return the ascending pieces to solve: of a suspected group, its pinned or first member."""
    is_kept = ~is_suspected | is_pinned
    suspects = np.flatnonzero(is_suspected)
    is_kept[suspects[argmin_by_label(groups.first_copy[suspects], ~is_pinned[suspects])]] = True
    return np.flatnonzero(is_kept)


def find_needed_repeats(
    layout: Layout, best_matches: BestMatches, has_copies: BoolArray
) -> BoolArray:
    """Return which pieces of `has_copies` belong in a second cell as well as their own.

    A periodic texture is matched only along the boundary of one period, so the decision is made
    for each connected region of such pieces in `layout`.
    """
    neighbor_side = layout.compute_neighbor_sides()
    partner = best_matches.partner
    is_unrealized = (best_matches.probability > MIN_MATCH_PROBABILITY) & (partner != neighbor_side)
    # A match to an unplaced or misplaced piece asks for that piece to move, and not for a copy.
    is_well_placed = (neighbor_side < 0) | (partner[neighbor_side] == np.arange(len(partner)))
    is_contestable = is_well_placed & repeat_per_side(has_copies & (layout.puzzle >= 0))
    sides = np.flatnonzero(is_unrealized & is_contestable[partner])
    sides = sides[_count_agreeing_pieces(layout, sides, partner[sides]) >= MIN_AGREEING_PIECES]

    is_repeated_side = repeat_per_side(has_copies)
    is_inner = is_repeated_side & (neighbor_side >= 0) & is_repeated_side[neighbor_side]
    inner_sides = np.flatnonzero(is_inner)
    region = label_connected_components(
        len(layout), get_piece(inner_sides), get_piece(neighbor_side[inner_sides])
    )
    boundary_counts = np.bincount(repeat_per_side(region), ~is_inner)
    contested_counts = np.bincount(region[get_piece(partner[sides])], None, len(boundary_counts))
    is_needed: BoolArray = (contested_counts >= MIN_CONTESTED_FRACTION * boundary_counts)[region]
    return is_needed & has_copies


def _count_agreeing_pieces(layout: Layout, sides: IntArray, partners: IntArray) -> IntArray:
    """Return, for each match, how many pieces imply the same motion of the partner's puzzle."""
    own = layout.take_pieces(get_piece(sides))
    other = layout.take_pieces(get_piece(partners))
    direction = get_direction(sides, own.quarter_turns)
    quarter_turns = (get_facing_rotation(partners, direction + 2) - other.quarter_turns) & 3
    rotated_row, rotated_col = rotate_cells(other.row, other.col, quarter_turns)
    motions = [
        np.where(own.puzzle >= 0, own.puzzle, ~get_piece(sides)),  # an unplaced piece is alone
        np.where(other.puzzle >= 0, other.puzzle, ~get_piece(partners)),
        quarter_turns,
        own.row + np.take(ROW_STEP, direction) - rotated_row,
        own.col + np.take(COL_STEP, direction) - rotated_col,
    ]
    labels = np.unique(np.column_stack(motions), axis=0, return_inverse=True)[1]
    # A half turn is its own inverse, so both sides of one match would otherwise vote for it.
    is_involution = (own.puzzle == other.puzzle) & (quarter_turns == 2)
    voters = get_piece(np.where(is_involution, np.minimum(sides, partners), sides))
    voted_labels = np.unique(labels * len(layout) + voters) // len(layout)
    return np.bincount(voted_labels)[labels]


def mark_surplus_copies(
    result: PipelineResult, groups: CopyGroups, kept_pieces: IntArray
) -> PipelineResult:
    """Fill `duplicate_of` and `source` for each unplaced piece whose group has a better member.

    That member is placed or, failing that, among `kept_pieces`. The copies include the flat pieces
    that were solved as possible repeats, and that no puzzle had a cell for.
    """
    is_unplaced = result.layout.puzzle < 0
    is_omitted = np.ones(len(is_unplaced), bool)
    is_omitted[kept_pieces] = False
    originals = argmin_by_label(groups.first_copy, is_unplaced, is_omitted)
    original = originals[np.searchsorted(groups.first_copy[originals], groups.first_copy)]
    is_surplus = is_omitted | (is_unplaced & ~is_unplaced[original])
    return result._replace(
        source=np.where(is_surplus, result.source[original], result.source),
        duplicate_of=np.where(is_surplus, original, -1),
    )
