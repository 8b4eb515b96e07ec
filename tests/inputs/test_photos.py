"""Reading tiles that were photographed on a plain background."""

import threading

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CITY, OTTERS, crop_photo
from PIL import Image

import distjig
from distjig.core.geometry import cut_tiles
from distjig.execution.limits import limit_cores
from distjig.inputs.photos import photo_reader
from distjig.inputs.photos.rectification import inpaint_chips
from distjig.synthetic.table_photos import CaptureParameters, photograph_tiles

TILES = cut_tiles(crop_photo(OTTERS, 5, 6, 64), 64, 64).reshape(-1, 64, 64, 3)
CAPTURE = CaptureParameters(table_color=(200, 90, 170), max_chip_count=0)


def write_photographs(directory, tiles, capture):
    """Write photographs of `tiles`, and return each tile's true outline, shape (count, 4, 2)."""
    rng = np.random.default_rng(0)
    tiles_per_photo = capture.tiles_per_row**2
    corners = []
    for start in range(0, len(tiles), tiles_per_photo):
        content, photo_corners = photograph_tiles(
            tiles[start : start + tiles_per_photo], capture, rng
        )
        (directory / f"{start}.jpg").write_bytes(content)
        corners += list(photo_corners + 0.5)
    return np.array(corners)


@pytest.mark.parametrize(
    "capture",
    [
        CAPTURE,
        CAPTURE._replace(
            max_angle=30,
            cell_size=2,
            max_scale_error=0.08,
            light_falloff=0.15,
            max_exposure_error=0.15,
        ),
        CAPTURE._replace(shadow_width=0.04, max_corner_shift=0.015, table_texture=3, cell_size=1.6),
        CAPTURE._replace(tiles_per_row=3, cell_size=1.5),
        CAPTURE._replace(tiles_per_row=6, cell_size=1.5),  # all in one photograph
        CAPTURE._replace(max_angle=0),
    ],
)
def test_tiles_are_detected_rectified_and_corrected_for_illumination(tmp_path, capture):
    corners = write_photographs(tmp_path, TILES, capture)
    bag = distjig.load(tmp_path)
    assert (len(bag), bag.profile.kind) == (len(TILES), "photographs")
    outlines = np.array([origin.outline for origin in bag.profile.origins])
    assert np.median(np.abs(outlines - corners)) < 0.2
    assert np.abs(outlines - corners).mean((1, 2)).max() < 1
    gains = bag.pixels[:, 2:-2, 2:-2].mean((1, 2, 3)) / TILES[:, 2:-2, 2:-2].mean((1, 2, 3))
    assert gains.std() < 0.012


def test_non_square_tiles_may_be_rotated(tmp_path):
    tiles = cut_tiles(crop_photo(OTTERS, 4, 6, 60), 60, 90).reshape(-1, 60, 90, 3)
    write_photographs(tmp_path, tiles, CAPTURE)
    Image.open(tmp_path / "3.jpg").rotate(90).save(tmp_path / "3.jpg", quality=95)
    bag = distjig.load(tmp_path)
    assert np.allclose((bag.height, bag.width), (60, 90), atol=1)
    tile = np.asarray(Image.fromarray(bag.pixels[3]).resize((90, 60)), float)
    assert (
        min(np.abs(np.rot90(tile, quarter_turns) - tiles[3]).mean() for quarter_turns in (0, 2))
        < 10
    )


def test_large_photographs_are_downscaled(tmp_path):
    corners = write_photographs(tmp_path, TILES[:4], CAPTURE)
    for path in tmp_path.iterdir():
        Image.open(path).resize((86 * 16,) * 2, Image.Resampling.BICUBIC).save(path)
    bag = distjig.load(tmp_path)
    assert 200 < bag.height == bag.width <= 256
    assert np.abs([origin.outline for origin in bag.profile.origins] - 16 * corners).max() < 16


def test_photograph_without_a_tile_is_reported_and_unplaced(tmp_path):
    corners = write_photographs(tmp_path, TILES, CAPTURE)
    (tmp_path / "7.jpg").write_bytes(
        photograph_tiles(TILES[:0], CAPTURE, np.random.default_rng(0))[0]
    )
    solution = distjig.solve(tmp_path, tmp_path / "out")
    assert 7 in solution.leftovers
    assert "Nothing was found in 7.jpg" in solution.run["remarks"][0]
    rows = pq.read_table(tmp_path / "out" / "outlines.parquet").to_pylist()
    assert (rows[7]["x"], rows[8]["file"]) == (None, "8.jpg")
    assert np.allclose(rows[8]["y"], corners[8, :, 1], atol=1)


