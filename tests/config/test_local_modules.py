"""A custom measure's local modules and data: in its digest, and in worker processes."""

import importlib
import operator
import os
import shutil
import sys
import time

import pytest

from distjig.config.custom_measure import read_measure
from distjig.execution.subprocesses import run_in_subprocess, terminate_workers_on_exit

SOURCES = {
    "script.py": """
import numpy as np
from kit import scaling
def measure(value):
    import lazy_offset
    return scaling.scale(np.abs(value)) + lazy_offset.OFFSET
""",
    "lazy_offset.py": "OFFSET = 1",
    "kit/scaling.py": """
from functools import cache
from .constants import FACTOR
@cache
def scale(value): return FACTOR * value
""",
    "kit/constants.py": "FACTOR = 10",
}


def write_sources(directory, overrides=None):
    (directory / "kit").mkdir(parents=True, exist_ok=True)
    for name, source in (SOURCES | (overrides or {})).items():
        (directory / name).write_text(source)
    return directory / "script.py"


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [("lazy_offset.py", "OFFSET = 2", 22), ("kit/constants.py", "FACTOR = 20", 41)],
)
def test_an_edit_to_an_imported_module_changes_digest_and_result(tmp_path, name, source, expected):
    original = read_measure(write_sources(tmp_path))
    assert original.implementation(2) == 21
    assert repr(read_measure(write_sources(tmp_path, {"unused.py": ""}))) == repr(original)
    edited = read_measure(write_sources(tmp_path, {name: source}))
    assert repr(edited) != repr(original)
    assert (edited.implementation(2), original.implementation(2)) == (expected, 21)
    assert not {"kit", "lazy_offset"} & sys.modules.keys()


@pytest.mark.parametrize(
    "source",
    [
        "OFFSET = int(open('offset.txt').read())",
        "import numpy; OFFSET = numpy.load('offset.npy')",
        "from numpy import loadtxt as read; OFFSET = read('offset.txt')",
        "import os; OFFSET = int(os.environ['OFFSET'])",
    ],
)
def test_the_digest_of_a_measure_that_can_read_data_never_matches(tmp_path, source):
    path = write_sources(tmp_path, {"lazy_offset.py": source})
    assert repr(read_measure(path)) != repr(read_measure(path))


def test_a_worker_runs_each_measure_with_its_own_modules(tmp_path, monkeypatch):
    directory = tmp_path / "user"
    measures = [
        read_measure(write_sources(directory, {"kit/constants.py": f"FACTOR = {factor}"}))
        for factor in (10, 20, 30)
    ]
    with monkeypatch.context() as patch:
        patch.syspath_prepend(directory)
        measures.append(read_measure(importlib.import_module("script").measure))
    for name in ("script", "kit", "kit.scaling", "kit.constants"):
        del sys.modules[name]
    shutil.rmtree(directory)  # as on a node that does not share the driver's file system
    with terminate_workers_on_exit():
        results = [
            run_in_subprocess(operator.call, (measure.implementation, 2), 60)
            for measure in measures
        ]
    assert results == [21, 41, 61, 61]


def test_a_worker_that_retains_memory_is_not_restarted():
    def keep_memory():
        sys.retained = b"x" * 350_000_000
        time.sleep(1.1)  # loky checks a worker's size at most once a second
        return os.getpid()

    with terminate_workers_on_exit():
        functions = (os.getpid, keep_memory, os.getpid)
        assert len({run_in_subprocess(function, (), 60) for function in functions}) == 1
