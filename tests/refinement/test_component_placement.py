"""Bags with missing pieces: the estimate of their fraction, and the placement of components."""

import numpy as np
import pytest
from helpers import LAKE, OTTERS, crop_photo, cut_photo_tiles, make_grid_layout, make_partition
from naive_objective import saturate_naively

import distjig
from distjig.assembly.state import build_components
from distjig.clustering.boundary_stats import PRIOR_CELL_COUNT, estimate_hole_fraction
from distjig.compatibility.descriptors import score_all_pairs
from distjig.config.parameters import FILLING
from distjig.core.geometry import COL_STEP, ROW_STEP, get_facing_side, get_side
from distjig.core.grouping import find_majority_by_label
from distjig.core.layout import Layout
from distjig.refinement.component_placement import (
    EvictionCosts,
    RigidComponent,
    place_components,
    score_positions,
)
from distjig.refinement.grid import FrameSet
from distjig.refinement.objective import build_objective_table, compute_side_objectives


def compute_naive_gain(cells, is_overhang, scores, costs, component, origin):
    occupants = {cell: content for cell, content in np.ndenumerate(cells) if content >= 0}
    gain = 0.0
    eviction_count = 0
    rows = component.row + origin[0]
    cols = component.col + origin[1]
    for row, col, content in zip(rows, cols, component.content, strict=True):
        cost = costs.eviction_cost[content // 4]
        if (row, col) in occupants:
            gain -= min(cost, costs.eviction_cost[occupants[row, col] // 4])
            eviction_count += 1
        elif not (0 <= row < cells.shape[0] and 0 <= col < cells.shape[1]):
            gain -= cost
            eviction_count += 1
        else:
            gain -= FILLING.overhang_cost if is_overhang[row, col] else 0
            for direction in range(4):
                side = get_facing_side(content // 4, content % 4, direction)
                adjacent = occupants.get((row + ROW_STEP[direction], col + COL_STEP[direction]))
                if costs.is_unmatched[side] and adjacent is not None:
                    other_side = get_facing_side(adjacent // 4, adjacent % 4, direction + 2)
                    gain += saturate_naively(scores[side, other_side])
    return gain if 2 * eviction_count <= len(component.content) else -np.inf


@pytest.mark.parametrize("seed", range(3))
def test_position_gains_match_naive_reference(engine, seed):
    rng = np.random.default_rng(seed)
    partition = make_partition(engine, cut_photo_tiles(crop_photo(OTTERS, 5, 8)))
    contents = get_side(rng.permutation(40), rng.integers(4, size=40))
    cells = np.where(rng.random((5, 7)) < 0.4, contents[:35].reshape(5, 7), -1)
    component = RigidComponent(np.array([0, 0, 1, 1, -1]), np.array([0, 1, 1, 2, 0]), contents[35:])
    is_unmatched = rng.random(160) < 0.7
    costs = EvictionCosts(partition.descriptor_table, is_unmatched, 20 * rng.random(40, np.float32))
    is_overhang = rng.random(cells.shape) < 0.3
    grid = FrameSet.from_shape(0, cells.shape, 40).build_grid(Layout(*np.full((4, 40), -1)))
    grid.cells.reshape(grid.shape)[1:-1, :-1] = cells
    gains = np.empty(grid.shape)
    score_positions(grid, np.pad(is_overhang, [(1, 1), (0, 1)]), costs, component, gains)
    scores = score_all_pairs(partition.descriptor_table)
    expected = [
        compute_naive_gain(cells, is_overhang, scores, costs, component, origin)
        for origin in np.ndindex(cells.shape)
    ]
    np.testing.assert_allclose(gains[1:-1, :-1].ravel(), expected, atol=1e-3)
    assert np.isneginf(gains.ravel()[grid.is_fixed]).all()


@pytest.mark.parametrize("background_weight", [0.0, 0.4])
def test_side_objectives_match_naive_reference(engine, background_weight):
    partition = make_partition(engine, cut_photo_tiles(crop_photo(OTTERS, 5, 8)))
    # So small a bag has no positive background scores, so the cached property is overwritten.
    vars(partition)["background_score"] = 5 * np.random.default_rng(0).random(160, np.float32)
    layout = make_grid_layout(5, 8)
    layout.col[:16] = np.roll(layout.col[:16], 3)
    neighbor_side = layout.compute_neighbor_sides()
    background = partition.background_score + partition.background_score[neighbor_side]
    scores = partition.score_matches(neighbor_side) - background_weight * background
    expected = np.where(neighbor_side >= 0, saturate_naively(scores), 0)
    assert expected.min() < -1 and expected.max() > 1
    descriptors = build_objective_table(partition, background_weight)
    objectives = compute_side_objectives(descriptors, neighbor_side)
    np.testing.assert_allclose(objectives, expected, atol=1e-3)


def test_disconnected_component_is_placed_intact(engine):
    truth = make_grid_layout(8, 10)
    kept = np.flatnonzero(truth.col != 6)
    truth = truth.take_pieces(kept)
    partition = make_partition(engine, cut_photo_tiles(crop_photo(OTTERS))[kept])
    framed = Layout(np.where(truth.col < 6, 0, -1), truth.row, truth.col, truth.quarter_turns)
    expected = truth.compute_neighbor_sides()
    result = place_components(partition, framed, expected, truth.puzzle, np.array([[8, 10]]), 0)
    assert (result.puzzle == 0).all()
    assert (result.compute_neighbor_sides() == expected).all()


def test_hole_fraction_counts_only_surrounded_cells():
    layout = make_grid_layout(8, 10)
    layout.puzzle[[0, 5, 33, 56]] = -1
    surrounded_piece_count = 6 * 8 - 1 - 2 * 5
    expected = 2 / (2 + surrounded_piece_count + PRIOR_CELL_COUNT)
    assert estimate_hole_fraction(build_components(layout.compute_neighbor_sides())) == expected


def test_image_with_a_third_of_its_pieces_missing_is_solved():
    bag = distjig.mix([crop_photo(LAKE, 14, 20)], drop=0.35)
    assert distjig.score(distjig.solve(bag.pixels), bag).summary["enas"] > 0.87


def test_majority_ignores_negative_labels_and_values():
    labels = np.array([0, 0, 0, 2, 2, 2, -1])
    values = np.array([5, 3, 3, -1, -1, 4, 7])
    assert find_majority_by_label(labels, values, 4).tolist() == [3, -1, 4, -1, -1]
