"""Tables with duplicate column names, and Parquet files with Ray's tensor columns."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distjig
from distjig import InputError
from distjig.pins.pin_rows import read_pins
from distjig.storage.png import encode_png

PIXELS = np.random.default_rng(0).integers(256, size=(4, 16, 24, 3), dtype=np.uint8)
NAMES = ["a", "b", "c", "d"]
PIECES = pa.table({"image": list(map(encode_png, PIXELS)), "name": NAMES, "id": NAMES[::-1]})
PLACEMENTS = pa.table(
    {"piece": range(4), "puzzle": [0] * 4, "row": [0, 0, 1, 1], "col": [0, 1, 0, 1]}
    | {"rotation": [0] * 4, "name": NAMES, "picture": ["p"] * 4, "source": [0] * 4}
)


@pytest.fixture(params=["table", "parquet"])
def duplicate_column(request, tmp_path):
    def build_input(table, name):
        table = table.append_column("note", pa.array(NAMES))
        table = table.append_column(name, table[name])
        if request.param == "table":
            return table
        pq.write_table(table, tmp_path / "input.parquet")
        return tmp_path / "input.parquet"

    return build_input


def score_placements(placements):
    return distjig.score(placements, PLACEMENTS)


def score_truth(truth):
    return distjig.score(PLACEMENTS, truth)


@pytest.mark.parametrize(
    ("read_input", "table", "name"),
    [
        *[(distjig.load, PIECES, name) for name in ("image", "name")],
        *[(score_placements, PLACEMENTS, name) for name in ("piece", "row", "source")],
        *[(score_truth, PLACEMENTS, name) for name in ("puzzle", "picture")],
        *[(read_pins, PLACEMENTS, name) for name in ("name", "piece", "col")],
    ],
)
def test_duplicate_of_a_used_column_is_an_error(duplicate_column, read_input, table, name):
    with pytest.raises(InputError, match=f"two columns named {name}"):
        read_input(duplicate_column(table, name))


@pytest.mark.parametrize("name", ["note", "id"])
def test_duplicates_of_unused_piece_columns_are_ignored(duplicate_column, name):
    bag = distjig.load(duplicate_column(PIECES, name))
    assert np.array_equal(bag.pixels, PIXELS)
    assert bag.names.to_pylist() == NAMES


def test_duplicates_of_unused_placement_columns_are_ignored(duplicate_column):
    table = duplicate_column(PLACEMENTS, "note")
    expected = score_placements(PLACEMENTS)
    assert score_placements(table).pictures == score_truth(table).pictures == expected.pictures
    assert read_pins(table).names == NAMES


def test_directory_scan_reports_a_duplicate_image_column(tmp_path):
    cells = pa.FixedShapeTensorArray.from_numpy_ndarray(PIXELS)
    pq.write_table(pa.table([cells, cells], ["scan", "scan"]), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet has two columns named scan"):
        distjig.load(tmp_path)


def write_ray_tensors(path, cells, extension_name, parameter):
    """Write the schema that Ray Data writes, without importing it or pandas."""
    metadata = {
        "ARROW:extension:name": f"ray.data.{extension_name}",
        "ARROW:extension:metadata": json.dumps(parameter),
    }
    schema = pa.schema([pa.field("scan", cells.type, metadata=metadata)])
    pq.write_table(pa.table([cells], schema), path)


@pytest.mark.parametrize("expected", [PIXELS, PIXELS[..., 0]], ids=["rgb", "gray"])
@pytest.mark.parametrize(
    ("extension_name", "list_type"),
    [("arrow_tensor", pa.list_), ("arrow_tensor_v2", pa.large_list)],
)
def test_ray_tensor_columns_carry_their_shape(tmp_path, extension_name, list_type, expected):
    cells = pa.array(list(expected.reshape(4, -1)), list_type(pa.uint8()))
    write_ray_tensors(tmp_path / "a.parquet", cells, extension_name, expected.shape[1:])
    assert np.array_equal(np.squeeze(distjig.load(tmp_path).own_pixels), expected)


def test_ray_variable_shape_tensors_are_read(tmp_path):
    cell_type = pa.struct([("data", pa.large_list(pa.uint8())), ("shape", pa.list_(pa.int64()))])
    cells = pa.array([{"data": tile.ravel(), "shape": tile.shape} for tile in PIXELS], cell_type)
    write_ray_tensors(tmp_path / "a.parquet", cells, "arrow_variable_shaped_tensor", 3)
    assert np.array_equal(distjig.load(tmp_path).pixels, PIXELS)
