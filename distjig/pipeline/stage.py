"""The definition of a stage, and the context through which stages exchange results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from distjig.config.options import Options
from distjig.core.progress import Progress
from distjig.execution.engine import Engine
from distjig.inputs.bag import Bag
from distjig.inputs.pieces import PieceSet
from distjig.models.seam_model import SeamModel
from distjig.pins.constraints import Pins
from distjig.pipeline.checkpoints import Checkpoints
from distjig.pipeline.partition_executor import PartitionExecutor
from distjig.pipeline.records import SearchResult


@dataclass
class SolveContext:
    """The inputs of one solve, and the latest stage result of each type.

    Stages use `bag` for its names and input profile, and never read its `truth`.
    """

    engine: Engine
    bag: Bag
    pieces: PieceSet
    model: SeamModel | None
    options: Options
    pins: Pins | None = None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    progress: Progress = field(default_factory=Progress)
    # Sentences for the summary. Only stages without a checkpoint may append to it.
    remarks: list[str] = field(default_factory=list)
    _results: dict[type, object] = field(default_factory=dict, init=False)

    def get_result[Record](self, record_type: type[Record]) -> Record:
        """Return the result of the last stage that produced a `record_type`."""
        return cast(Record, self._results[record_type])

    def store_result(self, record: object) -> None:
        """Make `record` the latest result of its type."""
        self._results[type(record)] = record

    @cached_property
    def executor(self) -> PartitionExecutor:
        """The executor of tasks on partitions. It is available after the candidate search."""
        store, best_matches = self.get_result(SearchResult)
        return PartitionExecutor(self.engine, store, best_matches, self.progress)


@dataclass(frozen=True)
class Stage:
    """One named step of a method.

    `run` returns one record, and may modify the arrays of the record that this one supersedes. If
    `checkpoint_type` is given, it is the type of that record, which is saved after the stage and
    restored in place of running it. A stage whose `condition` is false is skipped.
    """

    name: str
    run: Callable[[SolveContext], object]
    checkpoint_type: type[Any] | None = None
    condition: Callable[[SolveContext], bool] = lambda context: True


# The stages of a method in order, under the group names of `schemas.STAGE_GROUPS`.
type Method = dict[str, list[Stage]]
