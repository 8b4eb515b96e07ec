import numpy as np
from helpers import label_components, make_grid_layout, make_random_matches, quick_settings
from hypothesis import given
from hypothesis import strategies as st

from distjig.baselines.articulation import find_articulation_pieces


@quick_settings
@given(st.integers(0, 2**31))
def test_articulation_pieces_are_those_whose_removal_splits_a_component(seed):
    neighbor_side = make_random_matches(make_grid_layout(6, 7), 0.7, np.random.default_rng(seed))
    side_piece = np.arange(len(neighbor_side)) // 4

    def count_components_without(piece):
        is_removed = (side_piece == piece) | (neighbor_side // 4 == piece)
        return label_components(np.where(is_removed, -1, neighbor_side))[0] - 1

    component_count, _ = label_components(neighbor_side)
    expected = [count_components_without(piece) > component_count for piece in range(42)]
    assert find_articulation_pieces(neighbor_side).tolist() == expected
