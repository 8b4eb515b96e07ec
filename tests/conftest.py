import numpy as np
import pytest
from helpers import LAKE, OTTERS, crop_photo, cut_photo_tiles, make_partition

import distjig
from distjig.execution.startup import start_engine


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture
def engine():
    with start_engine("local", None, 2) as thread_engine:
        yield thread_engine


@pytest.fixture(scope="session")
def bag():
    return distjig.mix([crop_photo(LAKE, 8, 10), crop_photo(OTTERS, 7, 9)], seed=1)


@pytest.fixture(scope="session")
def solution(bag):
    return distjig.solve(bag.pixels)


@pytest.fixture
def npy(tmp_path, bag):
    np.save(tmp_path / "bag.npy", bag.pixels)
    return tmp_path / "bag.npy"


@pytest.fixture
def in_order(engine):
    """The partition of an 8 × 10 image whose pieces are in reading order."""
    return make_partition(engine, cut_photo_tiles(crop_photo(OTTERS)))
