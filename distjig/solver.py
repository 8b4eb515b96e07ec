"""`distjig.solve`: validate the arguments, run the pipeline on an engine, and save the result."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from distjig.config.options import Options, PieceSize, parse_options
from distjig.core.arrays import Array, PixelArray
from distjig.core.errors import InputError
from distjig.core.progress import Progress
from distjig.core.terminal import open_progress
from distjig.core.text import InformationalRemark, format_count
from distjig.execution.engine import Engine
from distjig.execution.limits import limit_cores
from distjig.execution.startup import check_engine, start_engine
from distjig.inputs.bag import Bag
from distjig.inputs.loading import BagInput, load
from distjig.inputs.origins import build_outlines_table
from distjig.inputs.path_inputs import exclude_output_paths
from distjig.inputs.pieces import PieceSet
from distjig.kernels.jit import report_compilation
from distjig.models.seam_model import SeamModel, read_model
from distjig.outputs.run_metadata import describe_run
from distjig.outputs.solution import RESULT_FILE_PATTERN, Solution, open_result_directory
from distjig.outputs.tables import PipelineResult, build_result_tables
from distjig.pins.constraints import Pins
from distjig.pins.name_matching import strip_name_prefix
from distjig.pins.pin_rows import PinRows, read_pins
from distjig.pins.validation import validate_pins
from distjig.pipeline.checkpoints import Checkpoints, compute_checkpoint_key
from distjig.pipeline.grid_selection import select_grid
from distjig.pipeline.ingestion import run_with_pieces
from distjig.pipeline.passes import PassRunner
from distjig.pipeline.resource_checks import check_disk, check_memory
from distjig.pipeline.stage import SolveContext
from distjig.pipeline.timing import StageTimer
from distjig.recognition.sideways_rotations import (
    check_sideways_rotation,
    to_file_rotations,
    to_stored_rotations,
)
from distjig.selection.measure_selection import MeasureChoice
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import PathLike

PIECES_PER_REQUESTED_CPU = 15_000  # for a cluster's autoscaler


def solve(
    pieces: BagInput,
    out: PathLike | None = None,
    *,
    piece_size: PieceSize | None = None,
    rotate: bool = True,
    puzzles: int | None = None,
    shape: str | tuple[int, int] | None = None,
    pins: PathLike | pa.Table | None = None,
    seed: int = 0,
    method: str = "default",
    measure: PathLike | Array | Callable[[PixelArray], Any] | None = None,
    model: PathLike | None = None,
    clustering: str = "single",
    stitching: bool = True,
    constants: Mapping[str, float] | None = None,
    candidates: bool = False,
    engine: str = "auto",
    address: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool | Progress | None = None,
) -> Solution:
    """Count the source images in a bag of pieces, and reassemble each.

    Parameters
    ----------
    pieces, piece_size
        As for `load`: an array of shape (piece_count, height, width, 3), a `Bag`, or paths.
    out
        Directory or URI for the result. If given, each stage is checkpointed, and the same call
        resumes an interrupted solve.
    rotate
        False if all pieces are known to be upright.
    puzzles, shape
        Hints: the number of source images, and the (rows, columns) of each.
    pins
        Placements that the result must keep, for some or all pieces, by `name` or `piece`: a CSV
        or Parquet file, or a table.
    seed
        Seed of all random choices.
    method
        "default", "paper" (Hammoudeh and Pollett, 2017) or "paikin-tal" (Paikin and Tal, 2015).
    measure
        "learned", "mgc", "prediction", or a custom measure: a side-by-side score table, a function
        from pieces to two embeddings per side, or a file with either.
    model
        A file from `train`, to use instead of the shipped seam model.
    clustering, stitching, constants
        The linkage for clustering segments, whether to grow mini-assemblies, and values that
        override the constants of the Mixed-Bag Solver.
    candidates
        Whether to return each side's best candidates and their scores, as the table "candidates".
    engine, address, workers
        Where the work runs. They do not change the result.
    overwrite
        Whether an earlier result in `out` may be replaced.
    progress
        True reports on standard error. None does so only on a terminal or in a notebook.
    """
    options = parse_options(
        rotate=rotate,
        puzzles=puzzles,
        shape=shape,
        seed=seed,
        method=method,
        measure=measure,
        model=model,
        clustering=clustering,
        stitching=stitching,
        constants=constants,
        candidates=candidates,
    )
    check_engine(engine, address, workers)
    if pins is not None and method != "default":
        raise InputError(
            f"method {method!r} (--method) does not support `pins` (--pins). Leave one of them out."
        )
    pin_rows = None if pins is None else read_pins(pins)
    with ExitStack() as stack:
        reporter = stack.enter_context(open_progress(progress))
        with limit_cores(workers):
            bag = load(
                exclude_output_paths(pieces, out, RESULT_FILE_PATTERN), piece_size, options.shape
            )
        check_memory(bag, options)
        seam_model = load_seam_model(options)
        output_directory = None
        if out is not None:
            output_directory = stack.enter_context(open_result_directory(out, overwrite))
        stack.enter_context(report_compilation(reporter.report_message))
        requested_cpus = len(bag) // PIECES_PER_REQUESTED_CPU
        active_engine = stack.enter_context(
            start_engine(engine, address, workers, reporter, requested_cpus)
        )
        if active_engine.name == "local":
            check_disk(bag, options)
        return solve_bag(
            active_engine, bag, seam_model, options, output_directory, reporter, pin_rows
        )


def solve_bag(
    engine: Engine,
    bag: Bag,
    model: SeamModel | None,
    options: Options,
    output_directory: OutputDirectory | None,
    progress: Progress,
    pin_rows: PinRows | None = None,
) -> Solution:
    """Solve `bag` on a running engine. For an ambiguous sheet, first select its best grid."""

    def solve_grid(
        bag: Bag, directory: OutputDirectory | None, progress: Progress, pins: Pins | None = None
    ) -> Solution:
        timer = StageTimer(engine, progress)

        def solve_pieces(pieces: PieceSet) -> Solution:
            context = SolveContext(engine, bag, pieces, model, options, pins, progress=progress)
            runner = PassRunner(context, timer, partial(_open_checkpoints, directory))
            result, final_context = runner.solve_pieces()
            solution = _build_solution(result, final_context, timer)
            if directory:
                _write_solution(solution, context, directory, timer)
            return solution

        return run_with_pieces(engine, bag, directory is not None, timer, solve_pieces)

    check_sideways_rotation(bag, options)
    bag = select_grid(
        bag, options, lambda candidate: solve_grid(candidate, None, Progress()).layout
    )
    pins = validate_pins(to_stored_rotations(pin_rows, bag), bag, options) if pin_rows else None
    for note in bag.profile.notes:
        progress.report_message(note)
    return solve_grid(bag, output_directory, progress, pins)


def load_seam_model(options: Options) -> SeamModel | None:
    """Return the model that `options` selects, or None if the measure needs none."""
    return read_model(options.model) if options.measure_name == "learned" else None


def compute_run_key(options: Options, model: SeamModel | None, *settings: object) -> str:
    """Return a hash of the build, `options`, the model's weights, and further `settings`."""
    weights = list(model.to_arrays().values()) if model else []
    return compute_checkpoint_key((replace(options, model=None), *settings), weights)


