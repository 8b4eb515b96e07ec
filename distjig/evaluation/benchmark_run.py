"""One run of a batch: mix a bag, solve it with one method and score it, in a subprocess."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distjig.config.options import parse_options
from distjig.core.errors import DistjigError, InputError
from distjig.evaluation.columns import Record
from distjig.evaluation.command import SolverCommand
from distjig.evaluation.methods import SuiteMethod
from distjig.evaluation.scoring import Score, score
from distjig.evaluation.suites import BagSpec
from distjig.execution.machine_failures import (
    MachineError,
    create_machine_failure,
    describe_scratch_error,
    is_exhaustion_message,
)
from distjig.execution.memory import get_peak_memory, reset_peak_memory
from distjig.execution.scratch import create_scratch_directory
from distjig.execution.subprocesses import WorkerLostError, run_in_subprocess
from distjig.inputs.bag import Bag
from distjig.inputs.decoding import ImageFile, read_rgb_image
from distjig.kernels.jit import measure_compile_seconds
from distjig.pipeline.resource_checks import check_disk
from distjig.solver import solve
from distjig.storage.manifest import TRUTH_FILE
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import escape_invalid_utf8
from distjig.synthetic.mixing import build_truth_table, mix

PROBE_BYTES = 2**16  # written after a failed run, to test that the disk accepts data
_JPEG_SETTINGS = ("sheet_jpeg", "tile_jpeg", "table")  # with these, a solver reads JPEG files


class BenchmarkRun(NamedTuple):
    """The input of one method's run on one bag."""

    bag_spec: BagSpec
    image_contents: list[bytes]  # the source images' files, so that workers need no shared disk
    method: SuiteMethod
    workers: int = 1
    kept_directory: Path | None = None  # for the bag and the solution, in the work directory


def run_benchmark(run: BenchmarkRun, timeout: float) -> Record:
    """Return the record of `run`, or a machine failure if the machine prevented a result.

    `timeout` is in seconds.
    """
    if run.kept_directory:
        shutil.rmtree(run.kept_directory, ignore_errors=True)  # files of an interrupted attempt
    try:
        with create_scratch_directory() as scratch_directory:
            record = _run_with_timeout(run, scratch_directory, timeout)
            if record["status"] != "ok":  # a solver may crash or hang on a full disk
                (scratch_directory / "probe").write_bytes(bytes(PROBE_BYTES))
            return record
    except MachineError as error:
        return create_machine_failure(str(error))
    except OSError as error:
        return create_machine_failure(describe_scratch_error(error))


def format_image_label(path: Path) -> str:
    """Return "directory/file", which names a source image in a batch's tables."""
    return escape_invalid_utf8(f"{path.parent.name}/{path.name}")


def _run_with_timeout(run: BenchmarkRun, scratch_directory: Path, timeout: float) -> Record:
    start_time = time.perf_counter()
    try:
        return run_in_subprocess(_compute_record, (run, scratch_directory), timeout)
    except TimeoutError:
        failure = {"status": "timeout", "error": f"no result after {timeout:g} s"}
    except WorkerLostError:
        failure = {"status": "failed", "error": "its process crashed, or ran out of memory"}
    except OSError as error:
        raise MachineError(f"Cannot start a worker process: {error.strerror or error}.") from None
    return {**failure, "seconds": time.perf_counter() - start_time}


def _compute_record(run: BenchmarkRun, scratch_directory: Path) -> Record:
    """Mix, solve and score in this process. An exception becomes the record of a failure."""
    solver = run.method.solver
    try:
        reset_peak_memory()
        bag, bag_path = _mix_bag(run, scratch_directory / "bag")
        if isinstance(solver, SolverCommand):
            output_directory = scratch_directory / "out"
            result, metadata = _solve_with_command(solver, run, bag, bag_path, output_directory)
        else:
            result, metadata = _solve_with_distjig(solver, run, bag, bag_path)
    except Exception as error:
        prefix = "" if isinstance(error, DistjigError) else f"{type(error).__name__}: "
        message = escape_invalid_utf8(f"{prefix}{error}")
        if isinstance(error, MachineError) or is_exhaustion_message(message):
            return create_machine_failure(message)
        return {"status": "failed", "error": message}
    return {
        "status": "ok",
        "pieces": len(bag),
        **result.summary,
        **metadata,
        "by_picture": result.pictures.to_pylist(),
    }


