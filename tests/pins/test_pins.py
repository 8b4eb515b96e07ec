"""Results satisfy their pins, and unsatisfiable pins are rejected."""

import csv
import json
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    CITY,
    LAKE,
    OTTERS,
    crop_photo,
    make_grid_layout,
    make_shuffled_sheet,
    quick_settings,
    run_cli,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import distjig
from distjig import solver
from distjig.core.geometry import cut_tiles
from distjig.core.layout import Layout
from distjig.pins.alignment import align_to_pins
from distjig.pins.constraints import Pins
from distjig.schemas import CELL_COLUMNS

HEADER = "piece,puzzle,row,col,rotation\n"


def get_cells(placements, key_column="piece"):
    """Return a dictionary from each row's key to its (puzzle, row, col, rotation)."""
    return {
        row[key_column]: tuple(row[column] for column in CELL_COLUMNS)
        for row in placements.to_pylist()
    }


def make_pin_rows(cells, key_column="piece"):
    """Invert `get_cells`."""
    return [
        {key_column: key} | dict(zip(CELL_COLUMNS, cell, strict=True))
        for key, cell in cells.items()
    ]


def make_placements(layout):
    return pa.table({"piece": np.arange(len(layout))} | layout.to_columns())


def save_tiles(directory, tiles, names=None):
    directory.mkdir()
    for index, tile in enumerate(tiles.reshape(-1, 28, 28, 3)):
        Image.fromarray(tile).save(directory / (names[index] if names else f"{index}.png"))
    return directory


def test_fully_pinned_result_is_reproduced(bag, solution):
    result = distjig.solve(bag.pixels, pins=solution.placements)
    assert get_cells(result.placements) == get_cells(solution.placements)
    assert set(result.placements["confidence"].to_pylist()) == {1}


def test_rows_without_a_puzzle_pin_nothing(bag, solution):
    result = distjig.solve(bag.pixels, pins=make_pin_rows({0: (None,) * 4, 1: (-1, 0, 0, 0)}))
    assert result.placements == solution.placements


@pytest.mark.parametrize("other_piece", [5, 17, 60, 101])
def test_two_swapped_pins_change_no_other_piece(bag, solution, other_piece):
    original = get_cells(solution.placements)
    swapped = {0: original[other_piece], other_piece: original[0]}
    result = distjig.solve(bag.pixels, pins=make_pin_rows(swapped))
    assert get_cells(result.placements) == original | swapped


def test_shifted_minor_component_does_not_move_its_puzzle():
    solved = make_grid_layout(6, 6)
    is_pinned = (solved.row == 0) & (solved.col < 5)
    pinned_puzzle = np.where(is_pinned, 0, -1)
    pinned_layout = Layout(pinned_puzzle, solved.row, solved.col + 1, solved.quarter_turns)
    pins = Pins(pinned_layout, np.array([0]))
    layout = align_to_pins(solved, is_pinned.astype(int), pins, []).layout
    assert (layout.col[is_pinned] == solved.col[is_pinned] + 1).all()
    assert (layout.col[6:] == solved.col[6:]).all()
    assert np.flatnonzero(layout.puzzle).tolist() == [5]


def test_one_pin_per_puzzle_sets_its_number_and_rotation(bag):
    rotated = bag.truth.rotate_puzzles(np.array([1, 2]))
    renumbered = Layout(1 - rotated.puzzle, rotated.row, rotated.col, rotated.quarter_turns)
    expected = get_cells(make_placements(renumbered))
    pins = {int(members[0]): expected[members[0]] for members in renumbered.list_members()}
    assert get_cells(distjig.solve(bag.pixels, pins=make_pin_rows(pins)).placements) == expected


def generate_pins(bag, seed, max_pin_count, rotate):
    """Return a mix of true and random cells, within three puzzles of 6 × 6 cells."""
    rng = np.random.default_rng(seed)
    true_fraction = seed % 3 / 2
    positions = np.column_stack(np.unravel_index(rng.permutation(108)[:max_pin_count], (3, 6, 6)))
    pieces = rng.permutation(len(bag)).tolist()
    pins = {}
    for piece, random_position in zip(pieces, positions.tolist(), strict=False):
        if rng.random() < true_fraction:
            truth = bag.truth
            position = [int(column[piece]) for column in (truth.puzzle, truth.row, truth.col)]
            quarter_turns = int(truth.quarter_turns[piece])
        else:
            position = random_position
            quarter_turns = int(rng.integers(4)) * rotate
        if tuple(position) not in {cell[:3] for cell in pins.values()}:
            pins[piece] = (*position, 90 * quarter_turns)
    return pins


