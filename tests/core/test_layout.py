"""Rotation conventions, adjacency, canonical form and validation of layouts."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import make_grid_layout, make_layout
from hypothesis import given, settings
from hypothesis import strategies as st

from distjig import InputError
from distjig.core.geometry import cut_tiles, find_closed_loops, paste_tiles, rotate_pixels
from distjig.core.layout import Layout, rotate_cells


def test_clockwise_rotation_moves_the_left_side_to_the_top():
    piece = np.zeros((2, 2, 1), np.uint8)
    piece[:, 0] = 1
    assert rotate_pixels(piece, 1)[..., 0].tolist() == [[1, 1], [0, 0]]


def test_paste_tiles_inverts_cut_tiles():
    image = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)
    assert (paste_tiles(cut_tiles(image, 3, 2)) == image).all()


def test_neighbor_sides_account_for_rotation():
    # The second piece is rotated by 90 degrees, so its bottom side faces left.
    layout = make_layout((0, 0, 0, 0), (0, 0, 1, 1))
    assert layout.compute_neighbor_sides().tolist() == [-1, 6, -1, -1, -1, -1, 1, -1]


def test_only_a_two_by_two_block_closes_a_loop():
    assert find_closed_loops(make_grid_layout(2, 2).compute_neighbor_sides()).sum() == 4
    assert not find_closed_loops(make_grid_layout(1, 4).compute_neighbor_sides()).any()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**31), st.integers(0, 3))
def test_canonical_form_preserves_seams_and_removes_global_rotation(seed, quarter_turns):
    rng = np.random.default_rng(seed)
    puzzle, row, col = np.unravel_index(rng.choice(3 * 25, 40, replace=False), (3, 5, 5))
    rotated = Layout(puzzle, *rotate_cells(row, col, quarter_turns), np.full(40, quarter_turns))
    canonical = rotated.to_canonical()
    unrotated = Layout(puzzle, row, col, np.zeros_like(row))
    assert (canonical.compute_neighbor_sides() == unrotated.compute_neighbor_sides()).all()
    assert not canonical.quarter_turns.any()
    assert (np.diff(canonical.count_pieces()) <= 0).all()
    for piece_indices in canonical.list_members():
        assert canonical.row[piece_indices].min() == canonical.col[piece_indices].min() == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"piece": [0, 0]}, "each piece once"),
        ({"col": [0, 0]}, "pieces 0 and 1 have the same puzzle, row and col"),
        ({"rotation": [0, 45]}, "0, 90, 180 or 270"),
        ({"row": [0, None]}, "piece 1 is placed, and needs a row"),
        ({"row": [0, 0.5]}, "row must contain integers"),
    ],
)
def test_invalid_tables_are_rejected(overrides, message):
    table = {"piece": [0, 1], "puzzle": [0, 0], "row": [0, 0], "col": [0, 1], "rotation": [0, 0]}
    with pytest.raises(InputError, match=message):
        Layout.from_table(pa.table(table | overrides), "table")
