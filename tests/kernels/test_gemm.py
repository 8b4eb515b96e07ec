"""The int16 matrix product, and its use in the seam network and the nearest-neighbor search."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from distjig.kernels.gemm import QuantizedWeights
from distjig.models import seam_network
from distjig.models.seam_model import read_model
from distjig.models.seam_windows import extract_side_windows
from distjig.search.nearest import LANES, find_nearest


@pytest.mark.parametrize("shape", [(1, 2, 1), (7, 32, 65), (130, 248, 128), (0, 4, 3)])
def test_relative_error_is_bounded_at_any_scale(shape):
    rng = np.random.default_rng(0)
    rows, depth, columns = shape
    left = rng.normal(size=(rows, depth)) * 10.0 ** rng.integers(-6, 6, (rows, 1))
    right = rng.normal(size=(depth, columns)) * 10.0 ** rng.integers(-6, 6, columns)
    norm_products = np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right, axis=0))
    assert (np.abs(left @ QuantizedWeights(right) - left @ right) <= 1e-3 * norm_products).all()


@pytest.mark.parametrize("depth", [2, 32, 248, 4096])
def test_the_largest_sums_do_not_overflow_and_zeros_stay_zero(depth):
    left = np.repeat([[3.0], [-3.0], [0.0]], depth, 1)
    assert left @ QuantizedWeights(left.T) == pytest.approx(left @ left.T, rel=2e-3)


def test_generic_processor_computes_the_same_product(tmp_path):
    left, right = np.random.default_rng(0).normal(size=(2, 70, 70))
    code = "import pickle, sys; a, b = pickle.load(sys.stdin.buffer); print((a @ b).tolist())"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    operands = pickle.dumps((left, QuantizedWeights(right)))
    output = subprocess.check_output([sys.executable, "-c", code], input=operands, env=environment)
    assert output.decode().strip() == str((left @ QuantizedWeights(right)).tolist())


def test_quantized_network_matches_the_float_network(bag):
    weights = read_model()["clean"]
    windows = extract_side_windows(bag.pixels[:40], 0, 28)
    quantized_weights = {
        name: QuantizedWeights(array) if array.ndim == 2 else array
        for name, array in weights.items()
    }
    exact = seam_network.run_forward(np, weights, windows)
    quantized = seam_network.run_forward(np, quantized_weights, windows)
    assert (np.abs(quantized.mean - exact.mean) / np.sqrt(exact.variance)).mean() < 0.01
    assert np.abs(quantized.bias - exact.bias).max() < 0.1


@pytest.mark.parametrize("database_size", [2, LANES + 1, 5000])
def test_nearest_neighbors_are_accurate_far_from_the_origin(database_size, monkeypatch):
    rng = np.random.default_rng(0)
    queries = rng.normal(500, 9, (9, 32)).astype(np.float32)
    database = rng.normal(500, 9, (database_size, 32)).astype(np.float32)
    squared_distances = ((queries[:, None] - database) ** 2).sum(2)
    monkeypatch.setattr("distjig.search.nearest._QUERIES_PER_BATCH", 4)
    nearest_distances = np.take_along_axis(squared_distances, find_nearest(queries, database, 2), 1)
    assert nearest_distances == pytest.approx(np.sort(squared_distances)[:, :2], rel=2e-3)
