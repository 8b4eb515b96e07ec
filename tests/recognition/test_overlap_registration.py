"""Recognition and matching of tiles whose overlap varies by some pixels."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import distjig
from distjig.inputs.pieces import PieceSet
from distjig.recognition import overlap_registration
from distjig.recognition.overlap import detect_overlap
from distjig.recognition.overlap_correlation import ShiftWindow, compute_correlations

ROWS = 3
COLS = 4


def make_specimen(rng):
    texture = gaussian_filter(rng.normal(size=(480, 720)), 1.5)
    return 120 + 12 * texture / texture.std()


def capture_tiles(specimen, size, overlap, rng):
    """Return noisy, vignetted tiles in row-major order, each displaced by up to 2 px."""
    height, width = size
    squared_radius = np.linspace(-1, 1, height)[:, None] ** 2 + np.linspace(-1, 1, width) ** 2
    tiles = []
    for row, col in np.ndindex(ROWS, COLS):
        top = row * (height - overlap[1]) + rng.integers(5)
        left = col * (width - overlap[0]) + rng.integers(5)
        tile = specimen[top : top + height, left : left + width] * (1 - 0.15 * squared_radius)
        tiles.append(tile + rng.normal(0, 3, size))
    return np.stack(tiles).astype(np.uint8)[..., None].repeat(3, axis=3)


def make_piece_set(pixels):
    return PieceSet(len(pixels), pixels.shape[1:3], pixels.__getitem__)


@pytest.mark.parametrize(("size", "overlap"), [((128, 128), (20, 20)), ((112, 160), (30, 14))])
def test_rotated_tiles_with_variable_overlap_are_solved(size, overlap):
    rng = np.random.default_rng(0)
    tiles = capture_tiles(make_specimen(rng), size, overlap, rng)
    order = rng.permutation(len(tiles))
    turns = rng.choice(range(0, 4, 1 if size[0] == size[1] else 2), len(tiles))
    solution = distjig.solve(np.stack(list(map(np.rot90, tiles[order], turns, strict=True))))

    assert np.abs(np.subtract(solution.run["overlap"], overlap)).max() <= 2
    layout = solution.layout
    assert (layout.puzzle == 0).all()
    assert len(np.unique((layout.quarter_turns - turns) % 4)) == 1
    actual = np.column_stack([layout.row, layout.col])
    expected = np.column_stack(np.divmod(order, COLS))
    distances = [np.square(cells - cells[:, None]).sum(2) for cells in (actual, expected)]
    assert np.array_equal(*distances)


@pytest.mark.parametrize("is_periodic", [False, True])
def test_tiles_with_gaps_are_not_taken_for_overlapping(engine, is_periodic):
    rng = np.random.default_rng(0)
    specimen = make_specimen(rng)
    if is_periodic:
        specimen = np.tile(specimen[:16, :16], (30, 45))
    pieces = make_piece_set(capture_tiles(specimen, (128, 128), (-10, -10), rng))
    assert detect_overlap(engine, pieces) is pieces


def test_abutting_tiles_are_not_registered(engine, monkeypatch):
    monkeypatch.delattr(overlap_registration, "_find_peaks")
    specimen = make_specimen(np.random.default_rng(0))[:384, :512].astype(np.uint8)
    tiles = specimen.reshape(ROWS, 128, COLS, 128).swapaxes(1, 2).reshape(-1, 128, 128, 1)
    pieces = make_piece_set(tiles.repeat(3, axis=3))
    assert detect_overlap(engine, pieces) is pieces


def test_correlation_is_standardized_and_peaks_at_the_translation():
    strips = np.random.default_rng(0).normal(size=(6, 20, 100)).astype(np.float32)
    strips[1, :12] = np.roll(strips[0, :12][::-1, ::-1], 3, axis=1)
    window = ShiftWindow(reduction=1, min_overlap=5, max_overlap=20, max_offset=6)
    maps = compute_correlations(strips[:1], strips[1:], window)[0]
    row, column = np.unravel_index(maps[0].argmax(), maps[0].shape)
    assert (window.list_overlaps()[row], window.list_offsets()[column]) == (12, 3)
    assert maps[1:].std() == pytest.approx(1, abs=0.15)
