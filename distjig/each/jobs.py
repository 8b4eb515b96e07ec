"""The task of `--each`: solving a few inputs, with any error confined to its own input."""

import base64
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from distjig.config.options import Options
from distjig.core.errors import DistjigError
from distjig.core.progress import Progress
from distjig.each.job_inputs import JobSource
from distjig.execution.engine import Engine
from distjig.execution.inline import start_inline_engine
from distjig.execution.limits import limit_cores
from distjig.execution.machine_failures import create_machine_failure, is_exhaustion_message
from distjig.execution.startup import start_engine
from distjig.inputs.bag import Bag
from distjig.inputs.decoding import ImageFile
from distjig.inputs.discovery import find_images
from distjig.inputs.loading import load
from distjig.inputs.path_inputs import is_stored_bag, read_image_files
from distjig.models.seam_model import SeamModel
from distjig.pipeline.resource_checks import check_memory
from distjig.solver import solve_bag
from distjig.storage.journal import Record
from distjig.storage.paths import escape_invalid_utf8

TABLE_NAMES = ("placements", "puzzles")  # the tables of a solution that the batch keeps


class JobSettings(NamedTuple):
    """The settings that all inputs of a batch have in common."""

    piece_size: tuple[int, int] | None  # width and height
    options: Options
    model: SeamModel | None
    workers: int | None = None  # limits the cores with which the driver reads an input


class JobInput(NamedTuple):
    """An input as it is sent to a worker. Without `content` or `error`, the worker reads `path`."""

    path: str
    content: list[ImageFile] | Bag | None = None
    error: str | None = None  # why the driver could not read the content


class JobResult(NamedTuple):
    """The result of one input."""

    record: Record  # JSON values, for the journal
    images: list[bytes]  # a PNG file per puzzle


def make_job_input(source: JobSource, settings: JobSettings, is_worker_local: bool) -> JobInput:
    """Return the job input for `source`, with its content unless the worker can read the path."""
    if not source.members and (is_worker_local or "://" in source.path):
        return JobInput(source.path)
    try:
        with limit_cores(settings.workers):
            return JobInput(source.path, _read_content(source, settings))
    except Exception as error:
        return JobInput(source.path, error=_describe_error(error))


def _read_content(source: JobSource, settings: JobSettings) -> list[ImageFile] | Bag:
    """Return the still encoded image files of `source`, or its bag if it has no image files."""
    images = source.members
    if not images and not is_stored_bag(source.path):
        images, _ = find_images([Path(source.path)])
    if not images:
        return load(source.path, settings.piece_size)
    return [ImageFile(image.name, image.read_bytes(), page=image.page) for image in images]


def solve_job_inputs(
    job_inputs: list[JobInput], settings: JobSettings, thread_count: int
) -> list[JobResult]:
    """Read and solve `job_inputs` one after another, on at most `thread_count` cores."""
    if thread_count == 1:
        engine_context = start_inline_engine()
    else:
        engine_context = start_engine("local", None, thread_count)
    # The limit is set inside the task, since a worker does not inherit context variables.
    with limit_cores(thread_count), engine_context as engine:
        return [_solve_job_input(engine, job_input, settings) for job_input in job_inputs]


def make_failed_result(message: str) -> JobResult:
    """Return the result for an error `message`: a machine failure, or else a failed input."""
    if is_exhaustion_message(message):
        return JobResult(create_machine_failure(message), [])
    return JobResult({"status": "failed", "error": message}, [])


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory."
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, DistjigError | OSError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}"
    return escape_invalid_utf8(message)


def _solve_job_input(engine: Engine, job_input: JobInput, settings: JobSettings) -> JobResult:
    if job_input.error is not None:
        return make_failed_result(job_input.error)
    try:
        bag = _load_bag(job_input, settings)
        check_memory(bag, settings.options)
        solution = solve_bag(engine, bag, settings.model, settings.options, None, Progress())
        record = {
            "status": "ok",
            "pieces": len(solution.bag),
            "puzzles": solution.puzzles.num_rows,
            "leftovers": len(solution.leftovers),
            "doubtful": solution.doubtful,
            "remarks": " ".join(solution.run["remarks"]) or None,
            "tables": {name: _encode_table(solution.tables[name]) for name in TABLE_NAMES},
        }
        return JobResult(record, solution.encode_images())
    except Exception as error:
        return make_failed_result(_describe_error(error))


def _load_bag(job_input: JobInput, settings: JobSettings) -> Bag:
    shape = settings.options.shape
    if job_input.content is None:
        return load(job_input.path, settings.piece_size, shape)
    if isinstance(job_input.content, Bag):
        return job_input.content
    height_and_width = None if settings.piece_size is None else settings.piece_size[::-1]
    source_name = escape_invalid_utf8(job_input.path)
    return read_image_files(job_input.content, source_name, height_and_width, shape)


def _encode_table(table: pa.Table) -> str:
    """Return `table` as a Base64-encoded Arrow IPC stream, which a JSON record can hold."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def decode_table(record: Record, name: str) -> pa.Table:
    """Return the table `name`, one of TABLE_NAMES, from the `record` of a solved input."""
    return pa.ipc.open_stream(base64.b64decode(record["tables"][name])).read_all()
