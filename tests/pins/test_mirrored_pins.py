"""The optional column `mirrored` of pins."""

import numpy as np
import pytest

import distjig
from distjig.config.options import parse_options
from distjig.core.errors import InputError
from distjig.pins.pin_rows import read_pins
from distjig.pins.validation import validate_pins


def validate_source(source, **options):
    bag = distjig.load(np.zeros((12, 8, 8, 3), np.uint8))
    return validate_pins(read_pins(source), bag, parse_options(**options))


def make_rows(values):
    """Return pins of the pieces 11, 10 and so on, with `values` in the column `mirrored`."""
    return [
        {"piece": 11 - col, "puzzle": 0, "row": 0, "col": col, "rotation": 0, "mirrored": value}
        for col, value in enumerate(values)
    ]


def write_csv(directory, values):
    lines = [";".join(map(str, row.values())) for row in make_rows(values)]
    path = directory / "pins.csv"
    path.write_text("\n".join(["piece;puzzle;row;col;rotation;Mirrored", *lines]))
    return path


def test_csv_accepts_spreadsheet_booleans(tmp_path):
    values = ["TRUE", "Yes", "1", "1.0", "false", "NO", "0", "0,0", ""]
    pins = validate_source(write_csv(tmp_path, values))
    assert np.flatnonzero(pins.is_mirrored).tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize(
    "values", [[False, True, None], [0, 1, None], [0.0, 1.0, np.nan], ["no", " True", ""]]
)
def test_table_accepts_booleans_numbers_and_text(values):
    assert np.flatnonzero(validate_source(make_rows(values)).is_mirrored).tolist() == [10]


def test_is_mirrored_is_none_unless_a_pinned_piece_is_mirrored():
    rows = make_rows([False, True])
    rows[1]["puzzle"] = None
    assert validate_source(rows).is_mirrored is None
    assert validate_source(make_rows([None])).is_mirrored is None


def test_invalid_value_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"line 3: mirrored must be true.*'maybe'"):
        read_pins(write_csv(tmp_path, ["no", "maybe"]))
    with pytest.raises(InputError, match=r"mirrored must be true.*'2'"):
        read_pins(make_rows([2]))


def test_custom_measure_rejects_mirrored_pins():
    with pytest.raises(InputError, match="row 2: a custom `measure`"):
        validate_source(make_rows([False, True]), measure=np.zeros((48, 48)))
