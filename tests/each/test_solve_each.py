"""`solve --each`: input discovery, result names, resumption and scheduling."""

import pickle
import shutil
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
from helpers import LAKE, MILA, OTTERS, crop_photo, make_shuffled_sheet, run_cli
from PIL import Image

import distjig
from distjig import InputError
from distjig.config.options import Options
from distjig.core.geometry import cut_tiles
from distjig.core.progress import Progress
from distjig.each import jobs, scheduling
from distjig.each.job_inputs import JobSource, find_inputs
from distjig.execution import limits
from distjig.execution.subprocesses import WorkerLostError
from distjig.schemas import INPUTS_COLUMN_TYPES
from distjig.solver import load_seam_model

SOURCE_IMAGES = {
    "lake": crop_photo(LAKE, 5, 6),
    "mila": crop_photo(MILA, 6, 6),
    "otters": crop_photo(OTTERS, 4, 7),
}


@pytest.fixture
def sheets(tmp_path):
    directory = tmp_path / "sheets"
    directory.mkdir()
    for name, image in SOURCE_IMAGES.items():
        Image.fromarray(make_shuffled_sheet(image, 28, 28)).save(directory / f"{name}.png")
    return directory


def save_tiles(directory, image):
    directory.mkdir()
    tiles = cut_tiles(make_shuffled_sheet(image, 28, 28), 28, 28).reshape(-1, 28, 28, 3)
    for index, tile in enumerate(tiles):
        Image.fromarray(tile).save(directory / f"{index}.png")
    return directory


def create_zip(directory):
    return shutil.make_archive(directory, "zip", directory.parent, directory.name)


def find_input_names(*paths):
    return list(find_inputs([str(path) for path in paths], paths[0].parent / "out"))


def test_results_are_named_after_inputs_and_failures_are_isolated(tmp_path, sheets):
    out = sheets / "out"
    (sheets / "broken.jpg").write_bytes(b"corrupt")
    (sheets / "read me.txt").write_text("unrelated")
    save_tiles(sheets / "loose.tiles", SOURCE_IMAGES["lake"])
    shutil.move(create_zip(save_tiles(tmp_path / "packed", SOURCE_IMAGES["mila"])), sheets)
    run = run_cli("solve", "--each", sheets, "-o", out)
    assert run.returncode == 1
    assert "Solved 5 of 6 inputs" in run.stdout
    assert "broken.jpg is not an image" in run.stdout
    expected = SOURCE_IMAGES | {
        "loose.tiles": SOURCE_IMAGES["lake"],
        "packed": SOURCE_IMAGES["mila"],
    }
    assert {path.stem for path in out.glob("*.png")} == set(expected)
    for name, image in expected.items():
        assert np.array_equal(Image.open(out / f"{name}.png"), image), name
    placements = pq.read_table(out / "placements.parquet").to_pylist()
    lake_placements = [row for row in placements if row.pop("input") == "lake"]
    assert lake_placements == distjig.solve(sheets / "lake.png").placements.to_pylist()
    assert sorted(pq.read_table(out / "puzzles.parquet")["input"].to_pylist()) == sorted(expected)
    assert pq.read_schema(out / "inputs.parquet").names == list(INPUTS_COLUMN_TYPES)

    (sheets / "broken.jpg").unlink()
    (sheets / "lake.png").unlink()
    solutions = distjig.solve_each(sheets, out, overwrite=True)
    assert (solutions.inputs.num_rows, solutions.failed) == (4, {})
    assert not (out / "lake.png").exists()
    with pytest.raises(InputError, match="is from solve --each"):
        distjig.write_report(out)


def test_directories_and_zip_files_are_expanded_unless_they_hold_tiles(tmp_path, sheets):
    tiles = save_tiles(tmp_path / "tiles", SOURCE_IMAGES["lake"])
    for directory, expected_names in (sheets, list(SOURCE_IMAGES)), (tiles, ["tiles"]):
        assert find_input_names(directory) == expected_names
        assert find_input_names(tmp_path / create_zip(directory)) == expected_names
    assert find_input_names(tiles, sheets, sheets / "lake.png") == ["tiles", *SOURCE_IMAGES]
    shutil.move(tiles, sheets)
    solutions = distjig.solve_each(create_zip(sheets), tmp_path / "out")
    assert solutions.inputs["pieces"].to_pylist() == [30, 36, 28, 30]


def test_result_names_are_unique(tmp_path):
    files = ["x/a.png", "x/A.jpg", "x/b.png", "y/b.png", "y/c.png", "y/c.puzzle-001.png"]
    for file in files:
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    names = find_input_names(*(tmp_path / file for file in files))
    assert names == ["a.png", "A.jpg", "x-b", "y-b", "c", "c_puzzle-001"]


def test_inputs_are_never_overwritten(sheets):
    with pytest.raises(InputError, match="was not written by distjig"):
        distjig.solve_each(sheets / "*", sheets, overwrite=True)


def test_output_directory_must_not_be_the_input_or_another_commands_result(tmp_path, sheets):
    with pytest.raises(InputError, match="is the input"):
        distjig.solve_each(sheets, sheets)
    distjig.solve_each(sheets.glob("l*.png"), tmp_path / "out")
    with pytest.raises(InputError, match="result of solve --each"):
        distjig.solve(sheets / "lake.png", tmp_path / "out", overwrite=True)


