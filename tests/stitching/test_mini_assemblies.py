"""Mini-assemblies, their overlaps with segments, and the merges that they propose."""

import numpy as np
import pytest
from helpers import make_grid_layout

from distjig.assembly.rigid_merge import apply_merges
from distjig.assembly.state import build_components, make_unmatched_sides
from distjig.clustering.linkage import cluster_segments
from distjig.config.options import PaperConstants
from distjig.core.grouping import split_by_label
from distjig.core.layout import Layout
from distjig.stitching.mini_assemblies import (
    MiniAssemblies,
    find_confident_components,
    grow_mini_assemblies,
)
from distjig.stitching.overlap import Overlaps, compute_overlaps, select_stitching_pieces
from distjig.stitching.proposals import find_confirmed_rows, keep_confirmed_matches, propose_merges


@pytest.mark.parametrize("max_size", [2, 30, 100])
def test_mini_assemblies_are_correct_and_respect_max_size(in_order, max_size):
    table = grow_mini_assemblies(in_order, build_components(make_unmatched_sides(80)), max_size)
    assert np.bincount(table.assembly_index, table.is_new_piece).max() == min(max_size, 80)
    assert len(set(table.piece)) == 80
    truth = make_grid_layout(8, 10).compute_neighbor_sides()
    is_interior = (table.side >= 0) & (truth[table.side] >= 0)  # two borders may match by chance
    assert (truth[table.side] == table.parent_side)[is_interior].all()
    assert is_interior.sum() == (truth >= 0).sum() // 2
    for rows in split_by_label(np.where(table.is_new_piece, table.assembly_index, -1)):
        cells = set(zip(table.row[rows], table.col[rows], strict=True))
        assert len(cells) == len(set(table.piece[rows])) == len(rows)


def test_mini_assemblies_connect_segments_across_a_gap(in_order):
    truth = make_grid_layout(8, 10)
    segment = np.where(truth.col == 5, -1, truth.col > 5)
    segments = Layout(segment, truth.row, truth.col, truth.quarter_turns)
    state = build_components(segments.compute_neighbor_sides())
    table = grow_mini_assemblies(in_order, state, 100)
    overlaps = compute_overlaps(table, segments.puzzle, find_confirmed_rows(table, segments))
    assert cluster_segments(overlaps, 2, "single", 0.1).tolist() == [0, 0]
    proposals = propose_merges(table, segments.puzzle, overlaps, 0.1)
    merged, _ = apply_merges(state, in_order.scorer, proposals)
    assert (merged.neighbor_side == truth.compute_neighbor_sides()).all()


def test_mini_assemblies_correct_a_misaligned_half_of_a_segment(in_order):
    truth = make_grid_layout(8, 10)
    misaligned = Layout(truth.puzzle, truth.row + (truth.col >= 5), truth.col, truth.quarter_turns)
    neighbor_side = misaligned.compute_neighbor_sides()
    confident = find_confident_components(in_order, neighbor_side)
    table = grow_mini_assemblies(in_order, confident, 100)
    state = build_components(keep_confirmed_matches(neighbor_side, confident.neighbor_side, table))
    assert state.component_size.max() == 40
    overlaps = compute_overlaps(table, misaligned.puzzle, find_confirmed_rows(table, misaligned))
    proposals = propose_merges(table, misaligned.puzzle, overlaps, 0.1)
    merged, _ = apply_merges(state, in_order.scorer, proposals)
    assert (merged.neighbor_side == truth.compute_neighbor_sides()).all()


@pytest.mark.parametrize(("min_similarity", "is_similar"), [(0.1, True), (0.4, False)])
def test_proposals_share_a_source_within_equal_or_overlapping_segments(min_similarity, is_similar):
    segment = np.array([0, 0, 1, 2, -1, -1])
    piece = np.arange(6)  # a chain, in which each piece is attached to the previous one
    side = np.append(-1, 4 * piece[1:] + 3)
    parent_side = np.append(-1, 4 * piece[:-1] + 1)
    zeros = np.zeros(6, int)
    table = MiniAssemblies(
        zeros, piece, zeros, piece, zeros, side, parent_side, np.ones(6), np.ones(6, bool)
    )
    overlaps = Overlaps(np.array([0, 1]), np.array([1, 0]), np.full(2, 0.3), np.full(2, 0.3))
    proposals = propose_merges(table, segment, overlaps, min_similarity)
    assert proposals.same_source.tolist() == [True, is_similar, False, False, False]


def test_each_boundary_cell_has_a_stitching_piece_at_depth_three():
    segments = make_grid_layout(30, 30)
    pieces = select_stitching_pieces(segments, PaperConstants())
    row = segments.row[pieces]
    col = segments.col[pieces]
    assert len(pieces) == 8
    assert (np.minimum.reduce([row, col, 29 - row, 29 - col]) == 2).all()


def test_overlap_is_the_intersection_over_the_smaller_size():
    # Segment 0's mini-assembly of 4 pieces has 1 of segment 1's 2. That of segment 1 stays inside.
    zeros = np.zeros(7, int)
    segments = Layout(np.array([0, 0, 0, 0, 0, 1, 1]), zeros, zeros, zeros)
    table = MiniAssemblies(
        np.array([0, 0, 0, 0, 1, 1]),
        np.array([0, 1, 2, 5, 5, 6]),
        *[zeros[:6]] * 6,
        np.ones(6, bool),
    )
    overlaps = compute_overlaps(table, segments.puzzle, np.ones(6, bool))
    assert np.array(overlaps).T.tolist() == [[0, 1, 0.5, 0.25], [1, 0, 0, 0.25]]
