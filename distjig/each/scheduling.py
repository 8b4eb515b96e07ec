"""Grouping the inputs of `--each` into tasks, and running those on threads, processes or Ray."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from distjig.each.job_inputs import JobSource
from distjig.each.jobs import (
    JobInput,
    JobResult,
    JobSettings,
    make_failed_result,
    make_job_input,
    solve_job_inputs,
)
from distjig.execution.engine import Engine, Job
from distjig.execution.subprocesses import WorkerLostError, run_in_subprocess

MAX_INPUTS_PER_TASK = 8
INPUT_BYTES_PER_TASK = 2**22  # a task that exceeds this gets no further input
TARGET_TASKS_PER_WORKER = 4  # for load balancing
MIN_INPUTS_FOR_PROCESSES = 24  # fewer inputs are solved before a process has started
# The estimate of a task's memory: a base, plus a multiple of the size of its input files.
BASE_MEMORY_BYTES = 2**28
MEMORY_BYTES_PER_INPUT_BYTE = 40


@dataclass
class _InputGroup:
    """The inputs of one task."""

    names: list[str] = field(default_factory=list)
    byte_count: int = 0


def solve_sources(
    engine: Engine,
    sources: dict[str, JobSource],
    byte_counts: dict[str, int],
    settings: JobSettings,
) -> Iterator[tuple[str, JobResult]]:
    """Yield the name and the result of each of `sources`, in order of completion.

    `byte_counts` has the file size of each input, by name.
    """
    groups = _group_inputs(list(sources), byte_counts, engine.workers)
    is_local = engine.name == "local"
    thread_count = max(1, engine.workers // max(1, len(groups))) if is_local else 1
    # A small solve is mostly Python code, which the GIL keeps from running on several threads.
    uses_processes = is_local and engine.workers > 1 and len(sources) >= MIN_INPUTS_FOR_PROCESSES
    task_function = _solve_in_subprocess if uses_processes else solve_job_inputs
    shared_settings = engine.broadcast_value(settings)

    def generate_jobs() -> Iterator[tuple[int, Job]]:
        for group in groups:
            required_bytes = BASE_MEMORY_BYTES + MEMORY_BYTES_PER_INPUT_BYTE * group.byte_count
            job_inputs = [make_job_input(sources[name], settings, is_local) for name in group.names]
            yield required_bytes, (job_inputs, shared_settings, thread_count)

    for index, results in engine.map_unordered(task_function, generate_jobs()):
        yield from zip(groups[index].names, results, strict=True)


def _group_inputs(
    names: list[str], byte_counts: dict[str, int], worker_count: int
) -> list[_InputGroup]:
    """Split `names` into consecutive groups that are limited in count and in bytes."""
    balanced_count = len(names) // (TARGET_TASKS_PER_WORKER * worker_count) + 1
    max_count = min(MAX_INPUTS_PER_TASK, balanced_count)
    groups: list[_InputGroup] = []
    for name in names:
        if (
            not groups
            or len(groups[-1].names) == max_count
            or groups[-1].byte_count > INPUT_BYTES_PER_TASK
        ):
            groups.append(_InputGroup())
        groups[-1].names.append(name)
        groups[-1].byte_count += byte_counts[name]
    return groups


def _solve_in_subprocess(
    job_inputs: list[JobInput], settings: JobSettings, thread_count: int
) -> list[JobResult]:
    """Run `solve_job_inputs` in a worker process. After a crash, retry each input separately."""
    try:
        return run_in_subprocess(solve_job_inputs, (job_inputs, settings, thread_count), None)
    except WorkerLostError:
        if len(job_inputs) == 1:
            message = "The worker process exited without a result; it may have run out of memory."
            return [make_failed_result(message)]
    return [
        _solve_in_subprocess([job_input], settings, thread_count)[0] for job_input in job_inputs
    ]
