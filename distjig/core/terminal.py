"""Progress on standard error: bars on a terminal, plain lines in a log or a notebook."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from distjig.core.progress import Progress
from distjig.core.redaction import redact_text

LOG_INTERVAL_SECONDS = 15.0  # between the lines of a long stage
_UNSAFE_CHARACTER = re.compile(
    r"[\x00-\x1f\x7f-\x9f"  # control codes, including the newline
    r"\u2028\u2029"  # line and paragraph separators
    r"\u202a-\u202e\u2066-\u206f"  # bidirectional embeddings, overrides and isolates
    r"\ud800-\udfff]"  # surrogates, from file names that are not UTF-8
)


def escape_control_characters(text: str) -> str:
    """Return `text` as one terminal line, with control characters escaped and URIs redacted."""
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], redact_text(text))


class LogProgress(Progress):
    """Prints a line when a stage ends, and at intervals during a long stage."""

    def begin_stage(self, stage: str, total: int | None = None) -> None:
        self._stage = stage
        self._total_steps = total
        self._completed_steps = 0
        self._start_time = time.perf_counter()
        self._last_log_time = self._start_time

    def advance_steps(self, steps: int = 1) -> None:
        self._completed_steps += steps
        if not self._total_steps or self._completed_steps >= self._total_steps:
            return
        now = time.perf_counter()
        if now - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            remaining_ratio = self._total_steps / max(self._completed_steps, 1) - 1
            remaining_seconds = (now - self._start_time) * remaining_ratio
            self.report_message(
                f"{self._stage}: {self._completed_steps:,} of {self._total_steps:,}, "
                f"about {remaining_seconds:,.0f} s left"
            )

    def end_stage(self, outcome: str) -> None:
        elapsed_seconds = time.perf_counter() - self._start_time
        self.report_message(f"{self._stage}: {outcome} ({elapsed_seconds:.2f} s)")

    def report_message(self, text: str) -> None:
        print(escape_control_characters(text), file=sys.stderr, flush=True)


class BarProgress(LogProgress):
    """Also draws a progress bar for the current stage, inside a `with self.bars` block."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.bars = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    def begin_stage(self, stage: str, total: int | None = None) -> None:
        super().begin_stage(stage, total)
        self._task = self.bars.add_task(stage, total=total)

    def advance_steps(self, steps: int = 1) -> None:
        self.bars.advance(self._task, steps)

    def end_stage(self, outcome: str) -> None:
        self.bars.remove_task(self._task)
        super().end_stage(outcome)

    def report_message(self, text: str) -> None:
        self.bars.console.print(
            escape_control_characters(text), markup=False, highlight=False, emoji=False
        )


@contextmanager
def open_progress(progress: bool | Progress | None) -> Iterator[Progress]:
    """Yield the reporter for the API's `progress` argument.

    True selects bars on a terminal and log lines elsewhere. None means True on a terminal or in a
    notebook, and False otherwise. A `Progress` instance is used as it is.
    """
    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    if isinstance(progress, Progress):
        yield progress
    elif progress and sys.stderr.isatty():
        reporter = BarProgress()
        with reporter.bars:
            yield reporter
    else:
        yield LogProgress() if progress else Progress()