def _open_checkpoints(
    directory: OutputDirectory | None, context: SolveContext, pass_index: int
) -> Checkpoints:
    """Return the checkpoints of one pass. Each later pass keeps them in its own subdirectory."""
    if directory is None:
        return Checkpoints()
    work_directory = directory.work_directory
    if pass_index:
        work_directory /= f"pass-{pass_index}"
    return Checkpoints(work_directory, _compute_key(context))


def _compute_key(context: SolveContext) -> str:
    """Return a hash of everything that the checkpoints of a solve depend on."""
    pins_key = None
    if pins := context.pins:
        pins_key = compute_checkpoint_key(None, [*vars(pins.layout).values(), pins.puzzle_numbers])
    profile = context.bag.profile
    return compute_run_key(
        context.options,
        context.model,
        context.pieces.digest,
        context.pieces.margin,
        profile.sheet_shape,
        profile.jpeg_step,
        profile.are_shreds,
        profile.unusable_pieces,
        pins_key,
    )


def _build_solution(result: PipelineResult, context: SolveContext, timer: StageTimer) -> Solution:
    bag = context.bag
    information = [text for text in context.remarks if isinstance(text, InformationalRemark)]
    flaws = [text for text in context.remarks if not isinstance(text, InformationalRemark)]
    run_metadata = describe_run(bag, context.options, context.engine) | {
        "condition": context.get_result(MeasureChoice).degradation,
        "margin": context.pieces.margin,
        "overlap": list(context.pieces.overlap),
        "resumed": list(dict.fromkeys(timer.resumed_stages)),  # each pass lists its own
        "stages": timer.stages,
        "substages": timer.substages,
        "total": timer.get_totals(),
        "counts": context.engine.counts,
        "remarks": [str(remark) for remark in flaws + information],
        "informational_remarks": [str(remark) for remark in information],
    }
    names = strip_name_prefix(bag, context.pins.name_prefix) if context.pins else bag.names
    tables = build_result_tables(to_file_rotations(result, bag), names)
    if bag.profile.origins:
        tables["outlines"] = build_outlines_table(bag.profile.origins)
    return Solution(bag, result.layout, tables, run_metadata)


def _write_solution(
    solution: Solution, context: SolveContext, directory: OutputDirectory, timer: StageTimer
) -> None:
    with directory.stage_files() as staging_directory:
        timer.begin_stage("writing")
        solution.write_files(staging_directory, context.engine, context.pieces.take_original_pixels)
        timer.end_stage(format_count(solution.puzzles.num_rows, "picture"))
        solution.run["total"] = timer.get_totals()
        solution.write_run_metadata(staging_directory)
