"""Running the jobs of a resumable batch, for `solve --each` and `bench`."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from distjig.core.errors import InputError
from distjig.core.progress import Progress
from distjig.core.terminal import open_progress
from distjig.core.text import format_count
from distjig.execution.engine import Engine
from distjig.execution.machine_failures import raise_machine_failure
from distjig.execution.scratch import remove_orphaned_scratch_directories
from distjig.execution.startup import start_engine
from distjig.execution.subprocesses import terminate_workers_on_exit
from distjig.schemas import FORMAT_VERSION
from distjig.storage.journal import Journal, Record
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import PathLike, StoragePath, resolve_path


class BatchKind(NamedTuple):
    """The constants in which the batch commands differ."""

    reserved_pattern: str  # matches the name of every file that the result may contain
    marker_file: str  # is written last, and marks the result as complete
    stage_name: str
    job_noun: str
    failure_format: str  # of the message about a failed job; its fields are the record's keys
    jobs_per_core: int  # sets the core count that a cluster's autoscaler is asked for
    retries_failures: bool  # whether a resumed batch runs a failed job again


class EngineOptions(NamedTuple):
    """The leading arguments of `start_engine`."""

    kind: str
    address: str | None
    workers: int | None


@dataclass
class BatchRunner:
    """Runs the pending jobs of an open batch, and appends their records to its journal."""

    kind: BatchKind
    output_directory: OutputDirectory
    journal: Journal
    progress: Progress

    def run_jobs(
        self,
        generate_records: Callable[[Engine], Iterable[Record]],
        engine_options: EngineOptions,
        *,
        pending_count: int,
        finished_count: int,
        summary: str,
    ) -> tuple[list[Record], Record]:
        """Return the records of the pending jobs, and the run's engine and timing metadata.

        `generate_records` yields one record per job, with a `status` and, unless that is "ok", an
        `error`. A machine failure raises MachineError, and its job stays pending.
        """
        kind = self.kind
        progress = self.progress
        if finished_count:
            finished_jobs = format_count(finished_count, f"finished {kind.job_noun}")
            progress.report_message(f"Resuming after {finished_jobs}.")
        records = []
        useful_cores = pending_count // kind.jobs_per_core
        with (
            terminate_workers_on_exit(),
            start_engine(*engine_options, progress, useful_cores) as engine,
        ):
            progress.begin_stage(kind.stage_name, pending_count)
            start_time = time.perf_counter()
            for record in generate_records(engine):
                raise_machine_failure(record)
                records.append(record)
                if record["status"] == "ok" or not kind.retries_failures:
                    self.journal.append_record(record)
                if record["status"] != "ok":
                    progress.report_message(kind.failure_format.format_map(record))
                progress.advance_steps()
            progress.end_stage(summary)
            return records, {
                "format_version": FORMAT_VERSION,
                "engine": engine.name,
                "workers": engine.workers,
                "seconds": time.perf_counter() - start_time,
            }


def locate_output(out: PathLike) -> StoragePath:
    """Return the path of `out`, which must be local, since the journal is appended to."""
    location = resolve_path(out)
    if not location.is_local:
        raise InputError(
            "For a batch, `out` (--out) must be a directory on this machine, not a URI; "
            f"got {location}."
        )
    return location


@contextmanager
def open_batch(
    kind: BatchKind,
    location: StoragePath,
    key: str,
    overwrite: bool,
    progress: bool | Progress | None,
) -> Iterator[BatchRunner]:
    """Lock the output directory, and load the journal of an unfinished batch with this `key`."""
    remove_orphaned_scratch_directories()
    with (
        open_progress(progress) as progress_listener,
        OutputDirectory(location, kind.reserved_pattern, kind.marker_file, overwrite) as directory,
    ):
        journal = Journal(directory.work_directory, key, overwrite)
        yield BatchRunner(kind, directory, journal, progress_listener)
