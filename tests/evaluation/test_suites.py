"""Sweeps, external solvers, and the summary tables, intervals and report of a batch."""

import csv
import os
import time
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pyarrow as pa
import pytest
from browser import SCREENS, is_in_viewport, is_within_viewport_width, needs_browser, open_page
from helpers import LAKE, OTTERS, crop_photo, quick_settings
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import distjig
from distjig.evaluation import summary
from distjig.evaluation.suites import read_suite
from distjig.execution.subprocesses import (
    WorkerLostError,
    run_in_subprocess,
    terminate_workers_on_exit,
)

SPECIAL_NAME = "=1+1 | a_b & 100% " + "long " * 20
SOLVER = """
import os, sys
mode, tiles, count, out = sys.argv[1:]
assert not [name for _, _, names in os.walk(f"{out}/..") for name in names if "truth" in name]
if mode == "crash":
    sys.exit("no idea")
with open(f"{out}/placements.csv", "w") as file:
    print("piece,puzzle,row,col,rotation", file=file)
    for piece in range(len(os.listdir(tiles))):
        print(f"{piece},{piece % int(count)},0,{piece},0", file=file)
"""
SUITE = f"""
[[bags]]
pictures = "pictures"
piece_size = [28, 56]
[[bags]]
pictures = "pictures"
sheet_jpeg = 90
[[method]]
name = "_ours"
stitching = [true, false]
[[method]]
name = "{SPECIAL_NAME}"
command = "python solver.py row {{tiles}} {{count}}"
"""


def write_suite(directory, text):
    """Write a suite file with its images and solver script, and return its path."""
    (directory / "pictures").mkdir()
    for index in (LAKE, OTTERS):
        Image.fromarray(crop_photo(index, 6, 8)).save(directory / "pictures" / f"{index}.png")
    (directory / "solver.py").write_text(SOLVER)
    (directory / "suite.toml").write_text(text)
    return directory / "suite.toml"


@pytest.fixture(scope="module")
def sweep_result(tmp_path_factory):
    """The batch of SUITE, and its output directory with a report."""
    directory = tmp_path_factory.mktemp("sweep")
    batch = distjig.bench(write_suite(directory, SUITE), directory / "out", workers=1)
    distjig.write_report(directory / "out")
    return batch, directory / "out"


def test_each_combination_has_a_row(sweep_result):
    batch, output_directory = sweep_result
    bags = batch.bags
    assert bags["error"].null_count == len(bags) == 18
    assert bags["group"].unique().to_pylist() == [
        "pictures (piece_size=28, sheet_jpeg=0)",
        "pictures (piece_size=56, sheet_jpeg=0)",
        "pictures (piece_size=28, sheet_jpeg=90)",
    ]
    assert bags["pieces"][::6].to_pylist() == [48, 12, 48]
    assert bags["stitching"][:3].to_pylist() == [True, False, None]
    assert bags["give_count"][:3].to_pylist() == [False, False, True]
    plot_names = {path.stem for path in output_directory.glob("plot-by-*.svg")}
    assert plot_names == {"plot-by-piece-size", "plot-by-sheet-jpeg", "plot-by-stitching"}
    assert "_ours" in (output_directory / "plot-count.svg").read_text()


def test_method_names_are_escaped_in_every_table_format(sweep_result):
    _, output_directory = sweep_result
    rows = list(csv.DictReader((output_directory / "summary.csv").read_text().splitlines()))
    assert (len(rows), rows[2]["method"], rows[2]["told"]) == (9, f"'{SPECIAL_NAME}", "count")
    assert float(rows[0]["enas_low"]) <= float(rows[0]["enas"]) <= float(rows[0]["enas_high"])
    assert r"=1+1 \| a\_b \& 100%" in (output_directory / "differences.md").read_text()
    assert r"a\_b \& 100\%" in (output_directory / "differences.tex").read_text()


@needs_browser
@pytest.mark.parametrize("screen", SCREENS)
def test_report_shows_the_winner_first(sweep_result, screen):
    _, output_directory = sweep_result
    with open_page(output_directory / "report.html", screen) as page:
        assert page.inner_text("h1").startswith("_ours")
        assert is_in_viewport(page, "td:text('the count')")
        assert is_within_viewport_width(page)
        listed_scores = [float(text.split()[1]) for text in page.locator("ol b").all_inner_texts()]
        assert listed_scores == sorted(listed_scores)
        assert listed_scores[0] < 0.5 < listed_scores[-1]


