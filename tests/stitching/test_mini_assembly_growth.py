"""The kernel that grows mini-assemblies, against its naive reference."""

import naive
import numpy as np
from helpers import quick_settings
from hypothesis import given
from hypothesis import strategies as st

from distjig.assembly.state import make_empty_state
from distjig.stitching import mini_assemblies

SIDE_COUNT = 120
MATCH_COUNT = 45


@quick_settings
@given(st.integers(0, 2**31), st.sampled_from([2, 5, 100]))
def test_mini_assemblies_equal_the_naive_ones(seed, max_size):
    rng = np.random.default_rng(seed)
    first, second = rng.permutation(SIDE_COUNT)[: 2 * MATCH_COUNT].reshape(2, -1)
    untried = np.full(SIDE_COUNT, -1)
    untried[first] = second
    untried[second] = first
    belief = np.zeros(SIDE_COUNT, np.float32)
    belief[first] = rng.uniform(0.6, 1, MATCH_COUNT)
    belief[second] = belief[first]
    partner = {side: other for side, other in enumerate(untried.tolist()) if other >= 0}
    thresholds = mini_assemblies.CONFIDENT_BELIEF, mini_assemblies.MIN_BELIEF
    expected = naive.grow_mini_assemblies(partner, belief, max_size, thresholds)

    output = mini_assemblies.allocate_mini_assemblies(2 * MATCH_COUNT)
    state = make_empty_state(2 * MATCH_COUNT)
    row_count = mini_assemblies._grow_from_pending_matches(state, untried, belief, max_size, output)
    output = output.take_rows(np.arange(row_count))
    assert list(zip(*output.take_rows(output.is_new_piece)[:5], strict=True)) == expected
