"""The text-line prior on pages, and the margin prior on two-dimensional codes."""

import string

import numpy as np
import pytest
from helpers import LAKE, crop_photo
from PIL import Image, ImageDraw, ImageFont

import distjig
from distjig.compatibility.print_prior import detect_ink, find_inked_sides
from distjig.compatibility.text_lines import compute_text_line_log_odds


def render_page(pitch, font_size, width=480, height=900):
    rng = np.random.default_rng(0)
    image = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(font_size)
    for top in np.arange(10, height - font_size, pitch):
        line = ""
        while draw.textlength(line, font) < width - 24 - font_size:
            line += rng.choice(list(string.ascii_lowercase + "    "))
        draw.text((12, round(top)), line, "black", font)
    return np.asarray(image)


def solve_and_score(image, piece_size):
    bag = distjig.mix([image], piece_size=piece_size, rotate=False)
    return distjig.score(distjig.solve(bag.pixels, rotate=False), bag).summary


@pytest.mark.parametrize(("rotate", "is_vertical"), [(False, False), (False, True), (True, False)])
def test_line_phase_separates_true_from_false_seams(rotate, is_vertical):
    image = np.rot90(render_page(43.6, 22), int(is_vertical))
    piece_size = (100, 60) if is_vertical else (60, 100)
    bag = distjig.mix([image], piece_size=piece_size, rotate=rotate)
    log_odds = compute_text_line_log_odds(detect_ink(bag.pixels), 2 if rotate else 4)
    true_partner = bag.truth.compute_neighbor_sides()
    sides = np.flatnonzero(true_partner >= 0)
    assert np.array_equal(log_odds, log_odds.T)
    assert np.quantile(log_odds[sides, true_partner[sides]], 0.1) > 1
    assert np.median(log_odds[sides, np.roll(true_partner[sides], 1)]) < -3


def test_photograph_and_blank_paper_have_no_text_lines():
    photo_pixels = distjig.mix([crop_photo(LAKE)], piece_size=56).pixels
    assert compute_text_line_log_odds(detect_ink(photo_pixels), 1) is None
    assert compute_text_line_log_odds(np.zeros((16, 40, 40), bool), 1) is None


@pytest.mark.slow
def test_pages_are_assembled_across_blank_seams():
    summaries = [
        solve_and_score(render_page(pitch, 24, height=960), (60, 160))
        for pitch in (44, 47, 52, 57, 61)
    ]
    assert [summary["puzzles"] for summary in summaries] == [1] * 5
    # Measured ENAS: 1.0 at pitches 47, 57 and 61. At 44 and 52 it is 0.849, because two runs of
    # pieces are exchanged within one row; every piece is still in its true row.
    enas = [summary["enas"] for summary in summaries]
    assert np.median(enas) > 0.95
    assert min(enas) > 0.84


def test_codes_are_rarely_joined_across_their_margins():
    enas = []
    for modules in np.random.default_rng(0).random((6, 26, 26)) < 0.5:
        # The middle cut of each axis lies between two modules, so its seams are uninformative.
        code = np.kron(255 * np.pad(modules, 3, constant_values=True), np.ones((12, 12)))
        enas.append(solve_and_score(code.astype(np.uint8), 64)["enas"])
    assert np.mean(enas) > 0.9


def test_side_is_inked_only_by_ink_near_its_edge():
    is_ink = np.zeros((2, 20, 20), bool)
    is_ink[0, 10, -1] = True
    is_ink[1, 10, 10] = True
    is_ink[1, -1, 0] = True
    assert np.flatnonzero(find_inked_sides(is_ink)).tolist() == [1, 6, 7]
