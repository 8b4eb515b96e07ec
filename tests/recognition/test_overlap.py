"""Recognition of patches that were cut at a constant stride."""

import io

import numpy as np
import pytest
from helpers import crop_photo
from PIL import Image, ImageDraw

import distjig
from distjig.core.geometry import cut_tiles, get_rotation_step, paste_tiles
from distjig.inputs.pieces import PieceSet
from distjig.recognition.overlap import detect_overlap
from distjig.recognition.overlap_cropping import crop_to_strides


def cut_patches(image, size, strides):
    """Return patches of `size` at `strides`, with shape (rows, cols, height, width, 3)."""
    windows = np.lib.stride_tricks.sliding_window_view(image, (*size, 3))
    return windows[:: strides[0], :: strides[1], 0].copy()


def make_piece_set(patches):
    pixels = patches.reshape(-1, *patches.shape[-3:])
    return PieceSet(len(pixels), pixels.shape[1:3], pixels.__getitem__)


def make_photo_patches(size, strides):
    grids = [cut_patches(crop_photo(index, 12, 14), size, strides) for index in range(2)]
    return np.concatenate([grid.reshape(-1, *size, 3) for grid in grids])


def rotate_and_mirror(pixels, rng):
    rotated = [np.rot90(piece, rng.integers(4)) for piece in pixels]
    return np.stack([piece[:, :: rng.choice([-1, 1])] for piece in rotated])


def add_copies(pixels, rng):
    return np.concatenate([pixels, rotate_and_mirror(pixels[::2], rng)])


def drop_most(pixels, rng):
    return pixels[rng.random(len(pixels)) < 0.3]


def normalize_each(pixels, rng):
    shifted = pixels - pixels.min((1, 2, 3), keepdims=True)
    return (shifted * (255 / shifted.max((1, 2, 3), keepdims=True).clip(1))).astype(np.uint8)


def compress_each(pixels, rng):
    def compress_piece(piece):
        file = io.BytesIO()
        Image.fromarray(piece).save(file, "JPEG", quality=80)
        return np.asarray(Image.open(file))

    return np.stack([compress_piece(piece) for piece in pixels])


DEGRADATIONS = [rotate_and_mirror, add_copies, drop_most, normalize_each, compress_each]


@pytest.mark.parametrize(
    ("size", "overlap"),
    [((40, 40), (overlap, overlap)) for overlap in (1, 2, 9, 20, 30)]
    + [((40, 40), (12, 5)), ((40, 40), (10, 0)), ((32, 48), (16, 6))],
)
def test_overlap_is_found_on_each_axis(engine, size, overlap):
    strides = (size[0] - overlap[1], size[1] - overlap[0])
    pieces = detect_overlap(engine, make_piece_set(make_photo_patches(size, strides)))
    assert pieces.overlap == overlap
    assert pieces.size == strides


@pytest.mark.parametrize("degrade", DEGRADATIONS)
@pytest.mark.parametrize("overlap", [0, 11, 20])
def test_overlap_is_found_in_degraded_bags(engine, degrade, overlap):
    pixels = make_photo_patches((40, 40), (40 - overlap,) * 2)
    pieces = make_piece_set(degrade(pixels, np.random.default_rng(0)))
    assert detect_overlap(engine, pieces).overlap == (overlap, overlap)


def draw_text(rng):
    page = Image.new("RGB", (448, 448), "white")
    for y in range(0, 448, 12):
        line = "".join(rng.choice(list("abcdef0123 "), 90))
        ImageDraw.Draw(page).text((3, y), line, fill="black")
    return np.asarray(page)


def draw_tile_map(rng):
    sprites = rng.integers(256, size=(12, 16, 16, 3), dtype=np.uint8)
    return paste_tiles(sprites[rng.integers(12, size=(28, 28))])


def draw_enlarged_pixels(rng):
    return crop_photo(0).repeat(2, 0).repeat(2, 1)[1:, 1:]


def draw_gradient(rng):
    levels = np.add.outer(0.2 * np.arange(448), 0.13 * np.arange(448))
    return np.dstack([levels.astype(np.uint8)] * 3)


@pytest.mark.parametrize("draw", [draw_text, draw_tile_map, draw_enlarged_pixels, draw_gradient])
@pytest.mark.parametrize("size", [16, 28])
def test_repeated_content_is_not_taken_for_overlap(engine, draw, size):
    pieces = make_piece_set(cut_tiles(draw(np.random.default_rng(0)), size, size))
    assert detect_overlap(engine, pieces) is pieces


def test_even_overlap_is_cropped_exactly():
    image = crop_photo(0)
    patches = cut_patches(image, (40, 40), (30, 20))
    pieces = crop_to_strides(make_piece_set(patches), (30, 20))
    centers = pieces.take_pixels(np.arange(pieces.count))
    mosaic = paste_tiles(centers.reshape(*patches.shape[:2], 30, 20, 3))
    assert np.array_equal(mosaic, image[5:, 10:][: mosaic.shape[0], : mosaic.shape[1]])


def test_odd_overlap_is_cropped_identically_in_all_rotations():
    patch = crop_photo(0)[:40, :40]
    rotations = np.stack([np.rot90(patch, turns) for turns in range(4)])
    centers = crop_to_strides(make_piece_set(rotations), (31, 31)).take_pixels(np.arange(4))
    expected = cut_patches(patch[4:36, 4:36], (2, 2), (1, 1)).mean((2, 3))
    for turns, center in enumerate(centers):
        assert np.abs(np.rot90(center, -turns) - expected).max() <= 1


def test_cropping_keeps_pieces_oblong_and_at_the_minimum_size():
    pieces = make_piece_set(cut_patches(crop_photo(0), (16, 24), (16, 24)))
    assert get_rotation_step(*crop_to_strides(pieces, (12, 12)).size, rotate=True) == 2
    assert crop_to_strides(pieces, (4, 6)).take_pixels(np.arange(2)).shape == (2, 8, 12, 3)


@pytest.mark.parametrize("overlap", [13, 28])
def test_overlapping_patches_are_solved_in_adjacent_cells(overlap):
    patches = cut_patches(crop_photo(0), (56, 56), (56 - overlap,) * 2)
    pixels = patches.reshape(-1, 56, 56, 3)
    order = np.random.default_rng(0).permutation(len(pixels))
    solution = distjig.solve(pixels[order], rotate=False)
    assert solution.run["overlap"] == [overlap, overlap]
    assert f"overlap by {overlap} px" in " ".join(solution.run["remarks"])
    assert np.array_equal(solution.layout.row * patches.shape[1] + solution.layout.col, order)


def test_square_patches_with_two_strides_are_drawn_as_their_image():
    image = crop_photo(0)[:208, :256]
    pixels = cut_patches(image, (48, 48), (40, 26)).reshape(-1, 48, 48, 3)
    solution = distjig.solve(np.random.default_rng(0).permutation(pixels))
    assert solution.run["overlap"] == [22, 8]
    (actual,) = solution.images()
    assert any(np.array_equal(np.rot90(actual, turns)[..., :3], image) for turns in range(4))
