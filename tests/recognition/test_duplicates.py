"""Surplus copies are left over, and repeats that a source image needs are placed."""

import io

import numpy as np
import pytest
from helpers import CITY, LAKE, OTTERS, crop_photo, cut_photo_tiles, make_grid_layout
from PIL import Image

import distjig
from distjig.inputs.pieces import PieceSet
from distjig.pipeline import passes
from distjig.recognition.identical_pieces import find_identical_pieces
from distjig.recognition.surplus_copies import find_needed_repeats
from distjig.search.store import BestMatches

ORIGINALS = np.arange(3, 80, 5)


def transform_piece(piece, index):
    """Return the piece in one of its eight rotations and mirror images."""
    return np.rot90(piece[:, ::-1] if index & 4 else piece, index & 3)


def append_copies(tiles, originals, transform_count):
    copies = [transform_piece(tiles[p], i % transform_count) for i, p in enumerate(originals)]
    return np.concatenate([tiles, copies])


def get_originals(solution):
    return solution.placements["duplicate_of"].fill_null(-1).to_numpy()


def assert_first_pieces_form_grid(solution, rows, cols):
    expected = make_grid_layout(rows, cols).compute_neighbor_sides()
    assert np.array_equal(solution.layout.compute_neighbor_sides()[: len(expected)], expected)


def encode_as_jpeg(piece):
    stream = io.BytesIO()
    Image.fromarray(piece).save(stream, "JPEG", quality=90)
    return np.asarray(Image.open(stream))


@pytest.mark.parametrize("transform_count", [1, 4, 8])
def test_surplus_copies_are_left_over_with_their_originals_source(transform_count):
    pieces = append_copies(cut_photo_tiles(crop_photo(OTTERS)), ORIGINALS, transform_count)
    solution = distjig.solve(pieces, candidates=True)
    assert get_originals(solution).tolist() == [-1] * 80 + ORIGINALS.tolist()
    assert solution.leftovers.tolist() == list(range(80, 96))
    assert solution.placements["source"].to_pylist() == [0] * 96
    assert_first_pieces_form_grid(solution, 8, 10)
    assert any("16 duplicates" in remark for remark in solution.run["remarks"])
    assert solution.tables["buddies"].num_rows == 96


def test_tables_use_input_indices_when_copies_precede_other_pieces():
    tiles = cut_photo_tiles(crop_photo(OTTERS))
    solution = distjig.solve(np.concatenate([tiles[:1], tiles]), candidates=True)
    assert get_originals(solution)[:3].tolist() == [-1, 0, -1]
    left_side_of_second_tile = 4 * 2 + 3
    assert solution.tables["buddies"]["right"][0].as_py() == left_side_of_second_tile
    candidates = solution.tables["candidates"].to_pylist()
    assert next(row for row in candidates if row["side"] == 1)["partner"] == 11
    assert solution.tables["segments"]["segment"][1].as_py() is None


def test_reencoded_copies_are_left_over():
    pieces = append_copies(cut_photo_tiles(crop_photo(OTTERS)), ORIGINALS, 4)
    solution = distjig.solve(np.stack([encode_as_jpeg(piece) for piece in pieces]))
    assert get_originals(solution).tolist() == [-1] * 80 + ORIGINALS.tolist()


def test_pinned_copy_is_placed_instead_of_the_first_one():
    pieces = append_copies(cut_photo_tiles(crop_photo(OTTERS)), ORIGINALS, 1)
    pins = [{"piece": 80, "puzzle": 0, "row": 0, "col": 3, "rotation": 0}]
    solution = distjig.solve(pieces, pins=pins)
    assert get_originals(solution)[[3, 80]].tolist() == [80, -1]
    assert (solution.layout.row[80], solution.layout.col[80]) == (0, 3)
    assert solution.layout.count_pieces().tolist() == [80]


def make_white_sky_image():
    image = crop_photo(LAKE)
    image[:56] = 255
    return image


def make_code_image():
    modules = np.random.default_rng(0).integers(2, size=(16, 20, 1), dtype=np.uint8)
    return (255 * modules).repeat(14, 0).repeat(14, 1).repeat(3, 2)


def make_periodic_texture():
    """Return 2 × 2 periods of smooth noise, which wraps around seamlessly."""
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(112), np.fft.fftfreq(112)))
    spectrum = np.fft.fft2(np.random.default_rng(0).normal(size=(3, 112, 112)))
    period = np.fft.ifft2(spectrum * np.exp(-((frequencies / 0.08) ** 2))).real.transpose(1, 2, 0)
    return np.tile((128 + 40 * period / period.std()).clip(0, 255).astype(np.uint8), (2, 2, 1))


def make_stamped_image():
    """Return a photograph with one patch blended in twice, which repeats its central tile."""
    image = crop_photo(OTTERS).astype(float)
    ramp = np.minimum(np.arange(84), np.arange(84)[::-1]).clip(max=24) / 24
    alpha = np.outer(ramp, ramp)[..., None]
    for top, left in ((28, 28), (112, 168)):
        region = image[top : top + 84, left : left + 84]
        region += alpha * (crop_photo(CITY, 3, 3) - region)
    return image.round().astype(np.uint8)


@pytest.mark.parametrize(
    "make_image", [make_white_sky_image, make_code_image, make_periodic_texture, make_stamped_image]
)
def test_repeats_within_an_image_are_solved_like_any_other_pieces(make_image, monkeypatch):
    tiles = cut_photo_tiles(make_image())
    assert len(np.unique(tiles, axis=0)) < len(tiles)
    solution = distjig.solve(tiles)
    assert (get_originals(solution) < 0).all()
    monkeypatch.setattr(passes.PassRunner, "_allows_recognition", lambda runner: False)
    assert solution.placements == distjig.solve(tiles).placements


def test_misplaced_piece_is_not_a_needed_repeat():
    layout = make_grid_layout(5, 5)
    partner = layout.compute_neighbor_sides()
    best_matches = BestMatches(partner, (partner >= 0).astype(np.float16), np.full(100, -1))
    layout.put_pieces(np.array([6, 18]), layout.take_pieces(np.array([18, 6])))
    assert not find_needed_repeats(layout, best_matches, np.arange(25) == 6).any()


def test_one_mutual_match_along_a_border_is_not_a_needed_repeat():
    layout = make_grid_layout(5, 5)
    partner = layout.compute_neighbor_sides()
    top_sides = [4 * 1, 4 * 2]
    partner[top_sides] = top_sides[::-1]
    best_matches = BestMatches(partner, (partner >= 0).astype(np.float16), np.full(100, -1))
    has_copies = np.isin(np.arange(25), [1, 2])
    assert not find_needed_repeats(layout, best_matches, has_copies).any()


def test_pieces_that_differ_below_eight_bits_are_not_identical(engine):
    piece = cut_photo_tiles(crop_photo(OTTERS))[40].astype(np.uint16) * 256
    pixels = np.stack([piece, np.rot90(piece), piece, piece[::-1]])
    pixels[2, 9, 9] += 1
    pieces = PieceSet(4, (28, 28), pixels.__getitem__)
    groups = find_identical_pieces(engine, pieces, piece.nbytes, rotation_step=1)
    assert groups.first_copy.tolist() == [0, 0, 2, 0]
    assert groups.has_mirrored_copies


def test_published_method_keeps_copies_in_the_bag():
    pieces = append_copies(cut_photo_tiles(crop_photo(OTTERS, 4, 5)), [7, 12], 1)
    solution = distjig.solve(pieces, method="paikin-tal", puzzles=1)
    assert solution.layout.count_pieces().tolist() == [22]
