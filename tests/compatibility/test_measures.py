"""The learned and the classic measures agree with naive implementations of their formulas."""

import numpy as np
import pytest
from helpers import describe_with_learned_measure

import distjig
from distjig.compatibility.augmentation import add_test_time_augmentation
from distjig.compatibility.cached_measure import CachedMeasure
from distjig.compatibility.classic import (
    COVARIANCE_REGULARIZATION,
    MGC,
    PREDICTION,
    ClassicMeasure,
    convert_to_cielab,
)
from distjig.compatibility.descriptors import score_all_pairs, score_pairs
from distjig.compatibility.learned_score import (
    MAX_FEATURES,
    LearnedDescriptors,
    pack_descriptors,
    unpack_descriptors,
)
from distjig.compatibility.measure import LearnedMeasure
from distjig.core.geometry import rotate_pixels
from distjig.inputs.pieces import PieceSet
from distjig.kernels.jit import as_readonly
from distjig.kernels.log_sums import LANES
from distjig.models import seam_network
from distjig.models.registry import get_weights_path
from distjig.models.seam_model import read_model
from distjig.models.seam_windows import extract_side_windows
from distjig.pipeline.ingestion import detect_blank_margin


def test_learned_score_matches_its_formula(bag):
    pixels = bag.pixels[:20]
    windows = extract_side_windows(pixels, 0, 28)
    output = seam_network.run_forward(np, read_model()["clean"], windows)
    variance = output.variance[:, None] + output.variance[:, ::-1]
    difference = output.mean[:, None] - output.mean[:, ::-1]
    terms = output.reward * np.log(variance) - output.penalty * np.log(variance + difference**2)
    expected = terms.sum(2) + output.bias + output.bias[:, None]
    _, table = describe_with_learned_measure(pixels)
    actual = score_all_pairs(as_readonly(table))[::2, ::2]
    piece = np.arange(40) // 2
    assert np.abs(actual - expected)[piece[:, None] != piece].max() < 0.6


@pytest.mark.parametrize("feature_count", [LANES, 5 * LANES, MAX_FEATURES])
def test_learned_score_sums_the_logarithm_of_every_feature(feature_count):
    def compute_log2(values):
        return (values.view(np.int32) >> 12) / 2**11 - 126.943

    rng = np.random.default_rng(feature_count)
    shape = (8, feature_count)
    descriptors = pack_descriptors(rng.normal(0, 30, shape), rng.lognormal(0, 3, shape))
    scales = np.array([[1, 2], [1, 2]], np.float32)
    table = LearnedDescriptors(descriptors, np.zeros(8, np.float32), scales, 1)
    first = descriptors[:4, None]
    second = descriptors[4:, ::-1]
    variance = first.view(np.float32) + second.view(np.float32)
    difference = unpack_descriptors(first)[0] - unpack_descriptors(second)[0]
    terms = compute_log2(variance) - 2 * compute_log2(variance + difference**2)
    assert score_all_pairs(table)[:4, 4:] == pytest.approx(np.log(2) * terms.sum(2), rel=1e-5)


def test_descriptor_size_is_a_multiple_of_the_lane_count():
    for length in range(4, 2000):
        assert LearnedMeasure.get_descriptor_size(4, length) % LANES == 0


def test_side_bias_is_invariant_to_piece_rotation(bag):
    _, upright = describe_with_learned_measure(bag.pixels[:8])
    _, rotated = describe_with_learned_measure(rotate_pixels(bag.pixels[:8], 1))
    expected = np.roll(upright.bias.reshape(8, 4), 1, 1)
    assert np.allclose(expected, rotated.bias.reshape(8, 4), atol=1e-3)


def test_windows_match_the_pixels(bag):
    windows = extract_side_windows(bag.pixels[:1], 1, 28)
    luma = bag.pixels[0] @ np.array([0.299, 0.587, 0.114]) - 128
    normalized_lines = windows.inputs[1, 0, :80].reshape(10, 8)
    lines = normalized_lines * windows.contrast[1, 0, 0] + windows.edge_color[1, 0, 0]
    assert np.allclose(lines[:8], luma[2:10, :-9:-1].T, atol=1e-2)
    assert np.allclose(lines[8], luma[2:10, 12:20].mean(1), atol=1e-2)


