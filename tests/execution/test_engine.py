"""The engine's cost accounting and background jobs."""

import numpy as np
import pytest

from distjig.execution.costs import record_shard_cost


def test_work_and_critical_path_accumulate_task_costs(engine):
    def sort_random_array(length):
        np.sort(np.random.default_rng(0).random(length))

    list(engine.map_tasks(sort_random_array, [(100_000,)] * 8))
    assert 0 < engine.critical_path_seconds < engine.work_seconds
    assert engine.counts["tasks"] == 8


@pytest.mark.parametrize(("background_costs", "expected_critical_path"), [((1, 2), 3), ((4, 5), 5)])
def test_background_jobs_overlap_tasks(engine, background_costs, expected_critical_path):
    def record_cost(kiloseconds):  # the unit makes the measured CPU time negligible
        record_shard_cost(0, 0, 1000 * kiloseconds)

    with engine.run_in_background(record_cost, zip(background_costs)):
        list(engine.map_tasks(record_cost, [(3,), (3,)]))
    assert round(engine.work_seconds / 1000) == 6 + sum(background_costs)
    assert round(engine.critical_path_seconds / 1000) == expected_critical_path


def test_background_job_error_is_raised(engine):
    with pytest.raises(ZeroDivisionError), engine.run_in_background(divmod, [(1, 1), (1, 0)]):
        pass
