"""The `solve_each` function: argument checks, resumption from the journal, and the result."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

import distjig
from distjig.batch_runner import BatchKind, BatchRunner, EngineOptions, locate_output, open_batch
from distjig.config.custom_measure import CustomMeasure
from distjig.config.options import PieceSize, parse_options, parse_piece_size
from distjig.core.errors import InputError
from distjig.core.progress import Progress
from distjig.core.text import format_count
from distjig.each.job_inputs import InputFingerprint, JobSource, find_inputs
from distjig.each.jobs import JobSettings
from distjig.each.saving import list_image_names, save_results
from distjig.each.scheduling import solve_sources
from distjig.execution.engine import Engine
from distjig.execution.startup import check_engine
from distjig.inputs.path_inputs import as_paths, materialize_iterable
from distjig.outputs.solution import INPUTS_FILE, PLACEMENTS_FILE, RESULT_FILE_PATTERN
from distjig.solver import compute_run_key, load_seam_model
from distjig.storage.journal import Record
from distjig.storage.manifest import TRUTH_FILE
from distjig.storage.paths import PathLike, StoragePath, escape_invalid_utf8, translate_write_errors

_BATCH_KIND = BatchKind(
    reserved_pattern=rf"{RESULT_FILE_PATTERN}|{INPUTS_FILE}|(?s:.*)\.png",
    marker_file=PLACEMENTS_FILE,
    stage_name="solving",
    job_noun="input",
    failure_format="{input}: {error}",
    jobs_per_core=200,
    retries_failures=True,
)


@dataclass
class Solutions:
    """The result of `distjig.solve_each`. The column `input` joins the three tables."""

    inputs: pa.Table
    placements: pa.Table
    puzzles: pa.Table

    @property
    def failed(self) -> dict[str, str]:
        """The error message of each input that failed in this run, by input name."""
        return {row["input"]: row["error"] for row in self.inputs.to_pylist() if row["error"]}


def solve_each(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    piece_size: PieceSize | None = None,
    engine: str = "auto",
    address: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool | Progress | None = None,
    **solve_options: Any,
) -> Solutions:
    """Solve each sheet, directory or ZIP file in `inputs` separately, and save `out/NAME.png`.

    A failed input does not stop the others: see `Solutions.failed`. After an interruption, the same
    call resumes the batch. With `overwrite`, a run in which an input fails keeps every earlier
    result that it does not replace. All other arguments are those of `solve`.
    """
    if solve_options.pop("pins", None) is not None:
        raise InputError("`pins` (--pins) applies to one bag, so it cannot go with --each.")
    options = parse_options(**solve_options)
    if options.candidates:
        raise InputError(
            "`candidates` (--candidates) applies to one bag, so it cannot go with --each."
        )
    parsed_piece_size = None if piece_size is None else parse_piece_size(piece_size)
    check_engine(engine, address, workers)
    patterns = as_paths(materialize_iterable(inputs))
    if patterns is None:
        raise InputError(
            "solve_each takes paths as `inputs`. Pass arrays or images to solve, one bag at a time."
        )
    location = locate_output(out)
    if (location / TRUTH_FILE).is_file():
        raise InputError(
            f"{location} holds a bag from mix. Choose another directory for `out` (--out)."
        )
    sources = find_inputs(patterns, Path(location.path).resolve())
    settings = JobSettings(parsed_piece_size, options, load_seam_model(options), workers)
    key = _compute_batch_key(settings)
    with open_batch(_BATCH_KIND, location, key, overwrite, progress) as runner:
        return _run_batch(runner, sources, settings, EngineOptions(engine, address, workers))


def _compute_batch_key(settings: JobSettings) -> str:
    """Return the key that an unfinished batch must have to be resumed.

    A custom measure's `repr` can be random. It goes into each input's fingerprint instead, so that
    a mismatch solves the inputs again instead of rejecting the output directory.
    """
    options = settings.options
    if isinstance(options.measure, CustomMeasure):
        options = replace(options, measure=None)
    return compute_run_key(options, settings.model, settings.piece_size)


def _run_batch(
    runner: BatchRunner,
    sources: dict[str, JobSource],
    settings: JobSettings,
    engine_options: EngineOptions,
) -> Solutions:
    """Solve the `sources` that have no reusable record in the journal, and save all results."""
    location = runner.output_directory.path
    image_directory = runner.output_directory.work_directory / "pictures"
    with translate_write_errors(location):
        image_directory.make_directory()
    measure = repr(settings.options.measure)
    fingerprints = {
        name: InputFingerprint(
            escape_invalid_utf8(source.path), *source.compute_fingerprint(), measure
        )
        for name, source in sources.items()
    }
    records = _select_reusable_records(runner.journal.records, fingerprints, image_directory)
    pending_sources = {name: source for name, source in sources.items() if name not in records}
    byte_counts = {name: fingerprints[name].byte_count for name in pending_sources}

    def generate_records(engine: Engine) -> Iterator[Record]:
        for name, result in solve_sources(engine, pending_sources, byte_counts, settings):
            record = result.record | {"input": name, "stamp": list(fingerprints[name])}
            with translate_write_errors(location):
                for file_name, png in zip(list_image_names(record), result.images, strict=True):
                    (image_directory / file_name).write_atomically(png)
            yield record

    new_records, metadata = runner.run_jobs(
        generate_records,
        engine_options,
        pending_count=len(pending_sources),
        finished_count=len(records),
        summary=format_count(len(pending_sources), "input"),
    )
    records |= {record["input"]: record for record in new_records}
    metadata |= {"inputs": len(sources), "versions": {"distjig": distjig.__version__}}
    ordered_records = [records[name] for name in sources]
    tables = save_results(
        ordered_records, metadata, image_directory, runner.output_directory, runner.progress
    )
    return Solutions(tables["inputs"], tables["placements"], tables["puzzles"])


def _select_reusable_records(
    records: list[Record], fingerprints: dict[str, InputFingerprint], image_directory: StoragePath
) -> dict[str, Record]:
    """Return the records whose input is unchanged and whose images exist, by input name."""
    image_names = set(image_directory.list_names())
    # The directory holds only the images of an input's latest record.
    latest_records = {record["input"]: record for record in records}
    return {
        name: record
        for name, record in latest_records.items()
        if tuple(record["stamp"]) == fingerprints.get(name)
        and image_names.issuperset(list_image_names(record))
    }
