"""Orientation of puzzles.

The shipped network was trained on the demo images, so these tests check the implementation and
not its accuracy.
"""

import textwrap
from dataclasses import replace

import numpy as np
import pytest
from helpers import CITY, LAKE, OTTERS, crop_photo
from PIL import Image, ImageDraw, ImageFont

import distjig
from distjig.core.geometry import cut_tiles, rotate_pixels
from distjig.core.layout import Layout
from distjig.evaluation.image_sets import list_demo_images
from distjig.inputs.pieces import PieceSet
from distjig.models.orientation_network import (
    BAND_POSITIONS,
    CONVOLUTION_LAYERS,
    normalize_views,
    predict_rotation_logits,
)
from distjig.models.registry import load_weights
from distjig.postprocess import orientation_views
from distjig.postprocess.orientation import orient_puzzles
from distjig.postprocess.orientation_logits import predict_puzzle_rotations
from distjig.postprocess.orientation_votes import detect_upright_input
from distjig.search.store import BestMatches


def load_resized_image(index, width, height):
    return np.asarray(Image.open(list_demo_images()[index]).resize((width, height)))


def shuffle_images(images, piece_size=(28, 28), rotate=True):
    """Return the shuffled pieces of `images`, and the layout that restores them."""
    rng = np.random.default_rng(0)
    grids = [cut_tiles(image, *piece_size) for image in images]
    cells = rng.permutation(
        [(index, *cell) for index, grid in enumerate(grids) for cell in np.ndindex(grid.shape[:2])]
    )
    quarter_turns = np.zeros(len(cells), int)
    if rotate:
        rotation_step = 1 if piece_size[0] == piece_size[1] else 2
        quarter_turns = rotation_step * rng.integers(0, 4 // rotation_step, len(cells))
    pixels = np.array(
        [
            rotate_pixels(grids[index][row, col], -rotation)
            for (index, row, col), rotation in zip(cells, quarter_turns, strict=True)
        ]
    )

    def take_pixels(piece_indices):
        assert (np.diff(piece_indices) > 0).all()
        return pixels[piece_indices]

    return PieceSet(len(pixels), piece_size, take_pixels), Layout(*cells.T, quarter_turns)


def orient_layout(engine, pieces, layout, rotation_step=1, shape=None, is_voter=True):
    probability = np.repeat(np.broadcast_to(is_voter, len(layout)), 4).astype(np.float32)
    no_matches = np.full(len(probability), -1)
    best_matches = BestMatches(no_matches, probability, no_matches)
    return orient_puzzles(engine, pieces, layout, best_matches, rotation_step, shape)


def predict_logits(pieces, layout, piece_indices=None):
    if piece_indices is None:
        piece_indices = np.arange(len(layout))
    return predict_puzzle_rotations(pieces, piece_indices, layout.take_pieces(piece_indices), 1)[1]


def assert_layouts_equal(actual, expected):
    np.testing.assert_equal(vars(actual), vars(expected))


def test_solving_rotated_pieces_gives_upright_images():
    sources = [load_resized_image(LAKE, 336, 224), load_resized_image(CITY, 252, 280)]
    outputs = distjig.solve(distjig.mix(sources, seed=3).pixels).images()
    for source, output in zip(sources, outputs, strict=True):
        assert output.shape[:2] == source.shape[:2]
        assert (output[..., :3] == source).mean() > 0.8


@pytest.mark.parametrize(("row_count", "col_count"), [(1, 1), (2, 2), (6, 8)])
def test_unrotated_pieces_of_upside_down_image_stay_unrotated(row_count, col_count):
    image = rotate_pixels(load_resized_image(LAKE, 56 * col_count, 56 * row_count), 2)
    tiles = cut_tiles(image, 56, 56).reshape(-1, 56, 56, 3)
    assert not distjig.solve(tiles[::-1].copy()).layout.quarter_turns.any()


@pytest.mark.parametrize("quarter_turns", range(4))
def test_text_page_is_rotated_upright(engine, quarter_turns):
    page = Image.new("RGB", (560, 756), "white")
    text = "It was the best of times, it was the worst of times, it was the age of wisdom. " * 22
    ImageDraw.Draw(page).text(
        (24, 24), textwrap.fill(text, 58), "black", ImageFont.load_default(19), spacing=6
    )
    pieces, truth = shuffle_images([np.asarray(page)])
    rotated = truth.rotate_puzzles(np.array([quarter_turns]))
    assert_layouts_equal(orient_layout(engine, pieces, rotated), truth)


def test_non_square_pieces_are_rotated_by_half_turns(engine):
    image = load_resized_image(LAKE, 480, 320)
    pieces, truth = shuffle_images([image], (20, 48))
    rotated = truth.rotate_puzzles(np.array([2]))
    assert_layouts_equal(orient_layout(engine, pieces, rotated, 2), truth)
    pieces, truth = shuffle_images([rotate_pixels(image, 1)], (48, 20))
    assert not (orient_layout(engine, pieces, truth, 2).quarter_turns % 2).any()


@pytest.mark.parametrize("shape", [(8, 12), (12, 8)])
@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_shape_hint_is_rows_by_columns(engine, shape, quarter_turns):
    pieces, truth = shuffle_images([load_resized_image(LAKE, 336, 224)])
    rotated = truth.rotate_puzzles(np.array([quarter_turns]))
    assert tuple(orient_layout(engine, pieces, rotated, shape=shape).compute_shapes()[0]) == shape


def test_textureless_pieces_do_not_vote(engine):
    image = load_resized_image(LAKE, 336, 224)
    pieces, truth = shuffle_images([image], rotate=False)
    is_voter = truth.row >= 5
    expected = replace(truth, quarter_turns=np.where(is_voter, 0, 1))
    result = orient_layout(engine, pieces, expected.to_canonical(), is_voter=is_voter)
    assert_layouts_equal(result, expected)

    pieces, truth = shuffle_images([image])
    layout = replace(truth, quarter_turns=np.where(is_voter, truth.quarter_turns, 2))
    result = orient_layout(engine, pieces, layout.to_canonical(), is_voter=is_voter)
    assert np.array_equal(result.row, truth.row)


def test_bag_level_prior_decides_for_small_puzzles():
    unanimous = [4, 0, 0, 0]
    split = [2, 1, 1, 0]
    assert detect_upright_input(np.array([unanimous])).all()
    assert not detect_upright_input(np.array([split])).any()
    assert detect_upright_input(np.array([split] + [unanimous] * 20)).all()
    assert not detect_upright_input(np.array([unanimous] + [split] * 20)).any()
    large_puzzles = np.array([[130, 140, 135, 135], [40, 420, 40, 40]])
    assert detect_upright_input(large_puzzles).tolist() == [False, True]


@pytest.mark.parametrize(
    ("row_count", "col_count", "max_mosaic_pieces"),
    [(2, 2, 999), (1, 9, 999), (18, 23, 999), (19, 24, 99)],
)
def test_logits_are_rotation_equivariant(monkeypatch, row_count, col_count, max_mosaic_pieces):
    monkeypatch.setattr(orientation_views, "MAX_MOSAIC_PIECES", max_mosaic_pieces)
    pieces, layout = shuffle_images([load_resized_image(OTTERS, 28 * col_count, 28 * row_count)])
    kept = np.flatnonzero((layout.col % 4 != 2) | (layout.row % 3 != 1))
    expected = predict_logits(pieces, layout, kept)
    assert np.ptp(expected) > 0.1
    for quarter_turns in (1, 2, 3):
        logits = predict_logits(pieces, layout.rotate_puzzles(np.array([quarter_turns])), kept)
        np.testing.assert_allclose(np.roll(logits, quarter_turns, 1), expected, atol=1e-3)


def test_batching_does_not_change_logits():
    tiles = cut_tiles(crop_photo(OTTERS, 10, 14), 56, 56).reshape(-1, 56, 56, 3)
    pieces, layout = shuffle_images(
        [*tiles, crop_photo(LAKE, 3, 5), crop_photo(CITY, 3, 5), crop_photo(CITY, 5, 3)]
    )
    expected = [predict_logits(pieces, layout, members) for members in layout.list_members()]
    np.testing.assert_allclose(predict_logits(pieces, layout), np.concatenate(expected), atol=1e-3)


def test_views_match_crops_at_their_extents():
    image = load_resized_image(CITY, 784, 560)
    pieces, layout = shuffle_images([image])
    grid, quarter_turns = np.empty((2, 1, 20, 28), np.int64)
    grid[0, layout.row, layout.col] = np.arange(560)
    quarter_turns[0, layout.row, layout.col] = layout.quarter_turns
    zooms = list(orientation_views.render_views(pieces, grid, quarter_turns))
    assert len(zooms) == len(orientation_views.ZOOMS)
    for pixels, extents in zooms:
        for view, extent in zip(pixels[0], extents, strict=True):
            box = ((extent[::-1].T + 1) / 2 * (784, 560)).clip(0, (784, 560)).ravel()
            crop = Image.fromarray(image).resize((32, 32), Image.Resampling.BILINEAR, tuple(box))
            assert np.abs(np.moveaxis(view, 0, 2) - crop).mean() < 6


def test_large_puzzle_with_holes_is_subsampled():
    pixels = cut_tiles(load_resized_image(LAKE, 8 * 300, 8 * 190), 8, 8).reshape(-1, 8, 8, 3)
    fetched = []

    def take_pixels(piece_indices):
        fetched.extend(piece_indices)
        return pixels[piece_indices]

    pieces = PieceSet(len(pixels), (8, 8), take_pixels)
    row, col = np.divmod(np.arange(len(pixels)), 300)
    layout = Layout(np.zeros_like(row), row, col, np.zeros_like(row))
    kept = np.flatnonzero(np.random.default_rng(0).random(len(pixels)) > 0.3)
    assert predict_logits(pieces, layout, kept).argmax() == 0
    assert len(fetched) < len(pixels) / 5
    assert set(fetched) <= set(kept)


def test_network_matches_naive_reference():
    weights = load_weights("orientation")
    pixels = crop_photo(OTTERS)[:32, :32].astype(np.float32)
    view = np.moveaxis(pixels, 2, 0)[None]
    values = normalize_views(view)[0]
    for layer, (kernel, stride, _) in enumerate(CONVOLUTION_LAYERS):
        starts = range(0, len(values) - kernel + 1, stride)
        windows = [[values[y : y + kernel, x : x + kernel].ravel() for x in starts] for y in starts]
        values = np.maximum(windows @ weights[f"kernel{layer}"] + weights[f"bias{layer}"], 0)
    intercept, vertical_slope = np.moveaxis(values @ weights["head"][1], 2, 0)
    expected = (intercept + (BAND_POSITIONS[:, None] - 1) * vertical_slope).mean()
    top_right = np.array([[[-1, 0], [0, 1]]], np.float32)
    logits = predict_rotation_logits(weights, view, top_right, 1, 1)
    assert logits[0, 0] == pytest.approx(expected, abs=1e-3)
