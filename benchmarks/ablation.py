"""Remove each optimizer of the default method in turn, and measure accuracy and CPU time.

    python benchmarks/ablation.py DIRECTORY [--only SCENARIO...] [--max-bags N]

DIRECTORY holds photographs. The first row of a scenario has the full method's means, and the others
the differences from it. `seconds` is the CPU time of the stages up to the orientation.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy
from itertools import batched, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import distjig
from distjig.config.options import Options
from distjig.evaluation.metrics import compute_bag_metrics, compute_image_metrics
from distjig.execution.engine import Engine
from distjig.execution.inline import start_inline_engine
from distjig.inputs.bag import Bag
from distjig.pipeline.ingestion import read_pieces
from distjig.pipeline.methods import DEFAULT_METHOD
from distjig.pipeline.records import Assembly
from distjig.pipeline.stage import SolveContext
from distjig.solver import load_seam_model

# For each scenario, the images per bag and the arguments of `distjig.mix`.
SCENARIOS: dict[str, tuple[int, dict[str, Any]]] = {
    "clean": (4, {}),
    "drop": (2, {"drop": 0.3}),
    "erode": (1, {"piece_size": 50, "erode": 5, "rotate": False}),
    "noise": (2, {"noise": 8}),
    "jpeg": (1, {"sheet_jpeg": 75}),
    "mixed": (2, {"erode": 1, "noise": 5, "drop": 0.15}),
    "small": (1, {"piece_size": 96, "erode": 7}),
    "large": (58, {"piece_size": 24}),
}
STAGES = [stage for stages in DEFAULT_METHOD.values() for stage in stages]
STAGES = list(takewhile(lambda stage: stage.name != "orientation", STAGES))


class Ablation(NamedTuple):
    """The removal of one optimizer."""

    first_stage: str  # the first that is affected
    skips_stage: bool = False
    functions: tuple[str, ...] = ()  # replaced by the identity from that stage on
    stitching: bool = True


ABLATIONS = {
    "further merges": Ablation("second_merge", True, ("pipeline.merge_tasks.merge_components",)),
    "mini-assemblies": Ablation("mini_assemblies", stitching=False),
    "component placement": Ablation("component_placement", True),
    "hole filling": Ablation(
        "frame_filling", functions=("refinement.frame_filling.fill_holes_greedily",)
    ),
    "annealing": Ablation(
        "frame_filling",
        functions=(
            "refinement.frame_filling.anneal_grid",
            "refinement.rectangle_search.anneal_grid",
        ),
    ),
    "genetic search": Ablation("rectangle_search", True),
}


class StageRun(NamedTuple):
    """A stage's result, which is None if it was skipped, and its CPU time."""

    record: object
    seconds: float


def copy_record(stage_index: int, record: object) -> object:
    """Return a copy of `record` if later stages may modify it."""
    return record if stage_index < len(DEFAULT_METHOD["compatibility"]) else deepcopy(record)


def run_stages(context: SolveContext, prefix: list[StageRun]) -> list[StageRun]:
    """Restore the results of the first stages from `prefix`, and run the remaining stages."""
    runs = list(prefix)
    for index, (record, _) in enumerate(prefix):
        context.store_result(copy_record(index, record))
    for index, stage in enumerate(STAGES[len(prefix) :], len(prefix)):
        start = time.process_time()
        record = stage.run(context) if stage.condition(context) else None
        seconds = time.process_time() - start
        runs.append(StageRun(copy_record(index, record), seconds))
        context.store_result(record)
    return runs


def compute_figures(context: SolveContext, runs: list[StageRun]) -> tuple[float, float, float]:
    """Return the ENAS, the neighbor accuracy and the CPU seconds of a finished run."""
    truth = context.bag.truth
    assert truth is not None
    layout = context.get_result(Assembly).layout
    enas = float(compute_image_metrics(truth, layout)["enas"].mean())
    return enas, compute_bag_metrics(truth, layout)["neighbour"], sum(run.seconds for run in runs)


def measure_bag(engine: Engine, bag: Bag, rotate: bool) -> Iterator[tuple[float, float, float]]:
    """Yield the figures of the full method, and then those of each of `ABLATIONS`."""
    options = Options(rotate=rotate)
    pieces = read_pieces(engine, bag, False)
    context = SolveContext(engine, bag, pieces, load_seam_model(options), options)
    full_runs = run_stages(context, [])
    yield compute_figures(context, full_runs)
    for first_stage, skips_stage, functions, stitching in ABLATIONS.values():
        prefix = full_runs[: [stage.name for stage in STAGES].index(first_stage)]
        context.options = Options(rotate=rotate, stitching=stitching)
        if skips_stage:
            prefix.append(StageRun(None, 0.0))
        with ExitStack() as stack:
            for function in functions:
                stack.enter_context(patch(f"distjig.{function}", lambda state, *_: state))
            yield compute_figures(context, run_stages(context, prefix))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--max-bags", type=int, default=12)
    arguments = parser.parse_args()
    paths = sorted(arguments.directory.iterdir())
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    print(f"{'scenario':9}{'without':21}{'enas':>9}{'neighbour':>11}{'seconds':>9}")
    for scenario in arguments.only:
        images_per_bag, settings = SCENARIOS[scenario]
        rotate = settings.get("rotate", True)
        figures = []
        for images in islice(batched(paths, images_per_bag, strict=False), arguments.max_bags):
            with start_inline_engine() as engine:
                figures.append(list(measure_bag(engine, distjig.mix(images, **settings), rotate)))
        full, *ablated = np.mean(figures, 0)
        print(f"{scenario:30}{full[0]:9.4f}{full[1]:11.4f}{full[2]:9.3f}")
        for name, means in zip(ABLATIONS, ablated, strict=True):
            enas, neighbor, seconds = means - full
            print(f"{'':9}{name:21}{enas:+9.4f}{neighbor:+11.4f}{seconds:+9.3f}", flush=True)


if __name__ == "__main__":
    main()