def test_chips_are_inpainted():
    chipped = TILES.copy()
    chipped[::2, :3, 20:28] = chipped[::3, 30:36, -3:] = (250, 200, 240)
    error = np.abs(inpaint_chips(chipped).astype(int) - TILES)
    assert error.sum() < 0.4 * np.abs(chipped.astype(int) - TILES).sum()
    assert (inpaint_chips(TILES) == TILES).all()


def test_tiles_with_a_wide_margin_keep_their_pixels(tmp_path):
    padded = np.pad(TILES, [(0, 0), (12, 12), (12, 12), (0, 0)], constant_values=255)
    for index, tile in enumerate(padded):
        Image.fromarray(tile).save(tmp_path / f"{index}.png")
    solution = distjig.solve(tmp_path)
    assert (solution.bag.pixels == padded).all()
    assert (solution.run["margin"], solution.puzzles["pieces"].to_pylist()) == (12, [30])


def test_image_with_a_margin_is_not_classified_as_a_photograph(tmp_path):
    Image.fromarray(np.pad(crop_photo(CITY), [(20, 20), (20, 20), (0, 0)])).save(tmp_path / "a.png")
    assert distjig.load(tmp_path).profile.origins is None


def draw_tiles(corners, level=0):
    """Return an image with one of `TILES` at each (top, left) of `corners`."""
    image = np.full((420, 520, 3), level, np.uint8)
    for tile, (top, left) in zip(TILES, corners, strict=False):
        image[top : top + 64, left : left + 64] = tile
    return image


SEPARATE_CORNERS = [(20 + 100 * (i // 5) + 7 * (i % 3), 20 + 100 * (i % 5)) for i in range(10)]


def save_skewed_photo(directory, image):
    Image.fromarray(image).rotate(2, Image.Resampling.BICUBIC).save(directory / "table.png")


@pytest.mark.parametrize("levels", [(0, 0), (0, 3), (1, 5)])
def test_black_background_does_not_change_the_brightness(tmp_path, levels):
    for index, level in enumerate(levels):
        image = draw_tiles(SEPARATE_CORNERS)
        rotated = np.asarray(Image.fromarray(image).rotate(2, Image.Resampling.BICUBIC))
        Image.fromarray(np.maximum(rotated, level)).save(tmp_path / f"{index}.png")
    bag = distjig.load(tmp_path)
    brightness = bag.own_pixels.reshape(2, -1).mean(1)
    assert brightness == pytest.approx([TILES[:10].mean()] * 2, rel=0.02)


@pytest.mark.parametrize(
    "touching", [[(260, 60), (260, 124), (260, 188)], [(240, 60), (304, 60)]], ids=["row", "column"]
)
def test_aligned_touching_tiles_are_split(tmp_path, touching):
    save_skewed_photo(tmp_path, draw_tiles(SEPARATE_CORNERS + touching))
    bag = distjig.load(tmp_path)
    assert (len(bag), bag.profile.unusable_pieces) == (10 + len(touching), ())
    for tile in TILES[10 : len(bag)]:
        assert np.abs(bag.own_pixels - tile.astype(int)).mean((1, 2, 3)).min() < 8


def test_unusable_foreground_is_unplaced_and_has_outlines(tmp_path):
    image = draw_tiles([*SEPARATE_CORNERS, (240, 60), (270, 124)])
    image[340:358, 400:418] = 220  # a fragment
    image[380:384, 300:304] = 220  # dust
    save_skewed_photo(tmp_path, image)
    solution = distjig.solve(tmp_path)
    assert solution.placements["name"].to_pylist()[9:] == [
        "table.png:t9",
        "table.png:leftover0",
        "table.png:leftover1",
    ]
    assert {10, 11} <= set(solution.leftovers)
    assert "table.png:leftover0, table.png:leftover1" in solution.run["remarks"][0]
    cluster, fragment = solution.tables["outlines"].to_pylist()[10:]
    assert np.allclose([np.ptp(cluster["x"]), np.ptp(cluster["y"])], (128, 94), atol=8)
    assert np.allclose([np.mean(fragment["x"]), np.mean(fragment["y"])], (414, 344), atol=5)


def test_reading_respects_the_core_limit_and_restores_opencv(tmp_path, monkeypatch):
    write_photographs(tmp_path, TILES[:8], CAPTURE)
    segment_photo = photo_reader.segment_photo
    thread_counts = set()
    reader_threads = set()

    def record_threads(image):
        thread_counts.add(cv2.getNumThreads())
        reader_threads.add(threading.current_thread())
        return segment_photo(image)

    monkeypatch.setattr(photo_reader, "segment_photo", record_threads)
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    try:
        with limit_cores(1):
            distjig.load(tmp_path)
        assert cv2.getNumThreads() == 3
    finally:
        cv2.setNumThreads(original_count)
    assert thread_counts == {1}
    assert len(reader_threads - {threading.current_thread()}) == 1
