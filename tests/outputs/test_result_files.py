"""The files, messages and exit statuses of `solve`."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import LAKE, crop_photo, run_cli
from PIL import Image

import distjig

STAGE_GROUPS = ["compatibility", "segmentation", "stitching", "clustering", "assembly"]


def test_command_writes_documented_files(tmp_path, npy, solution):
    directory = tmp_path / "out"
    process = run_cli("solve", npy, "-o", directory)
    assert "Found 2 pictures in 143 pieces; 0 left over." in process.stdout
    assert all(f"{group}: " in process.stderr for group in STAGE_GROUPS)
    assert "\x1b" not in process.stderr
    assert sorted(tmp_path.iterdir()) == [npy, directory]

    placements = pq.read_table(directory / "placements.parquet")
    columns = ["piece", "name", "puzzle", "row", "col", "rotation", "confidence", "source"]
    columns += ["mirrored", "duplicate_of"]
    assert placements.column_names == columns
    assert placements.drop_columns("name").equals(solution.placements.drop_columns("name"))
    for name in solution.tables:
        metadata = pq.read_schema(directory / f"{name}.parquet").metadata
        assert metadata[b"distjig.format_version"] == b"1"
    image = np.asarray(Image.open(directory / "puzzle-001.png").convert("RGBA"))
    assert (image == solution.images()[1]).all()
    run_metadata = json.loads((directory / "run.json").read_text())
    assert list(run_metadata["stages"]) == ["reading", *STAGE_GROUPS, "writing"]


def test_invalid_input_prints_one_line_and_exits_with_status_2(tmp_path):
    (tmp_path / "empty").mkdir()
    np.save(tmp_path / "flat.npy", np.zeros((5, 5)))
    np.save(tmp_path / "none.npy", np.zeros((0, 28, 28, 3), np.uint8))
    pq.write_table(pa.table({"price": [1]}), tmp_path / "sales.parquet")
    for name, message in [
        ("missing.npy", "There is no file or directory"),
        ("empty", "There are no pieces"),
        ("none.npy", "There are no pieces"),
        ("flat.npy", "has the shape (5, 5)"),
        ("sales.parquet", "is not a bag of pieces"),
    ]:
        process = run_cli("solve", tmp_path / name, "-o", tmp_path / "out")
        assert process.returncode == 2
        assert process.stderr.count("\n") == 1
        assert message in process.stderr
        assert name in process.stderr
    assert not list(tmp_path.glob("*out*"))


def test_replacing_a_result_requires_overwrite_and_keeps_user_files(tmp_path, solution):
    solution.save(tmp_path)
    distjig.write_report(tmp_path)
    (tmp_path / "notes.txt").write_text("user data")
    single_image_bag = distjig.mix(crop_photo(LAKE))
    with pytest.raises(distjig.InputError, match="--overwrite"):
        distjig.solve(single_image_bag, tmp_path)
    distjig.solve(single_image_bag, tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "user data"
    assert not (tmp_path / "puzzle-001.png").exists()
    assert not (tmp_path / "report.html").exists()


def test_user_file_with_a_result_name_is_never_replaced(tmp_path, solution):
    (tmp_path / "puzzle-000.png").write_text("user data")
    with pytest.raises(distjig.InputError, match="was not written by distjig"):
        solution.save(tmp_path, overwrite=True)


def test_result_can_share_a_directory_with_its_bag(tmp_path):
    distjig.mix(crop_photo(LAKE), tmp_path)
    for _ in range(2):
        distjig.solve(tmp_path, tmp_path, overwrite=True)
    assert distjig.score(tmp_path, tmp_path).summary["perfect"] == 1


def test_uris_are_read_and_written(tmp_path):
    bag_uri = (tmp_path / "bag").as_uri()
    result_uri = (tmp_path / "out").as_uri()
    distjig.mix(crop_photo(LAKE), bag_uri)
    distjig.solve(bag_uri, result_uri)
    assert distjig.score(result_uri, bag_uri).summary["perfect"] == 1


def test_control_characters_in_names_are_not_printed(tmp_path):
    assert "\x1b" not in run_cli("solve", "a\x1b[2Jb", "-o", tmp_path).stderr


def test_ascii_terminal_is_supported(tmp_path, npy):
    process = run_cli("solve", npy, "-o", tmp_path / "é", env={"PYTHONIOENCODING": "ascii"})
    assert process.returncode == 0
    assert process.stdout.isascii()


def test_help_does_not_import_numpy():
    process = run_cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "solve" in process.stdout
    assert "click" in process.stderr
    assert "numpy" not in process.stderr