@pytest.mark.parametrize("name", [PREDICTION, MGC])
def test_classic_measures_match_their_definitions(bag, name):
    def compute_cost(left, right):
        inner_gradient = left[:, -1] - left[:, -2]
        seam_gradient = right[:, 0] - left[:, -1]
        if name == PREDICTION:
            return np.abs(seam_gradient - inner_gradient).sum()
        covariance = np.cov(inner_gradient.T, bias=True) + COVARIANCE_REGULARIZATION * np.eye(3)
        error = seam_gradient - inner_gradient.mean(0)
        return np.einsum("ij,jk,ik", error, np.linalg.inv(covariance), error)

    left, right = convert_to_cielab(bag.pixels[:2]).astype(float)
    measure = ClassicMeasure(28, 28, name)
    table = measure.make_descriptor_table(*measure.compute_descriptors(bag.pixels[:2]), 1)
    cost = (compute_cost(left, right) + compute_cost(right[:, ::-1], left[:, ::-1])) / 28
    expected = 2 * table.bias[0] - table.score_scale * np.log(cost + 0.5)
    actual = score_pairs(table, np.array([1, 7]), np.array([7, 1]))
    assert actual == pytest.approx(expected, abs=1e-2)


def test_cielab_of_white_and_red():
    colors = convert_to_cielab(np.array([[255, 255, 255], [255, 0, 0]], np.uint8))
    assert colors == pytest.approx(np.array([[100, 0, 0], [53.2, 80.1, 67.2]]), abs=0.1)


@pytest.mark.parametrize("width", [28, 17])
def test_augmented_score_is_the_mean_of_four_scores(bag, width):
    def compute_scores(measure, pixels):
        rows = measure.compute_descriptors(pixels)
        return score_all_pairs(measure.make_descriptor_table(*rows, 2))

    pixels = bag.pixels[:12, :, :width]
    base = LearnedMeasure(28, width, read_model()["clean"])
    order = np.arange(48).reshape(-1, 4)[:, [0, 3, 2, 1]].ravel()
    total = sum(
        compute_scores(base, variant) + compute_scores(base, variant[:, :, ::-1])[order][:, order]
        for variant in (pixels, 255 - pixels)
    )
    actual = compute_scores(add_test_time_augmentation(base, 12), pixels)
    assert np.allclose(actual, total / 4, atol=0.02)
    assert add_test_time_augmentation(base, 100_000) is base


def test_cached_measure_computes_only_the_missing_rows(bag):
    read_indices = []

    def take_pixels(piece_indices):
        read_indices.extend(piece_indices)
        return bag.pixels[piece_indices]

    base = LearnedMeasure(28, 28, read_model()["clean"])
    pieces = PieceSet(9, (28, 28), take_pixels)
    cached_indices = np.array([2, 3, 6])
    descriptors, bias = base.get_descriptors(pieces, cached_indices)
    cached = CachedMeasure(base, cached_indices, (descriptors, bias + 100))
    _, base_bias = base.get_descriptors(pieces, np.arange(9))
    read_indices.clear()
    _, cached_bias = cached.get_descriptors(pieces, np.arange(9))
    is_cached = np.isin(np.arange(36) // 4, cached_indices)
    assert np.allclose(cached_bias - base_bias, 100 * is_cached, atol=0.05)
    assert read_indices == [0, 1, 4, 5, 7, 8]


def test_blank_margin_is_detected(bag):
    with_margin = np.pad(bag.pixels[:, 2:-2, 2:-2], [(0, 0), (2, 2), (2, 2), (0, 0)])
    assert detect_blank_margin(bag.pixels) == 0
    assert detect_blank_margin(with_margin) == 2


def test_shipped_model_is_small():
    assert get_weights_path("seam").stat().st_size < 8_000_000


def test_other_file_is_rejected_as_a_model(npy):
    with pytest.raises(distjig.InputError, match="not a seam model"):
        read_model(npy)
