"""Custom measures on a sheet that has several candidate grids."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import LAKE, crop_photo

import distjig
from distjig.core.errors import InputError


@pytest.fixture
def ambiguous_bag():
    """A bag of 12 pieces whose alternative grid has 48."""
    sheet = crop_photo(LAKE, 6, 8)
    bag = distjig.load(sheet, 56)
    sheets = replace(bag.profile.sheets, alternative_bags=(distjig.load(sheet, 28),))
    return replace(bag, profile=replace(bag.profile, sheets=sheets))


@pytest.mark.parametrize("piece_count", [12, 48])
@pytest.mark.parametrize("is_function", [False, True])
def test_score_table_selects_the_grid_of_its_size(ambiguous_bag, piece_count, is_function):
    table = np.random.default_rng(0).normal(size=(4 * piece_count,) * 2)
    measure = (lambda pixels: table) if is_function else table
    assert len(distjig.solve(ambiguous_bag, measure=measure).bag) == piece_count


@pytest.mark.parametrize("measure", [np.eye(20), lambda pixels: np.eye(20)])
def test_score_table_that_fits_no_grid_is_refused(ambiguous_bag, measure):
    with pytest.raises(InputError, match="For 12 pieces"):
        distjig.solve(ambiguous_bag, measure=measure)
