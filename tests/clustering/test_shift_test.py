"""The shift test separates images that are joined at their borders, and keeps true seams."""

from collections import defaultdict

import numpy as np
import pytest
from helpers import (
    CITY,
    LAKE,
    OTTERS,
    crop_photo,
    cut_photo_tiles,
    make_grid_layout,
    make_partition,
)

from distjig.assembly.state import build_components, get_component_sizes
from distjig.clustering.shift_test import SHIFT_CELLS, find_false_joins, split_false_joins
from distjig.compatibility.descriptors import score_pairs
from distjig.config.parameters import FRAMING, STITCHING
from distjig.core.layout import Layout


def make_image_with_white_border(photo_index):
    interior = crop_photo(photo_index, 6, 8)[9:-9, 9:-9]
    return np.pad(interior, ((9, 9), (9, 9), (0, 0)), constant_values=255)


def find_reference_false_joins(partition, state, margins):
    lines = defaultdict(list)
    for side in np.flatnonzero(state.neighbor_side >= 0):
        component, row, col, quarter_turns = state.poses[side // 4]
        direction = (side + quarter_turns) % 4
        if direction == 1:
            lines[component, direction, col].append((row, side))
        elif direction == 2:
            lines[component, direction, row].append((col, side))
    false_joins = []
    for line in lines.values():
        sides = np.array([side for _, side in sorted(line)])
        partners = state.neighbor_side[sides]
        shifted_partners = np.roll(partners, -SHIFT_CELLS if len(sides) > SHIFT_CELLS else -1)
        scores = score_pairs(partition.descriptor_table, sides, partners)
        shifted_scores = score_pairs(partition.descriptor_table, sides, shifted_partners)
        mean_loss = np.clip(scores - shifted_scores, -6, 6).mean()
        is_tested = len(sides) >= SHIFT_CELLS and margins[sides].mean() < STITCHING.confident_margin
        if is_tested and mean_loss < FRAMING.min_shift_loss:
            false_joins += sides.tolist()
    return sorted(false_joins)


@pytest.mark.parametrize("seed", range(3))
def test_false_joins_match_naive_reference(in_order, seed):
    rng = np.random.default_rng(seed)
    truth = make_grid_layout(8, 10)
    order = np.append(rng.permutation(50), np.arange(50, 80))
    puzzle = np.where(rng.random(80) < 0.1, -1, truth.col // 7)
    layout = Layout(puzzle, truth.row, truth.col, truth.quarter_turns).take_pieces(order)
    state = build_components(layout.compute_neighbor_sides())
    margins = rng.normal(STITCHING.confident_margin - 1, 3, 320)
    false_joins = np.flatnonzero(find_false_joins(in_order, state, margins)).tolist()
    assert false_joins == find_reference_false_joins(in_order, state, margins) != []


def test_two_adjacent_images_are_separated(engine):
    partition = make_partition(engine, cut_photo_tiles(crop_photo(OTTERS), crop_photo(LAKE)))
    joined = build_components(make_grid_layout(16, 10).compute_neighbor_sides())
    assert (get_component_sizes(split_false_joins(partition, joined)) == 80).all()


def test_three_images_joined_around_a_corner_are_separated(engine):
    images = map(make_image_with_white_border, (OTTERS, LAKE, CITY))
    partition = make_partition(engine, cut_photo_tiles(*images))
    grid = make_grid_layout(6, 8)
    row = np.concatenate([grid.row, grid.row + 6, grid.row + 3])
    col = np.concatenate([grid.col, grid.col, grid.col + 8])
    zeros = np.zeros_like(row)
    joined = build_components(Layout(zeros, row, col, zeros).compute_neighbor_sides())
    assert set(get_component_sizes(split_false_joins(partition, joined))) == {48}


def test_true_seams_with_negative_margins_are_kept(in_order):
    state = build_components(make_grid_layout(8, 10).compute_neighbor_sides())
    assert not find_false_joins(in_order, state, np.full(320, -3.0)).any()
