"""The measure that is fitted to a bag, and the decoy estimates that compare measures."""

import numpy as np
import pytest
from helpers import CITY, LAKE, MILA, OTTERS, crop_photo, make_grid_layout
from scipy.ndimage import gaussian_filter

import distjig
from distjig.compatibility import adapted
from distjig.compatibility.measure import LearnedMeasure
from distjig.core.geometry import cut_tiles
from distjig.inputs.pieces import PieceSet
from distjig.models.seam_model import read_model
from distjig.selection.adaptation import fit_projections
from distjig.selection.decoys import probe_with_decoys
from distjig.selection.probes import ProbeSample


def make_random_field(height, width, seed=0):
    """Return a gray image of smooth noise, which resembles no photograph."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 2)
    field += 8 * gaussian_filter(np.random.default_rng(seed + 1).normal(size=field.shape), 14)
    gray = np.interp(field, (field.min(), field.max()), (0, 255)).astype(np.uint8)
    return np.repeat(gray[..., None], 3, 2)


def normalize_pieces(pixels):
    low = pixels.min((1, 2, 3), keepdims=True)
    high = pixels.max((1, 2, 3), keepdims=True)
    return ((pixels - low) * (255 / (high - low).clip(1))).round().astype(np.uint8)


def wrap_pieces(pixels):
    return PieceSet(len(pixels), pixels.shape[1:3], pixels.__getitem__)


@pytest.mark.parametrize("size", [(32, 32), (24, 40), (8, 8)])
def test_query_is_nearest_to_the_true_neighbors_key(size):
    pixels = cut_tiles(make_random_field(6 * size[0], 7 * size[1]), *size).reshape(-1, *size, 3)
    pixels = normalize_pieces(pixels)
    projections = fit_projections(wrap_pieces(pixels), np.arange(len(pixels)))
    keys, queries = np.split(adapted.embed_sides(projections, pixels), 2, 1)
    similarity = queries @ keys.T
    side = np.arange(len(keys))
    similarity[(side[:, None] + 2) % 4 != side % 4] = -1
    expected = make_grid_layout(6, 7).compute_neighbor_sides()
    accuracy = (similarity.argmax(1) == expected)[expected >= 0].mean()
    assert accuracy > (0.95 if size[0] > 8 else 0.3)  # chance is 0.02


def test_strip_features_are_invariant_to_gain_and_offset_and_reverse_by_sign():
    strips = np.random.default_rng(0).integers(0, 110, (5, adapted.STRIP_DEPTH, 37, 3), np.uint8)
    features = adapted.compute_strip_features(strips)
    assert adapted.compute_strip_features(2 * strips + 30) == pytest.approx(features, abs=0.1)
    reversed_features = adapted.compute_strip_features(strips[:, :, ::-1])
    assert reversed_features == pytest.approx(features * adapted._get_reversal_signs(37), abs=1e-3)


def test_decoys_count_true_seams_and_find_none_among_unrelated_pieces(engine):
    measure = LearnedMeasure(28, 28, read_model()["clean"])
    tiles = cut_tiles(crop_photo(OTTERS, 16, 24), 28, 28)
    estimates = []
    for pixels in (tiles[:8, :12].reshape(-1, 28, 28, 3), tiles[::2, ::2].reshape(-1, 28, 28, 3)):
        sample = ProbeSample(engine, wrap_pieces(pixels), np.arange(len(pixels)), 1, 0)
        estimates.append(probe_with_decoys(sample, measure).estimate_net_matches())
    # Of the 172 seams, about half join two pieces that are both mirrored or both not.
    assert 55 < estimates[0] < 110
    assert estimates[1] < 5


def test_normalized_pieces_get_the_adapted_measure_on_any_number_of_workers():
    bag = distjig.mix([crop_photo(index, 9, 14, 48) for index in (LAKE, MILA)], piece_size=48)
    pixels = normalize_pieces(bag.pixels)
    solution = distjig.solve(pixels, workers=1)
    assert solution.run["condition"] == "adapted"
    unadapted = distjig.solve(pixels, measure="mgc", workers=1)
    adapted_accuracy, mgc_accuracy = (
        distjig.score(result, bag).summary["neighbour"] for result in (solution, unadapted)
    )
    assert 1 - adapted_accuracy < (1 - mgc_accuracy) / 2
    assert distjig.solve(pixels, workers=3).tables == solution.tables


def test_eroded_pieces_keep_their_network():
    bag = distjig.mix([crop_photo(index, 10, 14) for index in (LAKE, CITY)], erode=2)
    assert distjig.solve(bag.pixels).run["condition"] == "worn"
