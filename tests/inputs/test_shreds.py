"""Reading, matching and aligning shredded strips."""

import numpy as np
import pytest
from helpers import CITY, crop_photo
from PIL import Image
from scans import STRIPS_PER_PAGE, make_page_strips

import distjig
from distjig import InputError
from distjig.compatibility import shreds
from distjig.inputs.shreds import shred_reader
from distjig.outputs.strip_alignment import estimate_strip_offsets, shift_strips
from distjig.synthetic.pages import render_document
from distjig.synthetic.text import list_default_fonts


def list_strip_orders(solution, rotate):
    """Return the strip order of each puzzle, up to a half turn if `rotate`."""
    layout = solution.layout
    orders = [pieces[np.argsort(layout.col[pieces])].tolist() for pieces in layout.list_members()]
    return sorted(min(order, order[::-1]) if rotate else order for order in orders)


@pytest.mark.parametrize(("is_ragged", "rotate"), [(False, False), (True, False), (True, True)])
def test_mixed_pages_are_rebuilt(tmp_path, is_ragged, rotate):
    for index, strip in enumerate(make_page_strips(1, is_ragged) + make_page_strips(2, is_ragged)):
        rotated = np.rot90(strip, 2 * (rotate and index % 3 == 1))
        Image.fromarray(rotated).save(tmp_path / f"{index}.jpg", quality=90)
    solution = distjig.solve(tmp_path, rotate=rotate)
    assert list_strip_orders(solution, rotate) == [
        list(range(STRIPS_PER_PAGE)),
        list(range(STRIPS_PER_PAGE, 2 * STRIPS_PER_PAGE)),
    ]
    assert solution.images()[0].shape[1] == STRIPS_PER_PAGE * solution.bag.width


