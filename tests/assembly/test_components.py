"""Building, merging and pruning rigid components."""

import numpy as np
import pytest
from helpers import label_components, make_grid_layout, make_random_matches, quick_settings
from hypothesis import given
from hypothesis import strategies as st

from distjig.assembly.partition import Partition
from distjig.assembly.pruning import find_reliable_components, prune_unreliable_matches
from distjig.assembly.rigid_merge import MergeProposals, apply_merges
from distjig.assembly.scoring import SeamScorer
from distjig.assembly.state import build_components, get_component_sizes, to_layout
from distjig.compatibility.descriptors import score_pairs

RIGHT = 1
LEFT = 3


def assert_poses_match_neighbors(state):
    layout = to_layout(state, np.ones(len(state.poses), bool))
    assert (layout.compute_neighbor_sides() == state.neighbor_side).all()


def make_halves():
    """Return an 8 × 10 grid whose left and right halves are two puzzles."""
    layout = make_grid_layout(8, 10)
    layout.puzzle[layout.col >= 5] = 1
    return layout


def propose_joining_halves(same_source):
    return MergeProposals(
        np.array([4 * 4 + RIGHT]), np.array([4 * 5 + LEFT]), np.array([same_source])
    )


@quick_settings
@given(st.integers(0, 2**31))
def test_components_are_the_connected_components_of_the_matches(seed):
    neighbor_side = make_random_matches(make_grid_layout(6, 7), 0.55, np.random.default_rng(seed))
    state = build_components(neighbor_side)
    component_count, label = label_components(neighbor_side)
    assert np.count_nonzero(state.component_size) == component_count
    assert (get_component_sizes(state) == np.bincount(label)[label]).all()
    assert_poses_match_neighbors(state)


@quick_settings
@given(st.integers(0, 2**31))
def test_inconsistent_matches_give_a_consistent_state(seed):
    first, second = np.random.default_rng(seed).permutation(120)[:90].reshape(2, -1)
    neighbor_side = np.full(120, -1)
    neighbor_side[first] = second
    neighbor_side[second] = first
    assert_poses_match_neighbors(build_components(neighbor_side))


def test_one_strong_seam_does_not_connect_two_large_components():
    neighbor_side = make_grid_layout(4, 8).compute_neighbor_sides()
    weak_sides = [4 * (8 * row + 3) + RIGHT for row in range(1, 4)]
    strength = np.full(len(neighbor_side), 20.0)
    strength[weak_sides] = -1
    strength[neighbor_side[weak_sides]] = -1
    reliable = find_reliable_components(neighbor_side, strength, np.ones(2))
    assert np.count_nonzero(reliable.component_size) == 2


@pytest.mark.parametrize("same_source", [False, True])
def test_large_components_merge_along_one_weak_seam_only_within_a_source(in_order, same_source):
    halves = make_halves()
    halves.puzzle[(halves.col == 5) & (halves.row > 0)] = -1
    proposals = propose_joining_halves(same_source)
    (score,) = score_pairs(in_order.descriptor_table, proposals.first, proposals.second)
    scorer = SeamScorer(in_order.descriptor_table, np.full(320, score - 2, np.float32))
    state = build_components(halves.compute_neighbor_sides())
    _, merge_count = apply_merges(state, scorer, proposals)
    assert merge_count == same_source


def test_strong_merge_evicts_a_misplaced_piece(in_order):
    halves = make_halves()
    halves.puzzle[79] = 0
    halves.row[79] = 3
    halves.col[79] = 5
    state = build_components(halves.compute_neighbor_sides())
    state, merge_count = apply_merges(state, in_order.scorer, propose_joining_halves(False))
    assert merge_count == 1
    assert get_component_sizes(state)[[0, 79]].tolist() == [79, 1]


@pytest.mark.parametrize(("margin", "expected_count"), [(1, 1), (-4, 2)])
def test_moderate_seams_are_pruned_if_their_sides_have_better_candidates(
    in_order, monkeypatch, margin, expected_count
):
    neighbor_side = make_grid_layout(8, 10).compute_neighbor_sides()
    middle_sides = 4 * (10 * np.arange(8) + 4) + RIGHT
    middle_sides = np.append(middle_sides, neighbor_side[middle_sides])
    seam_score = in_order.background_score[middle_sides].max() + 4
    scores = in_order.score_matches(neighbor_side)
    scores[middle_sides] = seam_score
    monkeypatch.setattr(Partition, "score_matches", lambda self, neighbor_side: scores)
    in_order.candidates.score[middle_sides, :2] = seam_score - margin
    reliable = prune_unreliable_matches(in_order, build_components(neighbor_side))
    assert np.count_nonzero(reliable.component_size > 20) == expected_count
