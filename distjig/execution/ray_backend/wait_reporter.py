"""Progress messages during a long wait for Ray, and the timeout for a cluster without workers."""

import time
from collections.abc import Callable

from distjig.core.errors import DistjigError

MIN_REPEAT_SECONDS = 30.0  # the earliest time in a wait at which a second message is reported
NO_NODE_TIMEOUT_SECONDS = 1800.0


class WaitReporter:
    """Reports one wait through `report_message`, at intervals that double."""

    def __init__(self, report_message: Callable[[str], None]) -> None:
        self._report_message = report_message
        self._start_time = time.monotonic()
        self._next_report_seconds = 0.0

    @property
    def elapsed_seconds(self) -> float:
        """The duration of the wait so far."""
        return time.monotonic() - self._start_time

    def is_due(self, min_seconds: float) -> bool:
        """Return whether the wait has lasted `min_seconds`, and the next message is due."""
        return self.elapsed_seconds >= max(min_seconds, self._next_report_seconds)

    def report_reason(self, reason: str, min_seconds: float) -> None:
        """Report the `reason` for the wait, if `is_due(min_seconds)`."""
        if self.is_due(min_seconds):
            elapsed_seconds = self.elapsed_seconds
            self._next_report_seconds = max(2 * elapsed_seconds, MIN_REPEAT_SECONDS)
            self._report_message(f"Waiting for Ray, {elapsed_seconds:,.0f} s so far: {reason}.")

    def report_no_nodes(self) -> None:
        """Report that no node has a CPU. Raise DistjigError after NO_NODE_TIMEOUT_SECONDS."""
        if self.elapsed_seconds > NO_NODE_TIMEOUT_SECONDS:
            raise DistjigError(
                "The Ray cluster has had no node with a CPU for "
                f"{NO_NODE_TIMEOUT_SECONDS / 60:g} minutes. "
                "Start a worker node, and run the same command to resume."
            )
        self.report_reason(
            "it has no node with a CPU. Start a worker node, unless an autoscaler will", 0
        )
