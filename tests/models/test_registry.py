"""Loading the models from another directory."""

import numpy as np
import pytest

from distjig.models.registry import (
    get_weights_path,
    load_weights,
    use_weights_directory,
    write_weights,
)


def test_other_directory_replaces_the_shipped_weights_until_the_block_ends(tmp_path):
    shipped = load_weights("source")
    write_weights({"prior": np.float16(7)}, get_weights_path("source", tmp_path))
    with pytest.raises(FileNotFoundError), use_weights_directory(tmp_path):
        assert load_weights("source") == {"prior": 7}
        assert load_weights("source")["prior"].dtype == np.float32
        load_weights("confidence")  # there is no fallback to the shipped file
    assert np.array_equal(load_weights("source")["hidden"], shipped["hidden"])
