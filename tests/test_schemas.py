"""The contract of the file formats: the names in written files, and in those of release 0.1.0."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import LAKE, ROOT, crop_photo
from PIL import Image

import distjig
from distjig import schemas
from distjig.inputs.origins import Origin, build_outlines_table
from distjig.models.registry import get_weights_path

RELEASED = ROOT / "tests" / "format-1"
RESULT_TABLES = {
    "placements": schemas.PLACEMENTS_COLUMNS,
    "puzzles": schemas.PUZZLES_COLUMNS,
    "buddies": schemas.BUDDIES_COLUMNS,
    "segments": schemas.SEGMENTS_COLUMNS,
    "overlaps": schemas.OVERLAPS_COLUMNS,
    "clusters": schemas.CLUSTERS_COLUMNS,
}
BAG_TABLES = {"pieces": schemas.PIECES_COLUMNS, "truth": schemas.TRUTH_COLUMNS}


def read_column_names(path):
    return tuple(pq.read_schema(path).names)


@pytest.fixture(scope="module")
def output_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    distjig.mix(crop_photo(LAKE), root / "bag")
    distjig.solve(root / "bag", root / "result", candidates=True)
    distjig.solve_each([root / "bag"], root / "each")
    Image.fromarray(crop_photo(LAKE)).save(root / "lake.png")
    (root / "suite.toml").write_text('[[bags]]\npictures = "lake.png"')
    distjig.bench(root / "suite.toml", root / "batch", workers=1)
    return root


@pytest.mark.parametrize(("directory", "tables"), [("result", RESULT_TABLES), ("bag", BAG_TABLES)])
def test_tables_have_the_schema_columns_and_keep_the_released_ones(output_root, directory, tables):
    for name, columns in tables.items():
        assert read_column_names(output_root / directory / f"{name}.parquet") == columns
        assert set(read_column_names(RELEASED / directory / f"{name}.parquet")) <= set(columns)


def test_optional_tables_have_the_schema_columns(output_root):
    candidates = read_column_names(output_root / "result" / "candidates.parquet")
    assert candidates == schemas.CANDIDATES_COLUMNS
    inputs = read_column_names(output_root / "each" / "inputs.parquet")
    assert inputs == tuple(schemas.INPUTS_COLUMN_TYPES)
    outlines = build_outlines_table([Origin("photo.jpg", np.zeros((4, 2)))])
    assert tuple(outlines.column_names) == schemas.OUTLINES_COLUMNS


def test_run_metadata_has_the_schema_keys_and_keeps_the_released_ones(output_root):
    run = json.loads((output_root / "result" / "run.json").read_text())
    released = json.loads((RELEASED / "result" / "run.json").read_text())
    assert tuple(run) == schemas.RUN_KEYS
    assert tuple(run["total"]) == schemas.TIMING_KEYS
    assert tuple(run["stages"]) == ("reading", *schemas.STAGE_GROUPS, "writing")
    assert tuple(run["substages"]) == schemas.STAGE_GROUPS
    assert set(released) <= set(run)
    for section in ("input", "options", "stages"):
        assert set(released[section]) <= set(run[section])
    assert run["options"]["constants"] == released["options"]["constants"]


@pytest.mark.parametrize(
    ("file_name", "column_types"),
    [
        ("bags.parquet", schemas.BAGS_COLUMN_TYPES),
        ("pictures.parquet", schemas.PICTURES_COLUMN_TYPES),
    ],
)
def test_batch_tables_have_the_schema_columns_and_keep_the_released_ones(
    output_root, file_name, column_types
):
    table = pq.read_table(output_root / "batch" / file_name)
    assert table.column_names == list(column_types)
    assert set(pq.read_schema(RELEASED / "batch" / file_name)) <= set(table.schema)
    # A value that the writer stores under another key would leave its column null.
    (row,) = table.to_pylist()
    null_columns = {name for name, value in row.items() if value is None}
    assert null_columns - {"error"} == {"fit", "model", "command"}


def test_batch_metadata_has_the_schema_keys_and_keeps_the_released_ones(output_root):
    metadata = json.loads((output_root / "batch" / "batch.json").read_text())
    released = json.loads((RELEASED / "batch" / "batch.json").read_text())
    assert tuple(metadata) == schemas.BATCH_KEYS
    assert set(released) <= set(metadata)


def test_model_files_have_the_schema_layers():
    expected = {
        f"{condition}/{layer}"
        for condition in schemas.SEAM_CONDITIONS
        for layer in schemas.SEAM_LAYERS
    }
    with np.load(get_weights_path("seam")) as shipped, np.load(RELEASED / "model.npz") as released:
        assert {name for name in shipped if "/" in name} == expected
        assert {name for name in released if "/" in name} <= expected


def test_every_table_column_is_in_the_manual():
    manual = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    for columns in (*RESULT_TABLES.values(), *BAG_TABLES.values(), schemas.CANDIDATES_COLUMNS):
        assert [name for name in columns if f"`{name}`" not in manual] == []
