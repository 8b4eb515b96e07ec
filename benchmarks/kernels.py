"""Each kernel's throughput on one core, relative to the machine's peak in the same run."""

import math
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from partial_solve import run_stages_through

from distjig.assembly.merge_ranking import rank_merge_candidates
from distjig.assembly.merging import get_initial_candidates, merge_components
from distjig.assembly.partition import Partition
from distjig.assembly.state import build_components, make_unmatched_sides
from distjig.cli.summaries import print_table
from distjig.compatibility.descriptors import score_pairs
from distjig.core.arrays import PixelArray
from distjig.execution.startup import start_engine
from distjig.models import seam_network
from distjig.models.seam_windows import count_windows, extract_side_windows
from distjig.search.candidates import QueryBlock, search_blocks

COMPUTE_UNIT = "GFLOP/s"
BANDWIDTH_UNIT = "GB/s"
PIECE_SIZE = 28  # pixels
QUERY_COUNT = 2048  # sides
PAIR_COUNT = 10**6
PER_SIDE_LAYERS = ("context", "whole")  # the other layers run once per window


class Workload(NamedTuple):
    """One call of a kernel, which processes `amount` bytes or floating-point operations."""

    name: str
    unit: str
    amount: float
    run: Callable[[], object]


def measure_throughput(amount: float, run: Callable[[], object]) -> float:
    """Return `amount` in billions per second, for the fastest of five calls of `run`."""
    return amount / min(timeit.repeat(run, number=1, repeat=5)) / 1e9


def measure_peaks() -> dict[str, float]:
    """Return the throughputs of a float32 matrix product and of a memory copy, by unit."""
    matrix = np.ones((1024, 1024), np.float32)
    buffers = np.ones((2, 2**27), np.uint8)
    return {
        COMPUTE_UNIT: measure_throughput(2 * len(matrix) ** 3, lambda: matrix @ matrix),
        BANDWIDTH_UNIT: measure_throughput(buffers.nbytes, lambda: np.copyto(*buffers)),
    }


def count_network_operations() -> int:
    """Return the floating-point operations of the seam network for one side."""
    return 2 * sum(
        math.prod(shape) * (1 if name in PER_SIDE_LAYERS else count_windows(PIECE_SIZE))
        for name, shape in seam_network.LAYER_SHAPES.items()
        if name != "key"
    )


def list_workloads(pixels: PixelArray, partition: Partition) -> list[Workload]:
    """Return a workload for each kernel. `partition` has all pieces of `pixels`."""
    measure = partition.measure
    table = partition.descriptor_table
    side_count = 4 * len(pixels)
    all_sides = np.arange(side_count, dtype=np.int32)
    descriptor_bytes = table.descriptors[0].nbytes
    pairs = np.random.default_rng(0).integers(side_count, size=(2, PAIR_COUNT))
    queries = QueryBlock(all_sides[:QUERY_COUNT], all_sides)
    singletons = build_components(make_unmatched_sides(len(pixels)))
    merged = merge_components(
        build_components(singletons.neighbor_side), get_initial_candidates(partition), 5.0
    )
    candidates = partition.candidates
    ranked_count = (
        rank_merge_candidates(singletons, partition.scorer, candidates).partner >= 0
    ).sum()
    window_input = pixels[:64]
    window_bytes = sum(array.nbytes for array in extract_side_windows(window_input, 0, PIECE_SIZE))
    return [
        Workload(
            "window extraction",
            BANDWIDTH_UNIT,
            window_bytes + window_input.nbytes,
            lambda: extract_side_windows(window_input, 0, PIECE_SIZE),
        ),
        Workload(
            "descriptor extraction",
            COMPUTE_UNIT,
            count_network_operations() * QUERY_COUNT,
            lambda: measure.compute_descriptors(pixels[: QUERY_COUNT // 4]),
        ),
        Workload(
            "candidate search",
            COMPUTE_UNIT,
            2 * QUERY_COUNT * side_count * (seam_network.EMBEDDING_SIZE + 2),
            lambda: search_blocks(measure, table, [queries], all_sides),
        ),
        Workload(
            "pair scoring",
            BANDWIDTH_UNIT,
            2 * descriptor_bytes * PAIR_COUNT,
            lambda: score_pairs(table, *pairs),
        ),
        Workload(
            "merge ranking",
            BANDWIDTH_UNIT,
            descriptor_bytes * (ranked_count + side_count),
            lambda: rank_merge_candidates(singletons, partition.scorer, candidates),
        ),
        Workload(
            "component building",
            BANDWIDTH_UNIT,
            sum(array.nbytes for array in merged),
            lambda: build_components(merged.neighbor_side),
        ),
    ]


def print_kernel_throughputs(pixels: PixelArray) -> None:
    """Print the table for `pixels`, which must have at least 512 pieces of `PIECE_SIZE`."""
    rows = []
    with start_engine("local", None, 1) as engine:
        peaks = measure_peaks()
        store = run_stages_through(engine, pixels, "candidate_search").executor.store
        partition = Partition(store, np.arange(len(pixels)))
        for name, unit, amount, run in list_workloads(pixels, partition):
            throughput = measure_throughput(amount, run)
            peak = peaks[unit]
            rows.append(
                (name, f"{throughput:.1f}", f"{peak:.1f}", unit, f"{throughput / peak:.0%}")
            )
    print()
    print_table(("kernel, one core", "throughput", "peak", "unit", "fraction"), rows)
