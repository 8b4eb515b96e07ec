"""Invariants between consecutive stages of the default method."""

from copy import deepcopy
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from helpers import CITY, OTTERS, TEA, crop_photo

import distjig
from distjig.pipeline import runner
from distjig.pipeline.compatibility_stages import CANDIDATE_SEARCH
from distjig.pipeline.methods import DEFAULT_METHOD
from distjig.pipeline.records import Assembly
from distjig.pipeline.runner import run_stage
from distjig.synthetic.mixing import draw_sheet

ALL_STAGES = [stage for stages in DEFAULT_METHOD.values() for stage in stages]
# These need pieces without frames, unusable pieces, and a complete sheet with a border.
INAPPLICABLE_STAGES = {"component_output", "unusable_piece_removal", "border_alignment"}
# Pins disable these, so they have their own fixture: a sparse and upright bag.
UNPINNED_STAGES = [
    "upright_search",
    "match_calibration",
    "fragment_assembly",
    "confidence_calibration",
]
INAPPLICABLE_STAGES |= set(UNPINNED_STAGES)
STAGE_NAMES = [stage.name for stage in ALL_STAGES if stage.name not in INAPPLICABLE_STAGES]
CHECKPOINTED_STAGES = {CANDIDATE_SEARCH} | {
    stage.name for stage in ALL_STAGES if stage.checkpoint_type
}


@pytest.fixture(scope="module")
def solve_sheet():
    """A solve with a sheet, missing pieces and pins, so that the conditional stages run."""
    bag = distjig.mix(crop_photo(OTTERS, 7, 9), drop=0.16, seed=1)
    truth = pa.table({"piece": np.arange(len(bag))} | bag.truth.to_columns())
    return partial(distjig.solve, distjig.load(draw_sheet(bag), 28), pins=truth[:3])


@pytest.fixture(scope="module")
def uninterrupted(solve_sheet):
    return solve_sheet()


def test_fixture_runs_all_applicable_stages(uninterrupted):
    groups = uninterrupted.run["substages"].values()
    assert [name for group in groups for name in group] == STAGE_NAMES


@pytest.mark.parametrize("last_stage", STAGE_NAMES)
def test_solve_resumes_after_each_stage(
    tmp_path, monkeypatch, solve_sheet, uninterrupted, last_stage
):
    assert_resumes(tmp_path, monkeypatch, solve_sheet, uninterrupted, last_stage)


@pytest.mark.parametrize("last_stage", UNPINNED_STAGES)
def test_sparse_upright_solve_resumes_after_each_stage(tmp_path, monkeypatch, last_stage):
    photos = [crop_photo(index, 15, 24) for index in (OTTERS, CITY, TEA)]
    solve_bag = partial(distjig.solve, distjig.mix(photos, drop=0.65, rotate=False).pixels)
    assert_resumes(tmp_path, monkeypatch, solve_bag, solve_bag(), last_stage)


def assert_resumes(tmp_path, monkeypatch, solve_bag, uninterrupted, last_stage):
    contexts = []

    def run_and_interrupt(context, stage):
        run_stage(context, stage)
        if stage.name == last_stage:
            raise KeyboardInterrupt

    def run_and_record(context, stage):
        contexts.append(context)
        run_stage(context, stage)

    monkeypatch.setattr(runner, "run_stage", run_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        solve_bag(tmp_path / "out")
    monkeypatch.setattr(runner, "run_stage", run_and_record)
    resumed = solve_bag(tmp_path / "out")

    stage_names = [name for group in uninterrupted.run["substages"].values() for name in group]
    completed_stages = stage_names[: stage_names.index(last_stage) + 1]
    assert set(contexts[-1].checkpoints.restored) >= CHECKPOINTED_STAGES & set(completed_stages)
    assert resumed.tables == uninterrupted.tables
    assert resumed.run["remarks"] == uninterrupted.run["remarks"]


def test_no_stage_after_confidence_changes_placements(monkeypatch, solve_sheet):
    all_names = [stage.name for stage in ALL_STAGES if stage.name not in UNPINNED_STAGES]
    final_stages = all_names[all_names.index("confidence") :]
    snapshots = []

    def run_with_snapshots(context, stage):
        if stage.name == "confidence":
            snapshots.append(("before confidence", deepcopy(context.get_result(Assembly))))
        run_stage(context, stage)
        if stage.name in final_stages:
            snapshots.append((stage.name, deepcopy(context.get_result(Assembly))))

    monkeypatch.setattr(runner, "run_stage", run_with_snapshots)
    solution = solve_sheet()

    assert [name for name, _ in snapshots[1:]] == final_stages
    expected = snapshots[0][1]
    for name, actual in snapshots[1:]:
        assert actual.layout.to_columns() == expected.layout.to_columns(), name
        assert np.array_equal(actual.source, expected.source), name
    for name, column in expected.layout.to_columns().items():
        assert solution.placements[name].to_pylist() == column.to_pylist(), name
