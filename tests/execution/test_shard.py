"""Key lookup in shards, in memory and spilled to disk."""

import numpy as np
import pytest
from helpers import quick_settings
from hypothesis import given
from hypothesis import strategies as st

from distjig.execution.shard import Shard, merge_rows


@quick_settings
@given(st.integers(0, 2**31), st.booleans(), st.sampled_from([0, 300, 10**6]))
def test_shards_return_rows_by_key_from_memory_or_disk(seed, has_duplicate_keys, max_bytes):
    rng = np.random.default_rng(seed)
    keys = rng.choice(80, 60, replace=has_duplicate_keys)
    values = rng.random((60, 2, 3))
    blocks = np.split(np.arange(60), np.sort(rng.integers(60, size=8)))
    shards = [Shard(), Shard(), Shard()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distjig.execution.shard.MAX_IN_MEMORY_BYTES", max_bytes)
        for index, block in enumerate(blocks):
            shards[index % 3].add_rows((keys[block], block, values[block]))
    for shard in shards:
        shard.build_index()
    query_keys = np.flatnonzero(rng.random(90) < 0.5)
    replies = [shard.fetch_rows(query_keys) for shard in shards]
    actual_keys, row_indices, actual_values = merge_rows(replies)
    assert sorted(row_indices) == np.flatnonzero(np.isin(keys, query_keys)).tolist()
    assert actual_keys.tolist() == keys[row_indices].tolist() == sorted(actual_keys)
    assert (actual_values == values[row_indices]).all()
