"""The file from which the interrupted training of one model resumes."""

import io
import pickle
import time
from pathlib import Path
from typing import Any, Protocol

import torch

from distjig.core.errors import InputError
from distjig.storage.paths import resolve_path, translate_write_errors

SAVE_INTERVAL_SECONDS = 30

type State = dict[str, Any]  # of tensors, numbers, lists and further dictionaries


class Trainer(Protocol):
    """The work of one phase of training."""

    def run_step(self, step: int, step_count: int) -> float:
        """Update the weights on the batch number `step`, and return its loss."""

    def get_state(self) -> State:
        """Return the weights and the state of the optimizers."""

    def restore_state(self, state: State) -> None:
        """Continue from a result of `get_state`."""


class SaveTimer:
    """Measures the interval between two saves."""

    def __init__(self) -> None:
        self.reset_interval()

    def reset_interval(self) -> None:
        self._start_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._start_time >= SAVE_INTERVAL_SECONDS


class TrainingCheckpoint:
    """The step and the state of each phase, in the file `path`. `key` identifies the run."""

    def __init__(self, path: Path, key: str) -> None:
        self.path = path
        self._key = key
        self._saved_phases = self._read_phases() if path.exists() else {}
        self._phases: dict[str, tuple[int, Trainer]] = {}
        self._timer = SaveTimer()

    def restore_phase(self, phase: str, trainer: Trainer) -> int:
        """Restore `trainer` if `phase` was saved, and return the number of its completed steps."""
        if phase not in self._saved_phases:
            return 0
        completed_steps, state = self._saved_phases.pop(phase)
        trainer.restore_state(state)
        self._phases[phase] = (completed_steps, trainer)
        return completed_steps

    def record_step(self, phase: str, completed_steps: int, trainer: Trainer) -> None:
        """Record the progress of `phase`, and write all phases if a save is due."""
        self._phases[phase] = (completed_steps, trainer)
        if not self._timer.is_due:
            return
        phases = {name: (steps, owner.get_state()) for name, (steps, owner) in self._phases.items()}
        buffer = io.BytesIO()
        torch.save({"key": self._key, "phases": phases}, buffer)
        target = resolve_path(self.path)
        with translate_write_errors(target):
            target.write_atomically(buffer.getvalue())
        self._timer.reset_interval()

    def _read_phases(self) -> dict[str, tuple[int, State]]:
        try:
            content = torch.load(self.path, map_location="cpu", weights_only=True)
            if content["key"] == self._key:
                return dict(content["phases"])
        except OSError, RuntimeError, LookupError, TypeError, EOFError, pickle.UnpicklingError:
            pass
        raise build_other_run_error(self.path)


def build_other_run_error(path: Path) -> InputError:
    """Return the error for saved progress in `path` that does not belong to this run."""
    return InputError(
        f"{path} is from a run with other pictures or options, or another version of distjig. "
        "Start that run again, or delete it."
    )
