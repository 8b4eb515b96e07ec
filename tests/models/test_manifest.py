"""The manifest agrees with the weight files and with the functions that compute the features."""

import numpy as np
import pytest
from helpers import LAKE, crop_photo, make_grid_layout, make_shuffled_sheet

import distjig
from distjig.clustering.source_features import SIZE_FEATURE_COUNT, SourceFeatures
from distjig.compatibility.measure import LearnedMeasure
from distjig.inputs.pieces import PieceSet
from distjig.inputs.sheets import grid_ranking, line_features
from distjig.inputs.sheets.grid_detection import GridDetector
from distjig.models import orientation_network, shred_network
from distjig.models.manifest import MODELS, list_training_order
from distjig.models.registry import SHIPPED_WEIGHTS_DIRECTORY, load_weights
from distjig.models.seam_model import read_model
from distjig.models.seam_windows import extract_side_windows
from distjig.postprocess.confidence_features import SeamStats, compute_feature_columns
from distjig.postprocess.orientation_logits import compute_orientation_features
from distjig.selection.probes import ProbeSample

# For each model and input, the number of columns that its weights take.
INPUT_WIDTHS = {
    ("seam", "window"): lambda weights: len(weights["clean/enter"]),
    ("degradation", "side"): lambda weights: len(weights["side/weight0"]),
    ("degradation", "bag"): lambda weights: len(weights["bag/weight0"]),
    ("source", "cluster"): lambda weights: len(weights["hidden"]),
    ("large_source", "cluster"): lambda weights: len(weights["direct"]),
    ("confidence", "side"): lambda weights: len(weights["hidden"]),
    ("orientation", "pixel"): lambda weights: (
        len(weights["kernel0"]) / orientation_network.CONVOLUTION_LAYERS[0][0] ** 2
    ),
    ("orientation", "rotation"): lambda weights: 1 + len(weights["zoom_weights"]),
    ("sheet_lines", "edge"): lambda weights: len(weights["weight0"]),
    ("sheet_grids", "grid"): lambda weights: len(weights["weight0"]),
    ("shred", "position"): lambda weights: (
        len(weights["left/weight0"]) / len(shred_network.KERNEL_OFFSETS[0])
    ),
}


def count_features(model, input_name):
    return len(MODELS[model].features[input_name])


def test_manifest_lists_exactly_the_shipped_files():
    assert {path.stem for path in SHIPPED_WEIGHTS_DIRECTORY.glob("*.npz")} == set(MODELS)


def test_training_order_puts_dependencies_first():
    order = list_training_order()
    assert sorted(order) == sorted(MODELS)
    for index, name in enumerate(order):
        assert set(MODELS[name].dependencies) <= set(order[:index])


@pytest.mark.parametrize("model", MODELS)
def test_feature_names_match_the_shapes_of_the_weights(model):
    assert MODELS[model].features
    for input_name, names in MODELS[model].features.items():
        assert len(set(names)) == len(names) == INPUT_WIDTHS[model, input_name](load_weights(model))


def test_seam_and_degradation_features_have_the_named_widths(engine, bag):
    windows = extract_side_windows(bag.pixels, 0, 28)
    assert windows.inputs.shape[-1] == count_features("seam", "window")
    pieces = PieceSet(len(bag), (28, 28), bag.pixels.__getitem__)
    sample = ProbeSample(engine, pieces, np.arange(len(bag)), 1, 0)
    probe = sample.probe_measure(LearnedMeasure(28, 28, read_model()["clean"]))
    side_features, bag_features = sample.compute_classifier_features(probe)
    assert side_features.shape[1] == count_features("degradation", "side")
    assert len(bag_features) == count_features("degradation", "bag")


def test_source_features_have_the_named_columns(bag, monkeypatch):
    compute_features = SourceFeatures.compute_features
    names = set()

    def record_names(*arguments):
        columns = compute_features(*arguments)
        names.add(tuple(columns))
        return columns

    monkeypatch.setattr(SourceFeatures, "compute_features", record_names)
    distjig.solve(bag.pixels)
    expected = MODELS["source"].features["cluster"]
    assert names == {expected}
    assert expected[SIZE_FEATURE_COUNT:] == MODELS["large_source"].features["cluster"]


def test_confidence_features_have_the_named_columns(in_order):
    layout = make_grid_layout(8, 10)
    columns = compute_feature_columns(in_order, layout, SeamStats.from_layout(in_order, layout), 0)
    assert tuple(columns) == MODELS["confidence"].features["side"]


def test_orientation_features_have_the_named_widths():
    pixels = np.random.default_rng(0).integers(256, size=(400, 28, 28, 3), dtype=np.uint8)
    grid = np.arange(400).reshape(1, 20, 20)
    pieces = PieceSet(400, (28, 28), pixels.__getitem__)
    features = compute_orientation_features(load_weights("orientation"), pieces, grid, 0 * grid, 1)
    assert features.shape[-1] == count_features("orientation", "rotation")
    views = orientation_network.normalize_views(np.zeros((1, 3, 32, 32), np.float32))
    assert views.shape[-1] == count_features("orientation", "pixel")


def test_sheet_features_have_the_named_widths():
    sheet = make_shuffled_sheet(crop_photo(LAKE), 28, 28)
    edges = line_features.stack_feature_windows(*line_features.compute_line_features(sheet, 0))
    assert edges.shape[-1] == count_features("sheet_lines", "edge")
    detector = GridDetector(sheet)
    grids = grid_ranking.compute_pair_features(detector.select_hypotheses(), detector.line_logits)
    assert grids.shape[-1] == count_features("sheet_grids", "grid")
