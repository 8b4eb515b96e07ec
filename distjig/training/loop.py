"""The one training loop, and the one loop that generates examples. Both can resume."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.random import Generator

from distjig.core.arrays import Array
from distjig.core.errors import DistjigError
from distjig.core.text import format_count
from distjig.models.registry import read_weights, write_weights
from distjig.training.checkpoint import SaveTimer, Trainer
from distjig.training.context import TrainingContext

type Examples = dict[str, Array]  # named arrays with one row per example


def run_training_loop(
    context: TrainingContext, phase: str, step_count: int, trainer: Trainer
) -> None:
    """Run those of the `step_count` steps of `phase` that the checkpoint does not hold."""
    first_step = context.checkpoint.restore_phase(phase, trainer)
    if first_step >= step_count:
        return
    if first_step:
        context.progress.report_message(
            f"Resuming from step {first_step:,}, as saved in {context.checkpoint.path}."
        )
    context.progress.begin_stage(phase, step_count - first_step)
    losses = []
    for step in range(first_step, step_count):
        losses.append(trainer.run_step(step, step_count))
        if not math.isfinite(losses[-1]):
            raise DistjigError(
                f"The loss of {phase} is {losses[-1]} at step {step:,}. Try another --seed."
            )
        context.checkpoint.record_step(phase, step + 1, trainer)
        context.progress.advance_steps()
    final_losses = losses[-(step_count // 10 + 1) :]
    context.progress.end_stage(f"loss {np.mean(final_losses):.3f}")


def collect_examples(
    context: TrainingContext,
    name: str,
    item_count: int,
    generate: Callable[[int, Generator], Iterable[Examples]],
) -> Examples:
    """Return the examples of `item_count` items, such as bags, from `generate(index, rng)`.

    They are saved in chunks beside the checkpoint, so a resumed run, or another recipe that uses
    the same `name`, does not generate them again. Without any example, the result has no columns.
    """
    directory = context.checkpoint.path.parent
    chunks = []
    first_index = 0
    while (chunk_path := directory / f"{name} from {first_index}.npz").exists():
        chunks.append(read_weights(chunk_path))
        first_index = int(chunks[-1].pop("next_index"))
    context.progress.begin_stage(f"generating {name}", item_count - first_index)
    timer = SaveTimer()
    unsaved: list[Examples] = []
    for index in range(first_index, item_count):
        unsaved += generate(index, context.create_rng(name, index))
        if timer.is_due or index == item_count - 1:
            chunks.append(concatenate_examples(unsaved))
            write_weights({**chunks[-1], "next_index": np.array(index + 1)}, chunk_path)
            chunk_path = directory / f"{name} from {index + 1}.npz"
            unsaved = []
            timer.reset_interval()
        context.progress.advance_steps()
    context.progress.end_stage(format_count(sum(map(count_examples, chunks)), "example"))
    return concatenate_examples(chunks)


def count_examples(examples: Examples) -> int:
    """Return the number of rows of `examples`."""
    return len(next(iter(examples.values()), ()))


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    """Return the rows of all `parts`. Those with any rows have the same columns."""
    parts = [part for part in parts if count_examples(part)]
    columns = parts[0] if parts else {}
    return {column: np.concatenate([part[column] for part in parts]) for column in columns}
