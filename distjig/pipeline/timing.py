"""Wall-clock and processor times of the stages, and their progress reports."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from distjig.core.progress import Progress
from distjig.execution.engine import Engine
from distjig.schemas import TIMING_KEYS

type Timings = dict[str, float]


class StageTimer:
    """Records the timings of `run.json`, for each group of stages and for each stage in it.

    The timings are wall-clock seconds; those in which the driver did not wait for a task;
    processor seconds of all work; and processor seconds on the critical path, which is the
    driver's own work plus the longest task of each parallel step.
    """

    def __init__(self, engine: Engine, progress: Progress) -> None:
        self.progress = progress
        self.stages: dict[str, Timings] = {}
        self.substages: dict[str, dict[str, Timings]] = {}
        self.resumed_stages: list[str] = []
        self._engine = engine
        self._process = psutil.Process()
        self._initial_clocks = self._read_clocks()

    def begin_stage(self, stage: str, step_count: int | None = None) -> None:
        """Start timing `stage`, whose progress has `step_count` steps if that is known."""
        self._stage = stage
        self._stage_clocks = self._read_clocks()
        self.progress.begin_stage(stage, step_count)

    def end_stage(self, summary: str) -> None:
        """Record the timings of the current stage, and the driver's private memory after it."""
        memory = self._process.memory_info()
        gigabytes = round((memory.rss - getattr(memory, "shared", 0)) / 2**30, 3)
        timings = self._measure_since(self._stage_clocks)
        self.stages[self._stage] = timings | {"driver_gigabytes": gigabytes}
        self.progress.end_stage(summary)

    @contextmanager
    def time_substage(self, name: str) -> Iterator[None]:
        """Record the timings of the block under the current stage and `name`."""
        start_clocks = self._read_clocks()
        yield
        self.substages.setdefault(self._stage, {})[name] = self._measure_since(start_clocks)

    def get_totals(self) -> Timings:
        """Return the timings since this timer was created."""
        return self._measure_since(self._initial_clocks)

    def _measure_since(self, start_clocks: tuple[float, ...]) -> Timings:
        clocks = zip(TIMING_KEYS, start_clocks, self._read_clocks(), strict=True)
        return {key: round(end - start, 4) for key, start, end in clocks}

    def _read_clocks(self) -> tuple[float, ...]:
        """Return the cumulative clocks, in the order of `TIMING_KEYS`."""
        wall_seconds = time.perf_counter()
        driver_cpu_seconds = time.thread_time()
        return (
            wall_seconds,
            wall_seconds - self._engine.wait_seconds,
            driver_cpu_seconds + self._engine.work_seconds,
            driver_cpu_seconds + self._engine.critical_path_seconds,
        )