def test_invalid_options_and_missing_inputs_are_reported(tmp_path, sheets):
    with pytest.raises(InputError, match=r"--shape\)? must be"):
        distjig.solve_each(sheets, tmp_path / "out", shape="wide")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="nothing to solve"):
        distjig.solve_each(tmp_path / "empty", tmp_path / "out")
    solutions = distjig.solve_each(
        [tmp_path / "missing.png", tmp_path / "absent"], tmp_path / "out"
    )
    assert list(solutions.failed) == ["missing", "absent"]


class InterruptAfterSecondJob(Progress):
    step_count = 0

    def advance_steps(self, steps=1):
        self.step_count += steps
        if self.step_count == 2:
            raise KeyboardInterrupt


def test_resumed_batch_solves_only_unfinished_and_changed_inputs(tmp_path, sheets, monkeypatch):
    out = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        distjig.solve_each(sheets, out, workers=1, progress=InterruptAfterSecondJob())
    assert not out.exists()
    with pytest.raises(InputError, match="unfinished batch"):
        distjig.solve_each(sheets, out, seed=1)
    shutil.copy(sheets / "otters.png", sheets / "mila.png")
    piece_counts = []
    solve_bag = jobs.solve_bag

    def record_piece_count(engine, bag, *arguments):
        piece_counts.append(len(bag))
        return solve_bag(engine, bag, *arguments)

    monkeypatch.setattr(jobs, "solve_bag", record_piece_count)
    assert distjig.solve_each(sheets, out).inputs["pieces"].to_pylist() == [30, 28, 28]
    assert piece_counts == [28, 28]
    assert np.array_equal(Image.open(out / "lake.png"), SOURCE_IMAGES["lake"])


def test_subprocesses_give_the_same_result(tmp_path, sheets, monkeypatch):
    expected = distjig.solve_each(sheets, tmp_path / "one", workers=1)
    monkeypatch.setattr(scheduling, "MIN_INPUTS_FOR_PROCESSES", 1)
    assert distjig.solve_each(sheets, tmp_path / "two", workers=2) == expected


def test_worker_crash_fails_only_the_input_that_caused_it(monkeypatch):
    def simulate_subprocess(function, arguments, timeout):
        if "fatal" in arguments[0]:
            raise WorkerLostError
        return arguments[0]

    monkeypatch.setattr(scheduling, "run_in_subprocess", simulate_subprocess)
    first, fatal, last = scheduling._solve_in_subprocess(["first", "fatal", "last"], None, 1)
    assert (first, fatal.record["status"], last) == ("first", "failed", "last")


def test_remote_worker_needs_no_shared_file_system(tmp_path, sheets, npy):
    with zipfile.ZipFile(sheets / "empty.zip", "w"):
        shutil.move(npy, sheets)
    settings = jobs.JobSettings(None, Options(), load_seam_model(Options()))
    sources = find_inputs([str(sheets)], tmp_path / "out").values()
    job_inputs = [
        jobs.make_job_input(source, settings, is_worker_local=False) for source in sources
    ]
    job_inputs = pickle.loads(pickle.dumps(job_inputs))
    shutil.rmtree(sheets)
    results = jobs.solve_job_inputs(job_inputs, settings, 1)
    assert [result.record.get("pieces") for result in results] == [143, None, 30, 36, 28]


@pytest.fixture
def reader_core_counts(monkeypatch):
    """The core count that each call of a reader sees, on a simulated machine with 64 cores."""
    core_counts = []

    def record_core_count(*arguments):
        core_counts.append(limits.get_core_count())
        raise InputError("The reader is a mock.")

    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr(limits, "_list_cgroup_directories", lambda controller: [])
    monkeypatch.setattr(jobs, "load", record_core_count)
    monkeypatch.setattr(jobs, "read_image_files", record_core_count)
    return core_counts


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(("workers", "expected_core_count"), [(1, 1), (6, 2)])
def test_workers_limits_cores_while_tasks_read(
    tmp_path, sheets, reader_core_counts, is_zipped, workers, expected_core_count
):
    inputs = create_zip(sheets) if is_zipped else sheets
    distjig.solve_each(inputs, tmp_path / "out", engine="local", workers=workers)
    assert reader_core_counts == [expected_core_count] * 3


def test_workers_limits_cores_while_the_driver_reads(npy, reader_core_counts):
    settings = jobs.JobSettings(None, Options(), None, workers=3)
    jobs.make_job_input(JobSource(str(npy)), settings, is_worker_local=False)
    assert reader_core_counts == [3]


@pytest.mark.parametrize("band_count", [2, 4])
def test_files_sent_to_a_worker_keep_their_spectral_bands(tmp_path, band_count):
    tiles = np.random.default_rng(0).integers(256, size=(6, 28, 28, band_count), dtype=np.uint8)
    for index, tile in enumerate(tiles):
        tifffile.imwrite(
            tmp_path / f"{index}.tif", tile, photometric="minisblack", planarconfig="contig"
        )
    settings = jobs.JobSettings(None, Options(), None)
    job_input = jobs.make_job_input(JobSource(str(tmp_path)), settings, is_worker_local=False)
    bag = jobs._load_bag(job_input, settings)
    assert bag.has_bands
    assert np.array_equal(bag.pixels, distjig.load(tmp_path).pixels)