def _mix_bag(run: BenchmarkRun, bag_directory: Path) -> tuple[Bag, Path]:
    """Return the bag and the path of its pieces, which exists only if the solver reads files.

    The truth file is deleted from `bag_directory`, so that the solver cannot read it.
    """
    bag_spec = run.bag_spec
    images = [
        read_rgb_image(ImageFile(path.name, content))
        for path, content in zip(bag_spec.image_paths, run.image_contents, strict=True)
    ]
    if run.kept_directory:
        mix(images, run.kept_directory, seed=bag_spec.seed, **bag_spec.mix_options)
    is_jpeg = any(bag_spec.settings[key] for key in _JPEG_SETTINGS)
    needs_files = is_jpeg or isinstance(run.method.solver, SolverCommand)
    output_directory = bag_directory if needs_files else None
    bag = mix(images, output_directory, seed=bag_spec.seed, **bag_spec.mix_options)
    bag.pictures = [format_image_label(path) for path in bag_spec.image_paths]
    (bag_directory / TRUTH_FILE).unlink(missing_ok=True)
    # The only visible entry is a Parquet file, a sheet or a directory of tiles.
    return bag, next(bag_directory.glob("[!.]*"), bag_directory)


def _get_shape_hint(run: BenchmarkRun, bag: Bag) -> tuple[int, int] | None:
    """Return the (rows, cols) that all source images have, if the method sets `give_shape`."""
    if not run.method.columns["give_shape"] or bag.truth is None:
        return None
    shapes = bag.truth.compute_shapes()
    if (np.sort(shapes) != np.sort(shapes[0])).any():
        raise InputError(
            "give_shape requires source images of one shape, but this bag's differ. Set `fit`."
        )
    return int(shapes[0, 0]), int(shapes[0, 1])


def _solve_with_distjig(
    options: dict[str, Any], run: BenchmarkRun, bag: Bag, bag_path: Path
) -> tuple[Score, Record]:
    """Return the score of `solve(**options)`, and its time, memory and version columns."""
    settings = run.bag_spec.settings
    needs_piece_size = settings["sheet_jpeg"] and not settings["hide_size"]
    start_time = time.perf_counter()
    # Compile time is subtracted, or it would all be attributed to the first method.
    with measure_compile_seconds() as compile_seconds, _detect_disk_shortage(bag, options):
        solution = solve(
            bag_path if bag_path.exists() else bag.pixels,
            piece_size=(bag.width, bag.height) if needs_piece_size else None,
            rotate=settings["rotate"],
            puzzles=len(run.image_contents) if run.method.columns["give_count"] else None,
            shape=_get_shape_hint(run, bag),
            engine="local",
            workers=run.workers,
            progress=False,
            **options,
        )
    seconds = time.perf_counter() - start_time - sum(compile_seconds)
    if run.kept_directory:
        solution.save(run.kept_directory, overwrite=True)
    result = score(solution, build_truth_table(bag))
    stages = solution.run["stages"]
    versions = solution.run["versions"]
    return result, {
        "seconds": seconds,
        **{f"seconds_{name}": timing["seconds"] for name, timing in stages.items()},
        "gigabytes": get_peak_memory() / 2**30,
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }


@contextmanager
def _detect_disk_shortage(bag: Bag, options: dict[str, Any]) -> Iterator[None]:
    """Raise MachineError if `solve` failed and its check of the free disk space fails too."""
    try:
        yield
    except DistjigError:
        parsed_options = parse_options(**options, puzzles=1)
        try:
            check_disk(bag, parsed_options)
        except DistjigError as error:
            raise MachineError(str(error)) from None
        raise


def _solve_with_command(
    command: SolverCommand, run: BenchmarkRun, bag: Bag, bag_path: Path, output_directory: Path
) -> tuple[Score, Record]:
    """Return the score of the placements that `command` writes, and its time column."""
    rows, cols = _get_shape_hint(run, bag) or (0, 0)
    hints = {
        "count": len(run.image_contents),
        "rows": rows,
        "cols": cols,
        "rotate": int(run.bag_spec.settings["rotate"]),
        "width": bag.width,
        "height": bag.height,
    }
    output_directory.mkdir()
    placements_path, seconds = command.solve_bag(bag, bag_path, output_directory, hints)
    if run.kept_directory:
        kept_directory = OutputDirectory(
            run.kept_directory, r"placements\.(csv|parquet)", placements_path.name, overwrite=True
        )
        with kept_directory, kept_directory.stage_files() as staging_directory:
            (staging_directory / placements_path.name).write_bytes(placements_path.read_bytes())
    return score(placements_path, bag), {"seconds": seconds}