def test_failed_command_is_recorded_with_its_output_tail(tmp_path):
    text = '[[bags]]\npictures = "pictures"\nsizes = "all"\n[[method]]\n'
    suite = write_suite(tmp_path, text + 'command = "python solver.py crash {tiles} 1"')
    (run,) = distjig.bench(suite, tmp_path / "out", workers=1).bags.to_pylist()
    assert (run["status"], run["error"]) == ("failed", "The command ended with status 1. no idea")


@pytest.mark.parametrize("bag_index", [None, 0])
def test_batch_without_a_successful_run_keeps_the_earlier_result(tmp_path, bag_index):
    def read_output_files():
        return {path: path.read_bytes() for path in output_directory.rglob("*") if path.is_file()}

    # The batch key does not cover an imported module, so all three batches have the same key.
    text = '[[bags]]\npictures = "pictures"\nsizes = "all"\n[[method]]\n'
    suite = write_suite(tmp_path, text + 'command = "python -B -m solver row {tiles} 1"')
    output_directory = tmp_path / "out"
    run_batch = partial(
        distjig.bench, suite, output_directory, bag=bag_index, workers=1, overwrite=True
    )
    run_batch()
    expected = read_output_files()

    (tmp_path / "solver.py").write_text("raise SystemExit('no license')")
    with pytest.raises(distjig.DistjigError, match=r"Every run failed.*not replaced.*no license"):
        run_batch()
    assert read_output_files() == expected

    (tmp_path / "solver.py").write_text(SOLVER)
    assert run_batch().bags["status"].to_pylist() == ["ok"]


def test_timeout_kills_child_processes_and_a_crash_is_detected():
    with terminate_workers_on_exit():
        spawn_expression = "__import__('subprocess').Popen(['sleep', '600']).pid"
        child = psutil.Process(run_in_subprocess(eval, (spawn_expression,), 600))
        with pytest.raises(TimeoutError):
            run_in_subprocess(time.sleep, (600,), 0.01)
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
        with pytest.raises(WorkerLostError):
            run_in_subprocess(os._exit, (1,), 600)


def test_images_are_sampled_until_least_pieces_is_reached(tmp_path):
    text = '[[bags]]\npictures = "pictures"\nsizes = "all"\nleast_pieces = [48, 49]'
    bag_specs = read_suite(str(write_suite(tmp_path, text)), None).bags
    assert [len(bag_spec.image_paths) for bag_spec in bag_specs] == [1, 2]


@quick_settings
@given(st.lists(st.integers(0, 100), min_size=2, max_size=9), st.booleans())
def test_proportion_interval_stays_within_0_and_1(values, is_binary):
    values = np.array(values) / 100
    mean = summary.estimate_proportion(values, np.full(len(values), 1 / len(values)), is_binary)
    assert 0 <= mean.low <= mean.value <= mean.high <= 1


def test_binary_outcomes_have_the_wilson_interval():
    # The published lower bound of the Wilson interval for ten successes in ten trials.
    mean = summary.estimate_proportion(np.ones(10), np.full(10, 0.1), is_binary=True)
    assert mean.low == pytest.approx(0.7225, 1e-3)


def test_differences_are_paired_by_bag():
    scores = {"a": [0.2, 0.5, 0.9], "b": [0.19, 0.48, 0.87]}
    common_columns = {
        "group": "g",
        "pictures": 1,
        "count_error": 0,
        "sedas": 0,
        "perfect": 0,
        "neighbour": 0,
    }
    bags = pa.Table.from_pylist(
        [
            common_columns | {"method": name, "enas": value}
            for name in scores
            for value in scores[name]
        ]
    )
    (difference,) = summary.compute_differences(bags)
    half_width = 4.303 * 0.01 / 3**0.5  # Student's t for 2 degrees of freedom × standard error
    expected = (0.02, 0.02 - half_width, 0.02 + half_width)
    assert difference.means["enas"] == pytest.approx(expected, abs=1e-5)
    assert (
        summary.summarize_winner(bags, "enas").headline
        == "a leads with ENAS 0.533, 0.020 ahead of b"
    )
