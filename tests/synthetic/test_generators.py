"""The generated training data agrees with its labels."""

import numpy as np
import pytest
from helpers import LAKE, crop_photo
from PIL import Image

from distjig.inputs.sheets.grid_detection import GridDetector
from distjig.models import shred_network
from distjig.models.registry import load_weights
from distjig.synthetic.bags import generate_bag
from distjig.synthetic.degradations import apply_degradations
from distjig.synthetic.drawings import DrawingGenerator
from distjig.synthetic.pages import render_document
from distjig.synthetic.sheets import KIND_PROBABILITIES, UNCUT, generate_sheet
from distjig.synthetic.shreds import sample_edge_pairs
from distjig.synthetic.text import list_default_fonts


@pytest.fixture(scope="module")
def photos():
    return [Image.fromarray(crop_photo(LAKE))]


@pytest.mark.parametrize("name", ["chipped", "misaligned", "uneven", "blurred", "noisy", "jpeg"])
@pytest.mark.parametrize("width", [28, 21])
def test_degradation_changes_the_pieces_and_keeps_their_order(bag, name, width):
    pieces = bag.pixels[:23, :, :width]
    for seed in range(3):
        degraded = apply_degradations(pieces, {name: 0.2 + 0.3 * seed}, np.random.default_rng(seed))
        distances = np.abs(degraded[:, None].astype(int) - pieces).mean((2, 3, 4))
        assert (distances.argmin(1) == np.arange(len(pieces))).mean() > 0.8
        assert distances.trace() > 0


@pytest.mark.parametrize("kind", ["page", "comic", "collage", "chart", "code", "screenshot"])
def test_drawing_is_not_blank(photos, kind):
    generator = DrawingGenerator(list_default_fonts(), photos, np.random.default_rng(1))
    image = getattr(generator, f"draw_{kind}")()
    assert image.mode == "RGB"
    assert np.asarray(image).std() > 10


@pytest.mark.parametrize("kind", [*KIND_PROBABILITIES, UNCUT])
def test_true_grid_of_a_sheet_is_the_detected_one(photos, kind):
    correct_count = 0
    for seed in range(5):
        sheet = generate_sheet(photos, np.random.default_rng(seed), kind)
        grid = GridDetector(sheet.pixels).rank_grids()[0]
        axes = list(zip(sheet.axes, (grid.vertical, grid.horizontal), strict=True))
        correct_count += all(
            truth.matches_cuts(cuts.starts, cuts.stops, sheet.tolerance) for truth, cuts in axes
        )
        truth = sheet.axes[0]
        assert not truth.matches_cuts(truth.starts + 3, truth.stops + 3, sheet.tolerance)
    assert correct_count >= 3


def test_shipped_model_matches_the_two_edges_of_each_cut():
    rng = np.random.default_rng(0)
    page = render_document((1200, 1400), list_default_fonts(), [], rng)
    pairs = np.concatenate([sample_edge_pairs(page, 1.7, (16, 112, 20), rng) for _ in range(8)], 1)
    right, left = (
        shred_network.run_forward(np, load_weights("shred"), role, ink).reshape(128, -1)
        for role, ink in zip(shred_network.ROLES, pairs, strict=True)
    )
    assert ((right @ left.T).argmax(1) == np.arange(128)).mean() > 0.1  # chance is 1 / 128


def test_generated_bag_has_one_distinct_cell_for_each_piece(photos):
    for seed in range(6):
        bag = generate_bag(photos, list_default_fonts(), False, np.random.default_rng(seed))
        cells = np.column_stack([bag.truth.puzzle, bag.truth.row, bag.truth.col])
        assert len(np.unique(cells, axis=0)) == len(bag.pixels)
        assert bag.is_rotated or not bag.truth.quarter_turns.any()
