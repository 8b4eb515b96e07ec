"""The number of sources, their frames, and the confidence in the result."""

import numpy as np
import pytest
from helpers import (
    CITY,
    LAKE,
    MILA,
    OTTERS,
    TEA,
    crop_photo,
    cut_photo_tiles,
    make_grid_layout,
    make_partition_executor,
)
from PIL import Image

import distjig
from distjig.assembly.partition import Partition
from distjig.core.layout import Layout
from distjig.postprocess import confidence
from distjig.postprocess.confidence import estimate_confidence
from distjig.postprocess.textureless import TexturelessPrior

PHOTOS = (MILA, LAKE, OTTERS, CITY, TEA)


def get_sources(solution):
    return solution.placements["source"].fill_null(-1).to_numpy()


def replace_border(image, width, level):
    interior = image[width:-width, width:-width]
    return np.pad(interior, ((width, width), (width, width), (0, 0)), constant_values=level)


def test_tiny_images_are_detected_next_to_a_large_one():
    tiny_images = [
        np.asarray(Image.fromarray(crop_photo(photo, 14, 14)).resize((84, 84))) for photo in PHOTOS
    ]
    bag = distjig.mix([crop_photo(LAKE, 14, 20), *tiny_images])
    assert distjig.solve(bag.pixels).puzzles["pieces"].to_pylist() == [280, 9, 9, 9, 9, 9]


@pytest.mark.parametrize("piece_size", [(20, 280), (280, 20)])
def test_images_cut_into_strips_are_counted_and_reconstructed(piece_size):
    images = [crop_photo(photo, 10, 10) for photo in (LAKE, OTTERS, CITY)]
    bag = distjig.mix(images, piece_size=piece_size, rotate=False)
    summary = distjig.score(distjig.solve(bag.pixels, rotate=False), bag).summary
    assert (summary["puzzles"], summary["enas"]) == (3, 1)


@pytest.mark.parametrize(("width", "level"), [(3, 255), (30, 255), (8, 0)])
def test_images_with_the_same_plain_border_get_different_sources(width, level):
    images = [
        replace_border(crop_photo(photo, 9, 11), width, level)
        for photo in (LAKE, OTTERS, CITY, TEA)
    ]
    assert get_sources(distjig.solve(distjig.mix(images).pixels)).max() == 3


def test_unplaced_pieces_get_the_source_of_their_image():
    bag = distjig.mix([crop_photo(LAKE, 16, 24), crop_photo(OTTERS, 16, 24)], drop=0.4)
    solution = distjig.solve(bag.pixels)
    source = get_sources(solution)
    unplaced = solution.leftovers
    majority_source = np.array(
        [np.bincount(source[bag.truth.puzzle == image] + 1).argmax() - 1 for image in (0, 1)]
    )
    assert (sorted(majority_source), source.max()) == ([0, 1], 1)
    assert len(unplaced) > 10
    assert (source[unplaced] == majority_source[bag.truth.puzzle[unplaced]]).mean() > 0.8


def test_false_line_of_seams_lowers_confidence(in_order):
    truth = make_grid_layout(8, 10)
    wrapped = Layout(truth.puzzle, truth.row, (truth.col + 4) % 10, truth.quarter_turns)
    empty_prior = TexturelessPrior(0, 0, np.zeros(0, int))
    assert estimate_confidence(in_order, truth, empty_prior).in_main_component.all()
    estimate = estimate_confidence(in_order, wrapped, empty_prior)
    assert estimate.in_main_component.mean() == 0.6
    lacks_true_neighbor = np.isin(truth.col, (5, 6))
    assert (estimate.confidence[lacks_true_neighbor] < 0.9).all()


def test_shape_hint_applies_to_pieces_without_usable_seams():
    rng = np.random.default_rng(0)
    binary_code = np.kron(rng.integers(2, size=(20, 20)), np.ones((16, 16))).astype(np.uint8) * 255
    noise = rng.integers(256, size=(4, 28, 28, 3), dtype=np.uint8)
    for pieces, length in ((distjig.mix(binary_code, piece_size=16).pixels, 20), (noise, 2)):
        (puzzle,) = distjig.solve(pieces, shape=(length, length)).puzzles.to_pylist()
        assert (puzzle["rows"], puzzle["cols"], puzzle["holes"]) == (length, length, 0)
        assert puzzle["doubtful"]


@pytest.mark.parametrize(("level", "min_fraction", "max_fraction"), [(255, 0, 0.1), (0, 0.9, 1)])
def test_border_that_blank_pieces_could_extend_has_low_confidence(
    engine, monkeypatch, level, min_fraction, max_fraction
):
    monkeypatch.setattr(
        confidence, "predict_logits", lambda _, features: np.full(len(features), 20.0)
    )
    image = replace_border(crop_photo(OTTERS), 2, 255)
    blank_image = np.full((8 * 28, 5 * 28, 3), level, np.uint8)
    executor = make_partition_executor(engine, cut_photo_tiles(image, blank_image))
    prior = TexturelessPrior.from_layout(make_grid_layout(12, 10), executor.best_matches)
    partition = Partition(executor.store, np.arange(80))
    estimate = estimate_confidence(partition, make_grid_layout(8, 10), prior)
    is_confident = estimate.confidence.reshape(8, 10) >= 0.99
    assert is_confident[1:-1, 1:-1].all()
    assert min_fraction <= is_confident[[0, -1]].mean() <= max_fraction
