"""What `--each` and `bench` keep, record and remove when an input, a run or the machine fails."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import LAKE, OTTERS, crop_photo, make_shuffled_sheet
from PIL import Image

import distjig
from distjig import DistjigError, InputError
from distjig.core.progress import Progress
from distjig.each import jobs
from distjig.each.job_inputs import JobSource
from distjig.evaluation import bench, benchmark_run
from distjig.evaluation.suites import read_suite
from distjig.execution.scratch import create_scratch_directory, remove_orphaned_scratch_directories
from distjig.storage.paths import StoragePath

# The file `mode` selects the behavior, since it is not part of the batch's key.
SOLVER_SCRIPT = """
import errno, os, pathlib, sys, time
tiles, out = sys.argv[1:]
mode = pathlib.Path("mode").read_text()
if mode == "full":
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
if mode == "fail":
    sys.exit(1)
if mode == "hang":
    pathlib.Path("started").touch()
    time.sleep(600)
rows = [f"{piece},0,0,{piece},0" for piece in range(len(os.listdir(tiles)))]
pathlib.Path(out, "placements.csv").write_text("\\n".join(["piece,puzzle,row,col,rotation", *rows]))
"""
SUITE_HEADER = '[[bags]]\npictures = "sheets"\n[[method]]\n'


class InterruptAfterFirstJob(Progress):
    def advance_steps(self, steps=1):
        raise KeyboardInterrupt


@pytest.fixture
def sheets(tmp_path):
    directory = tmp_path / "sheets"
    directory.mkdir()
    for name, photo_index in {"lake": LAKE, "otters": OTTERS}.items():
        sheet = make_shuffled_sheet(crop_photo(photo_index, 5, 6), 28, 28)
        Image.fromarray(sheet).save(directory / f"{name}.png")
    return directory


@pytest.fixture
def suite(tmp_path, sheets):
    (tmp_path / "solver.py").write_text(SOLVER_SCRIPT)
    (tmp_path / "mode").write_text("ok")
    (tmp_path / "suite.toml").write_text(SUITE_HEADER + 'command = "python solver.py {tiles}"')
    return tmp_path / "suite.toml"


def read_files(directory, pattern="*"):
    return {path: path.read_bytes() for path in directory.rglob(pattern) if path.is_file()}


def read_rows(path, *columns):
    return [tuple(row.values()) for row in pq.read_table(path, columns=list(columns)).to_pylist()]


def raise_disk_full(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_failed_input_keeps_its_earlier_images_and_rows(tmp_path, sheets):
    out = tmp_path / "out"
    first_solutions = distjig.solve_each(sheets, out)
    expected_images = read_files(out, "*.png")
    for name, otters_row in ("lake", ("ok", False)), ("otters", ("failed", True)):
        (sheets / f"{name}.png").write_bytes(b"corrupt")
        solutions = distjig.solve_each(sheets.glob("*"), out, overwrite=True)
        assert "earlier result is kept" in solutions.failed[name]
        assert read_files(out, "*.png") == expected_images
        rows = read_rows(out / "inputs.parquet", "input", "status", "from_earlier_run", "pieces")
        assert sorted(rows) == [("lake", "failed", True, 30), ("otters", *otters_row, 30)]
        for table in "placements", "puzzles":
            saved = pq.read_table(out / f"{table}.parquet").sort_by("input")
            assert saved.to_pylist() == getattr(first_solutions, table).to_pylist()


def test_a_failed_archive_keeps_the_results_of_its_members(tmp_path, sheets):
    out = tmp_path / "out"
    archive = shutil.make_archive(sheets, "zip", sheets)
    distjig.solve_each(archive, out)
    expected_images = read_files(out, "*.png")
    (tmp_path / "sheets.zip").write_bytes(b"corrupt")
    solutions = distjig.solve_each(archive, out, overwrite=True)
    assert solutions.inputs["input"].to_pylist() == ["sheets"]
    expected = [("sheets", "failed"), ("lake", "kept"), ("otters", "kept")]
    assert read_rows(out / "inputs.parquet", "input", "status") == expected
    for path in out.glob("*.parquet"):
        path.unlink()
    distjig.solve_each(archive, out, overwrite=True)
    assert read_files(out, "*.png") == expected_images


def test_an_interrupted_commit_does_not_lose_a_kept_result(tmp_path, sheets, monkeypatch):
    out = tmp_path / "out"
    move_file = StoragePath.move_to
    distjig.solve_each(sheets, out)
    expected = read_files(out, "*.png")

    def interrupt_move(source, target):
        if target.path == str(out / "lake.png"):
            raise KeyboardInterrupt
        move_file(source, target)

    (sheets / "lake.png").write_bytes(b"corrupt")
    with monkeypatch.context() as patch:
        patch.setattr(StoragePath, "move_to", interrupt_move)
        with pytest.raises(KeyboardInterrupt):
            distjig.solve_each(sheets, out, overwrite=True)
    assert distjig.solve_each(sheets, out, overwrite=True).placements.num_rows == 60
    assert read_files(out, "*.png") == expected


def test_failed_inputs_do_not_replace_a_single_solve(tmp_path, sheets):
    out = tmp_path / "out"
    distjig.solve(sheets / "lake.png", out)
    expected = read_files(out)
    (sheets / "lake.png").write_bytes(b"corrupt")
    with pytest.raises(DistjigError, match="Every input failed"):
        distjig.solve_each(sheets / "lake.png", out, overwrite=True)
    assert read_files(out).items() >= expected.items()


def test_an_input_fingerprint_depends_on_names_and_content_only(tmp_path):
    tiles = tmp_path / "tiles"
    linked = tmp_path / "linked"
    tiles.mkdir()
    linked.mkdir()
    (tiles / "link").symlink_to(linked)
    (linked / "cycle").symlink_to(tiles)
    os.mkfifo(tiles / "pipe")
    fingerprints = [JobSource(str(tiles)).compute_fingerprint()]
    for first_byte in b"a", b"b":
        (linked / "1.png").write_bytes(first_byte + bytes(2**17))
        os.utime(linked / "1.png", (0, 0))
        fingerprints.append(JobSource(str(tiles)).compute_fingerprint())
    (linked / "1.png").rename(linked / "2.png")
    fingerprints.append(JobSource(str(tiles)).compute_fingerprint())
    assert len(set(fingerprints)) == 4
    os.utime(linked / "2.png")
    assert JobSource(str(tiles)).compute_fingerprint() == fingerprints[-1]


def test_a_reverted_input_is_not_paired_with_another_versions_image(tmp_path, sheets):
    out = tmp_path / "out"
    original = (sheets / "lake.png").read_bytes()
    for content in original, (sheets / "otters.png").read_bytes():
        (sheets / "lake.png").write_bytes(content)
        with pytest.raises(KeyboardInterrupt):
            distjig.solve_each(sheets, out, workers=1, progress=InterruptAfterFirstJob())
    (sheets / "lake.png").write_bytes(original)
    distjig.solve_each(sheets, out)
    assert np.array_equal(Image.open(out / "lake.png"), crop_photo(LAKE, 5, 6))


@pytest.mark.parametrize("failing_step", ["solve", "image"])
def test_a_full_disk_stops_each_with_a_message(tmp_path, sheets, monkeypatch, failing_step):
    open_writer = StoragePath.open_writer
    if failing_step == "solve":
        monkeypatch.setattr(jobs, "solve_bag", raise_disk_full)
    else:
        monkeypatch.setattr(
            StoragePath,
            "open_writer",
            lambda file: raise_disk_full() if ".png" in file.path else open_writer(file),
        )
    with pytest.raises(DistjigError, match=os.strerror(errno.ENOSPC)) as caught:
        distjig.solve_each(sheets, tmp_path / "out", workers=1)
    assert caught.type is not InputError
    assert "Errno" not in str(caught.value)
    monkeypatch.undo()
    assert not distjig.solve_each(sheets, tmp_path / "out").failed


def test_a_kept_run_is_replaced_only_by_a_successful_run_with_overwrite(tmp_path, suite):
    out = tmp_path / "out"
    kept = out / "bag-0-method-0"
    with pytest.raises(KeyboardInterrupt):
        distjig.bench(suite, out, bag=0, progress=InterruptAfterFirstJob())
    distjig.bench(suite, out, bag=0, progress=InterruptAfterFirstJob())  # no job is left
    for path in out.iterdir():
        if path.is_file():
            path.unlink()
    (kept / "placements.csv").write_text("corrected")
    expected = read_files(kept)
    with pytest.raises(InputError, match=r"bag-0-method-0.*--overwrite"):
        distjig.bench(suite, out, bag=0, progress=InterruptAfterFirstJob())
    (tmp_path / "mode").write_text("fail")
    distjig.bench(suite, out, bag=0, overwrite=True)
    assert read_files(kept) == expected
    (tmp_path / "mode").write_text("ok")
    distjig.bench(suite, out, bag=0, overwrite=True)
    assert (kept / "placements.csv").read_text().startswith("piece,")


def test_a_full_disk_stops_bench_without_a_record(tmp_path, suite):
    (tmp_path / "mode").write_text("full")
    with pytest.raises(DistjigError, match=r"failure of the machine.*resumes") as caught:
        distjig.bench(suite, tmp_path / "out", workers=1)
    assert caught.type is not InputError
    (tmp_path / "mode").write_text("ok")
    resumed = distjig.bench(suite, tmp_path / "out", workers=1)
    assert resumed.bags["status"].to_pylist() == ["ok", "ok"]


@pytest.mark.parametrize("cause", ["write", "free space", "crash"])
def test_a_disk_shortage_is_not_a_failure_of_the_method(suite, monkeypatch, cause):
    def reject_bag(*arguments, **options):
        raise InputError("Too little free space.")

    def raise_worker_lost(*arguments):
        raise benchmark_run.WorkerLostError

    suite.write_text(SUITE_HEADER)
    (bag_spec, _), (method,), *_ = read_suite(str(suite), None)
    job = benchmark_run.BenchmarkRun(bag_spec, [bag_spec.image_paths[0].read_bytes()], method)
    monkeypatch.setattr(
        benchmark_run, "run_in_subprocess", lambda function, arguments, _: function(*arguments)
    )
    monkeypatch.setattr(benchmark_run, "solve", reject_bag)
    if cause == "crash":
        monkeypatch.setattr(benchmark_run, "run_in_subprocess", raise_worker_lost)
    assert benchmark_run.run_benchmark(job, 60)["status"] == "failed"
    if cause == "write":
        monkeypatch.setattr(benchmark_run, "_get_shape_hint", raise_disk_full)
    elif cause == "free space":
        monkeypatch.setattr(benchmark_run, "check_disk", reject_bag)
    else:
        monkeypatch.setattr(benchmark_run.Path, "write_bytes", raise_disk_full)
    assert benchmark_run.run_benchmark(job, 60)["status"] == "machine_failure"


class JobCounter(Progress):
    """Interrupts the batch after its last job, before the result is saved."""

    def begin_stage(self, stage, total=None):
        self.pending_count = total

    def end_stage(self, outcome):
        raise KeyboardInterrupt


@pytest.mark.parametrize(("command", "expected"), [("bench", [4, 0, 2, 2]), ("each", [2, 0, 2, 2])])
def test_a_changed_import_of_a_measure_repeats_only_its_jobs(
    tmp_path, sheets, suite, monkeypatch, command, expected
):
    suite.write_text(SUITE_HEADER + 'measure = "custom.py"\n[[method]]\nname = "other"')
    (tmp_path / "custom.py").write_text("from measure_module import measure")
    monkeypatch.setattr(bench, "run_benchmark", lambda job, timeout: {"status": "ok"})
    job_result = jobs.JobResult({"status": "ok", "puzzles": 0}, [])
    monkeypatch.setattr(jobs, "_solve_job_input", lambda *arguments: job_result)
    start_batch = {
        "bench": partial(distjig.bench, suite),
        "each": partial(distjig.solve_each, sheets, measure=tmp_path / "custom.py"),
    }[command]
    counter = JobCounter()
    pending_counts = []
    for value in "1", "1", "22", "open(pieces)":
        (tmp_path / "measure_module.py").write_text(f"def measure(pieces): return {value}")
        with pytest.raises(KeyboardInterrupt):
            start_batch(tmp_path / "out", progress=counter)
        pending_counts.append(counter.pending_count)
    assert pending_counts == expected


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_bench_leaves_no_scratch_directory(tmp_path, suite, monkeypatch, signal_number):
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    (tmp_path / "mode").write_text("hang")
    command = [sys.executable, "-m", "distjig", "bench", suite, "-o", tmp_path / "out"]
    with subprocess.Popen([*command, "--workers=1"], start_new_session=True) as process:
        try:
            wait_until((tmp_path / "started").exists)
            assert len(list(temporary_directory.glob("distjig-scratch-*"))) == 1
        finally:
            os.killpg(process.pid, signal_number)
    if signal_number == signal.SIGKILL:  # the resource tracker is killed too
        (tmp_path / "mode").write_text("ok")
        distjig.bench(suite, tmp_path / "out", workers=1)
    wait_until(lambda: not list(temporary_directory.glob("distjig-scratch-*")))


def test_a_scratch_directory_in_use_is_not_removed():
    with create_scratch_directory() as directory:
        remove_orphaned_scratch_directories()
        assert directory.is_dir()
    assert not directory.exists()
