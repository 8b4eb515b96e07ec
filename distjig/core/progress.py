"""The interface through which stages report their progress."""


class Progress:
    """A reporter that discards every event. `distjig.core.terminal` has subclasses that print."""

    def begin_stage(self, stage: str, total: int | None = None) -> None:
        """Report the start of `stage`, which has `total` steps, or an unknown count if None."""

    def advance_steps(self, steps: int = 1) -> None:
        """Report that `steps` more steps of the current stage are complete."""

    def end_stage(self, outcome: str) -> None:
        """Report the end of the current stage. `outcome` summarizes its result."""

    def report_message(self, text: str) -> None:
        """Report a notice or a warning to the user."""