@settings(quick_settings, max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, 5, 20, 49]), st.booleans(), st.booleans())
def test_any_valid_pins_are_satisfied(seed, max_pin_count, rotate, has_shape):
    bag = distjig.mix([crop_photo(LAKE, 5, 5), crop_photo(OTTERS, 4, 6)], seed=seed, rotate=rotate)
    pins = generate_pins(bag, seed, max_pin_count, rotate)
    shape = "6x6" if has_shape else None
    result = distjig.solve(
        bag.pixels, pins=make_pin_rows(pins), rotate=rotate, shape=shape, workers=2
    )
    cells = get_cells(result.placements)
    assert all(cells[piece][1:] == cell[1:] for piece, cell in pins.items())
    # Puzzle numbers map one-to-one, and change only if they would leave a gap.
    number_pairs = {(cell[0], cells[piece][0]) for piece, cell in pins.items()}
    pinned_numbers, result_numbers = zip(*number_pairs, strict=True)
    assert len(number_pairs) == len(set(pinned_numbers)) == len(set(result_numbers))
    assert max(pinned_numbers) >= result.puzzles.num_rows or pinned_numbers == result_numbers
    assert Layout.from_table(result.placements, "the result").count_pieces().all()
    assert not has_shape or result.layout.compute_shapes().max() <= 6