@pytest.mark.parametrize("is_horizontal", [False, True])
def test_strips_in_one_scan_are_detected_with_outlines(tmp_path, is_horizontal):
    strips = [
        np.pad(strip, [(90, 3600 - len(strip)), (10, 10), (0, 0)])
        for strip in make_page_strips(1, True)
    ]
    scan = np.pad(np.hstack(strips), [(0, 0), (60, 60), (0, 0)])
    Image.fromarray(np.rot90(scan, is_horizontal)).save(tmp_path / "scan.jpg", quality=90)
    bag = distjig.load(tmp_path)
    assert (len(bag), bag.profile.kind, bag.profile.are_shreds) == (STRIPS_PER_PAGE, "shreds", True)
    assert np.median(bag.pixels[:, :, [0, -1]]) > 200
    for _, outline in bag.profile.origins:
        midpoints = (outline + np.roll(outline[::-1], 2, 0)) / 2  # of points on opposite edges
        x, y = midpoints[2 : len(outline) // 2].astype(int).T
        assert np.median(np.rot90(scan, is_horizontal)[y, x]) > 200


def test_image_without_a_strip_is_reported_and_unplaced(tmp_path, monkeypatch):
    for index, strip in enumerate([*make_page_strips(1, True), np.zeros((3500, 120, 3), np.uint8)]):
        Image.fromarray(strip).save(tmp_path / f"{index}.jpg")
    solution = distjig.solve(tmp_path, rotate=False)
    assert solution.leftovers.tolist() == [STRIPS_PER_PAGE]
    assert f"Nothing was found in {STRIPS_PER_PAGE}.jpg" in solution.run["remarks"][0]
    monkeypatch.setattr(shred_reader, "MAX_SHREDS", 3)
    with pytest.raises(InputError, match="the limit is 3"):
        distjig.load(tmp_path)


def test_strips_of_a_dark_photograph_are_plain_tiles(tmp_path):
    image = np.tile(crop_photo(CITY, 12, 10), (2, 1, 1)) // 2
    for index, strip in enumerate(np.split(image, 10, axis=1)):
        Image.fromarray(strip).save(tmp_path / f"{index}.png")
    assert np.array_equal(np.hstack(distjig.load(tmp_path).pixels), image)


def test_best_offset_score_matches_exhaustive_search(monkeypatch):
    monkeypatch.setattr(shreds, "SECTION_COUNT", 2)
    monkeypatch.setattr(shreds, "MAX_OFFSET", 3)
    rng = np.random.default_rng(0)
    rights = rng.normal(size=(3, 10, 4))
    lefts = rng.normal(size=(5, 16, 4))

    def score_path(right, left, offsets):
        total = sum(
            max(
                np.vdot(right[5 * part :][:5], left[5 * part + offset + 3 :][:5]),
                shreds.MIN_SECTION_SCORE,
            )
            for part, offset in enumerate(offsets[1:])
        )
        drift = np.abs(np.diff(offsets)).sum()
        return total - shreds.OFFSET_COST * offsets[0] ** 2 - shreds.DRIFT_COST * drift

    paths = [np.array(path) - 3 for path in np.ndindex(7, 7, 7) if np.abs(np.diff(path)).max() <= 1]
    expected = [
        [max(score_path(right, left, path) for path in paths) for left in lefts] for right in rights
    ]
    assert np.allclose(shreds.score_best_offsets(rights, lefts), expected, atol=1e-4)


def test_strip_offsets_align_the_text_lines():
    gray_page = render_document((340, 3000), list_default_fonts(), [], np.random.default_rng(1))
    text_page = gray_page[..., None].repeat(3, 2)
    text_page[:60] = 255
    text_page[-60:] = 255
    shifts = [0, 17, -9, 0]
    strips = [
        np.roll(strip, shift, 0)
        for strip, shift in zip(np.split(text_page, 4, 1), shifts, strict=True)
    ]
    offsets = estimate_strip_offsets(strips)
    assert np.abs(offsets + shifts).max() <= 1
    assert np.array_equal(shift_strips(np.hstack(strips), -np.array(shifts))[17:-9], text_page)


def draw_strip(length, width=50):
    """Return plain paper with a red mark near each end."""
    strip = np.full((length, width, 3), 240, np.uint8)
    strip[4:12, 15:-15] = (255, 0, 0)
    strip[-12:-4, 15:-15] = (255, 0, 0)
    return strip


def count_marks(strip):
    is_marked = (strip[..., 1] < 150).any(1)
    return np.count_nonzero(np.diff(is_marked.astype(int), prepend=0) == 1)


def save_scan(path, extra_strips, is_horizontal=False):
    """Save five separate strips, and each (top, left, length) of `extra_strips`."""
    scan = np.zeros((1400, 800, 3), np.uint8)
    for top, left, length in [*((100, 60 + 80 * i, 1200) for i in range(5)), *extra_strips]:
        scan[top : top + length, left : left + 50] = draw_strip(length)
    Image.fromarray(np.rot90(scan, is_horizontal)).save(path)


@pytest.mark.parametrize("margin", [0, 20])
@pytest.mark.parametrize(("length", "is_usable"), [(1380, True), (1700, True), (2400, False)])
def test_long_strip_keeps_both_ends(tmp_path, margin, length, is_usable):
    for index in range(9):  # file 1 is not in the sample
        strip = draw_strip(length if index == 1 else 1200)
        padded = np.pad(strip, [(margin, margin), (margin, margin), (0, 0)])
        Image.fromarray(padded).save(tmp_path / f"{index}.png")
    bag = distjig.load(tmp_path)
    assert [count_marks(strip) for strip in bag.own_pixels] == [2] * 9
    assert bag.profile.unusable_pieces == (() if is_usable else (1,))
    assert np.ptp(bag.profile.origins[1].outline[:, 1]) == pytest.approx(length, abs=2)


@pytest.mark.parametrize("strip_count", [2, 3])
def test_touching_strips_are_split(tmp_path, strip_count):
    touching = [(60 + 40 * index, 500 + 50 * index, 1200) for index in range(strip_count)]
    save_scan(tmp_path / "scan.png", touching)
    bag = distjig.load(tmp_path)
    assert [count_marks(strip) for strip in bag.own_pixels] == [2] * (5 + strip_count)
    assert not bag.profile.unusable_pieces
    for origin, (top, left, _) in zip(bag.profile.origins[5:], touching, strict=True):
        assert np.allclose(origin.outline[0], (left, top), atol=3)


@pytest.mark.parametrize("is_horizontal", [False, True])
def test_torn_and_overlapping_strips_are_unplaced_and_have_outlines(tmp_path, is_horizontal):
    overlapping = [(100, 480, 1200), (100, 513, 1200)]
    halves = [(120, 620, 590), (750, 630, 590)]
    save_scan(tmp_path / "scan.png", overlapping + halves, is_horizontal)
    solution = distjig.solve(tmp_path)
    names = [f"scan.png:leftover{index}" for index in range(3)]
    assert solution.placements["name"].to_pylist()[5:] == names
    assert {5, 6, 7} <= set(solution.leftovers)
    assert ", ".join(names) in solution.run["remarks"][0]
    rows = solution.tables["outlines"].to_pylist()[5:]
    lengths = [np.ptp(row["x" if is_horizontal else "y"]) for row in rows]
    assert np.allclose(lengths, [1200, 590, 590], atol=2)


def test_fragment_beside_a_single_strip_is_a_separate_piece(tmp_path):
    for index in range(4):
        scan = np.zeros((1240, 200, 3), np.uint8)
        scan[20:1220, 20:70] = draw_strip(1200)
        if index == 2:
            scan[20:420, 120:170] = draw_strip(400)
        Image.fromarray(scan).save(tmp_path / f"{index}.png")
    bag = distjig.load(tmp_path)
    assert bag.names.to_pylist() == ["0.png", "1.png", "2.png", "2.png:leftover0", "3.png"]
    assert np.array_equal(bag.own_pixels[2], bag.own_pixels[0])
