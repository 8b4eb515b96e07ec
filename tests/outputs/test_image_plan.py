"""Drawing mirrored and overlapping pieces, and counting duplicates."""

import numpy as np
import pytest
from helpers import make_grid_layout
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import distjig
from distjig.cli.summaries import show_solution
from distjig.core.layout import Layout
from distjig.outputs import rendering
from distjig.outputs.tables import PipelineResult, build_result_tables


def make_solution(pixels, layout, overlap=(0, 0), **result_fields):
    """Return the solution that places `pixels` by `layout`, with full confidence."""
    bag = distjig.load(pixels)
    empty = np.zeros(0, int)
    result = PipelineResult(
        layout=layout,
        source=np.maximum(layout.puzzle, 0),
        confidence=np.ones(len(bag)),
        in_main_component=layout.puzzle >= 0,
        buddies=np.full(4 * len(bag), -1),
        segments=layout,
        stitching_pieces=empty,
        overlaps=(empty,) * 4,
        clusters=np.arange(layout.puzzle.max() + 1),
        **result_fields,
    )
    tables = build_result_tables(result, bag.names)
    return distjig.Solution(bag, layout, tables, {"overlap": list(overlap), "remarks": []})


@pytest.mark.parametrize("band_pixels", [2**22, 2500, 100])
@pytest.mark.parametrize("overlap", [(0, 0), (3, 5), (6, 6), (10, 9), (4, 0)])
def test_every_covered_pixel_is_drawn_once(tmp_path, monkeypatch, overlap, band_pixels):
    monkeypatch.setattr(rendering, "PIXELS_PER_BAND", band_pixels)
    rng = np.random.default_rng(0)
    stride_x, stride_y = 12 - np.array(overlap)
    image = rng.integers(0, 256, (7 * stride_y + 12, 4 * stride_x + 12, 3), np.uint8)
    windows = sliding_window_view(image, (12, 12, 3))[::stride_y, ::stride_x, 0]
    is_kept = rng.random((8, 5)) < 0.7
    is_kept[2:4] = False
    is_kept[0, 0] = is_kept[-1, -1] = True
    row, col = rng.permutation(np.argwhere(is_kept)).T
    step = 1 if stride_x == stride_y else 2
    quarter_turns = step * rng.integers(0, 4 // step, len(row))
    is_mirrored = rng.random(len(row)) < 0.5
    pixels = np.stack(list(map(np.rot90, windows[row, col], quarter_turns, strict=True)))
    pixels[is_mirrored] = pixels[is_mirrored, :, ::-1]
    layout = Layout(np.zeros_like(row), row, col, quarter_turns)
    solution = make_solution(pixels, layout, overlap, is_mirrored=is_mirrored)
    solution.save(tmp_path)

    is_covered = np.zeros(image.shape[:2], bool)
    for top, left in zip(row * stride_y, col * stride_x, strict=True):
        is_covered[top : top + 12, left : left + 12] = True
    expected = np.dstack([image, np.full_like(image[..., 0], 255)]) * is_covered[..., None]
    np.testing.assert_array_equal(solution.images()[0], expected)
    np.testing.assert_array_equal(Image.open(tmp_path / "puzzle-000.png"), expected)


def test_seams_and_cells_lie_in_the_middle_of_the_overlaps(tmp_path):
    pixels = np.broadcast_to(np.arange(4, dtype=np.uint8)[:, None, None], (4, 12, 12))
    solution = make_solution(pixels, make_grid_layout(2, 2), (4, 6))
    expected = np.array([[0, 1], [2, 3]]).repeat(9, 0).repeat(10, 1)
    np.testing.assert_array_equal(solution.images(own=True)[0][..., 0], expected)
    solution.save(tmp_path)
    assert solution.run["cell_boxes"] == {"puzzle-000.png": [2, 3, 18, 15]}


def test_overlap_rotates_with_the_puzzle():
    layout = Layout(*np.array([(0, 0, 0, 1), (0, 1, 0, 3)]).T)
    solution = make_solution(np.zeros((2, 12, 12), np.uint8), layout, (4, 0))
    assert solution.images()[0].shape == (20, 12, 4)


def test_duplicates_are_counted_apart_from_leftovers(capsys):
    layout = Layout(*np.array([(0, 0, col, 0) for col in range(10)] + [(-1, 0, 0, 0)] * 11).T)
    duplicate_of = np.r_[np.full(11, -1), np.arange(10)]
    solution = make_solution(np.zeros((21, 12, 12), np.uint8), layout, duplicate_of=duplicate_of)
    assert not solution.doubtful
    assert solution.puzzles["fragment"].to_pylist() == [False]
    show_solution(solution, "out")
    assert "1 picture in 21 pieces; 1 left over, besides 10 duplicates." in capsys.readouterr().out


def test_summary_of_thousands_of_puzzles_is_short(capsys):
    puzzle, col = np.divmod(np.arange(6000), 2)
    layout = Layout(puzzle, 0 * col, col, 0 * col)
    show_solution(make_solution(np.zeros((6000, 12, 12), np.uint8), layout), "out")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 25
    assert "2,980 smaller ones, with 5,960 pieces in all" in lines[-2]
