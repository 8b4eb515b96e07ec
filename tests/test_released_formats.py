"""Bags, results, batches and models of format version 1, written by release 0.1.0, open."""

import shutil
from pathlib import Path

import pytest

import distjig


@pytest.fixture
def released(tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "released"))


@pytest.mark.parametrize(("name", "count", "size"), [("bag", 36, 16), ("tiles-bag", 4, 32)])
def test_released_bag_loads(released, name, count, size):
    bag = distjig.load(released / name)
    assert bag.pixels.shape == (count, size, size, 3)
    assert len(set(bag.names.to_pylist())) == count


def test_released_result_is_scored_reported_and_replaced(released):
    assert distjig.score(released / "result", released / "bag").summary["perfect"] == 1
    page = Path(distjig.write_report(released / "result", released / "bag")).read_text()
    assert "puzzle-001.png" in page
    distjig.solve(released / "bag", released / "result", overwrite=True)
    assert distjig.score(released / "result", released / "bag").summary["neighbour"] > 0.9


def test_released_batch_is_reported(released):
    assert "photos" in Path(distjig.write_report(released / "batch")).read_text()


def test_released_model_solves(released):
    solution = distjig.solve(released / "bag", model=released / "model.npz")
    assert distjig.score(solution, released / "bag").summary["neighbour"] > 0.9