def test_pins_improve_the_accuracy_of_free_pieces():
    bag = distjig.mix([crop_photo(CITY, 10, 12)], seed=2, erode=3, noise=8)
    is_free = np.arange(len(bag)) % 3 > 0
    true_partner = bag.truth.compute_neighbor_sides()
    is_free_seam = (true_partner >= 0) & np.repeat(is_free, 4) & is_free[true_partner // 4]

    def compute_accuracy(pins):
        neighbor_side = distjig.solve(bag.pixels, pins=pins).layout.compute_neighbor_sides()
        return (neighbor_side == true_partner)[is_free_seam].mean()

    pins = make_placements(bag.truth).filter(~is_free)
    assert compute_accuracy(pins) > compute_accuracy(None) + 0.05


def test_pins_that_override_a_solved_puzzle_receive_its_free_pieces(bag, solution):
    pieces = solution.layout.list_members()[0][::2]
    original = get_cells(solution.placements)
    shuffled = np.random.default_rng(0).permutation(pieces)
    pins = {int(piece): original[other] for piece, other in zip(pieces, shuffled, strict=True)}
    result = distjig.solve(bag.pixels, pins=make_pin_rows(pins))
    assert result.puzzles["pieces"].to_pylist() == [80, 63]


def test_added_directory_extends_the_pinned_puzzle_and_keeps_its_names(tmp_path):
    tiles = cut_tiles(crop_photo(OTTERS), 28, 28)
    original = save_tiles(tmp_path / "old", tiles[4:])
    added = save_tiles(tmp_path / "new", tiles[:4])
    first = distjig.solve(original, tmp_path / "first", rotate=False)
    second = distjig.solve([original, added], pins=tmp_path / "first/placements.csv", rotate=False)
    cells = get_cells(second.placements, "name")
    for name, (_, row, col, _) in get_cells(first.placements, "name").items():
        assert cells[name] == (0, row + 4, col, 0)
        assert cells[f"{added}/{name}"] == (0, row, col, 0)
    assert "rows increased by 4" in second.run["remarks"][0]
    third = distjig.solve([added, original], pins=second.placements, rotate=False)
    assert get_cells(third.placements, "name") == cells
    with pytest.raises(distjig.InputError, match=r"row 1: '3\.png' may be .*new/3\.png"):
        distjig.solve([original, added], pins=make_pin_rows({"3.png": (0, 0, 0, 0)}, "name"))


def test_pinned_puzzle_keeps_its_number_when_a_larger_one_is_added(bag):
    is_in_smaller = bag.truth.puzzle == bag.truth.count_pieces().argmin()
    first = distjig.solve(bag.pixels[is_in_smaller])
    all_pixels = np.concatenate([bag.pixels[is_in_smaller], bag.pixels[~is_in_smaller]])
    second = distjig.solve(all_pixels, pins=first.placements)
    assert get_cells(first.placements).items() <= get_cells(second.placements).items()
    assert second.puzzles["pieces"].to_pylist() == [63, 80]


def test_pins_of_a_sheet_remain_valid_when_a_sheet_is_added(tmp_path):
    for name, photo in (("b.png", OTTERS), ("a.png", LAKE)):
        Image.fromarray(make_shuffled_sheet(crop_photo(photo), 28, 28)).save(tmp_path / name)
    first = distjig.solve(tmp_path / "b.png").placements
    second = distjig.solve([tmp_path / "b.png", tmp_path / "a.png"], pins=first).placements
    assert get_cells(first, "name").items() <= get_cells(second, "name").items()


def test_csv_edited_in_a_spreadsheet_can_overwrite_the_result_that_contains_it(tmp_path):
    names = ["=A1.png", "'q.png", "café;1.png", "-2.png", "a,b.png", "007.png"]
    tiles = cut_tiles(crop_photo(OTTERS, 2, 3), 28, 28)
    input_directory = save_tiles(tmp_path / "in", tiles, names)
    output_directory = tmp_path / "out"
    original = get_cells(distjig.solve(input_directory, output_directory).placements, "name")
    csv_path = output_directory / "placements.csv"
    header, *rows = csv.reader(csv_path.read_text("utf-8-sig").splitlines())
    first, second = (next(row for row in rows if row[1] == f"'{name}") for name in names[:2])
    first[2:6], second[2:6] = second[2:6], first[2:6]
    # Decomposed accents, decimal commas, semicolons, another row order and blank rows.
    rows = [
        [normalize("NFD", row[1]), *(f"{cell},0" for cell in row[2:6])] for row in reversed(rows)
    ]
    with csv_path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header[1:6], [""] * 5, *rows, []])
    cp1252_content = normalize("NFC", csv_path.read_text("utf-8-sig")).encode("cp1252")
    process = run_cli(
        "solve", input_directory, "-o", output_directory, "--pins", csv_path, "--overwrite"
    )
    assert "6 of 6 pieces were pinned" in process.stdout, process.stderr
    swapped = {names[0]: original[names[1]], names[1]: original[names[0]]}
    placements = pq.read_table(output_directory / "placements.parquet")
    assert get_cells(placements, "name") == original | swapped
    csv_path.write_bytes(cp1252_content)
    with pytest.raises(distjig.InputError, match="Save it as CSV in UTF-8"):
        distjig.solve(input_directory, pins=csv_path)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HEADER + "0,0,1,1,0\n\n1,0,1,1,0", {}, "line 4: this cell is taken by line 2"),
        (HEADER + "0,0,1,1,0\n0,0,1,2,0", {}, "line 3: this piece is pinned on line 2"),
        (HEADER + "143,0,0,0,0", {}, "line 2: there is no such piece"),
        (HEADER + ",0,0,0,0", {}, "line 2: a pin needs a name"),
        (HEADER + "1,0,,0,0", {}, "line 2: a pin needs a row"),
        (HEADER + "1,0,0,0,45", {}, "line 2: a pin needs a rotation"),
        (HEADER + "1,0,0,0,", {}, "line 2: a pin needs a rotation"),
        (HEADER + "1,0,1,1,0\n2,0,2800,280,0", {}, "line 3: .* not pixels"),
        (HEADER + "1,0,0,0,90", {"rotate": False}, r"line 2: `rotate=False` \(--no-rotate\)"),
        (HEADER + "1,2,0,0,0", {"puzzles": 2}, r"line 2: with `puzzles` \(--puzzles\) set to 2"),
        (HEADER + "1,0,9,0,0\n2,0,0,9,0", {"shape": "8x10"}, r"line 2: .* outside `shape` \(--sh"),
        (HEADER, {"method": "paper"}, "does not support `pins`"),
        ("name,puzzle,row,col,rotation\nx.png,0,0,0,0", {}, "line 2: no piece is named 'x.png'"),
        ("name,puzzle,row,col,rotation\nbag.npy,0,0,0,0", {}, "line 2: several pieces"),
        ("puzzle,row,col,rotation\n0,0,0,0", {}, "columns name or piece"),
    ],
)
def test_invalid_pins_are_rejected(tmp_path, npy, text, options, message):
    (tmp_path / "pins.csv").write_text(text)
    with pytest.raises(distjig.InputError, match=message):
        distjig.solve(npy, tmp_path / "out", pins=tmp_path / "pins.csv", **options)
    assert not (tmp_path / "out").exists()


def test_pins_that_conflict_with_the_input_or_mode_are_rejected(tmp_path, bag, npy, solution):
    with pytest.raises(distjig.InputError, match="row 1: oblong pieces"):
        distjig.solve(bag.pixels[:, :14], pins=make_pin_rows({0: (0, 0, 0, 270)}))
    with pytest.raises(distjig.InputError, match="--each"):
        distjig.solve_each(npy, tmp_path / "out", pins=solution.placements)
    with pytest.raises(distjig.InputError, match="leave 2 puzzles, not 3"):
        distjig.solve(bag.pixels, pins=solution.placements, puzzles=3)


def test_checkpoints_are_reused_only_with_the_same_pins(tmp_path, bag, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def list_resumed_stages(output_directory, second_col):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(solver, "build_result_tables", raise_interrupt)
            distjig.solve(bag.pixels, output_directory, pins=make_pin_rows({0: (0, 0, 0, 0)}))
        distjig.solve(bag.pixels, output_directory, pins=make_pin_rows({0: (0, 0, second_col, 0)}))
        return json.loads((output_directory / "run.json").read_text())["resumed"]

    assert "assembly" in list_resumed_stages(tmp_path / "same", 0)
    assert not list_resumed_stages(tmp_path / "other", 1)
