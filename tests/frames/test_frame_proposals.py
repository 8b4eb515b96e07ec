"""Proposing frames for a component, and choosing among them by the piece count."""

import numpy as np
import pytest
from helpers import make_grid_layout

from distjig.assembly.state import build_components
from distjig.clustering.boundary_stats import compute_boundary_stats
from distjig.frames.frame_selection import Frame, choose_frame_combination
from distjig.frames.rectangles import (
    CellRewards,
    ComponentPieces,
    FrameProposals,
    SizePrior,
    compute_cell_rewards,
    propose_frames,
)


def test_piece_count_determines_the_frame():
    # A 5 × 6 core looks incomplete at its top only, and 12 pieces are unplaced.
    row, col = np.divmod(np.arange(30), 6)
    core_cells = np.column_stack([row, col, np.full(30, 1.5)])
    outer_cells = [(-1, index, 0.1) for index in range(6)]
    outer_cells += [(5, index, -1) for index in range(6)]
    outer_cells += [(index, outer_col, -1) for index in range(5) for outer_col in (-1, 6)]
    cells = np.vstack([core_cells, outer_cells])
    rewards = CellRewards(*cells[:, :2].T.astype(int), cells[:, 2], 30)
    proposals = propose_frames(rewards, SizePrior(30, 1), 12, [], 1)
    frames = choose_frame_combination([proposals], np.array([np.inf]), 42, 1.0, None)
    assert frames == [Frame(-2, 0, 7, 6)]


@pytest.mark.parametrize(("band_size", "expected_rows"), [(80, 32), (75, 30)])
def test_full_rectangle_absorbs_a_band_only_if_that_gives_whole_rows(band_size, expected_rows):
    state = build_components(make_grid_layout(30, 40).compute_neighbor_sides())
    is_top_side = np.arange(4800) % 4 == 0
    interior_probability = np.where(state.neighbor_side < 0, is_top_side, np.nan)
    pieces = ComponentPieces(state.poses, np.ones(1200, bool), interior_probability.reshape(-1, 4))
    stats = compute_boundary_stats(state, np.zeros(1200, int), interior_probability)
    prior = SizePrior(1200 + band_size, stats.incomplete_probability[0])
    main_proposals = propose_frames(compute_cell_rewards(pieces, 0), prior, band_size, [], 1)
    band_proposals = FrameProposals(np.array([[0, 0, 5, band_size // 5]]), np.zeros(1))
    main_frame, band_frame = choose_frame_combination(
        [main_proposals, band_proposals], np.array([np.inf, -1]), 1200 + band_size, 1.0, None
    )
    assert main_frame.rows == expected_rows
    assert (band_frame is None) == (expected_rows > 30)


@pytest.mark.parametrize("shapes", [[], [(2, 2)], [(5, 7)]])
def test_every_proposed_frame_overlaps_its_component(shapes):
    cells = [(0, 0, 1), (-1, 0, -1.3), (1, 0, -1.3), (0, -1, -1.3), (0, 1, -1.3)]
    row, col, reward = np.array(cells).T
    rewards = CellRewards(row.astype(int), col.astype(int), reward, 1)
    top, left, rows, cols = propose_frames(rewards, SizePrior(4, 1), 50, shapes, 1).frames.T
    assert ((top < 1) & (left < 1) & (top + rows > 0) & (left + cols > 0)).all()
