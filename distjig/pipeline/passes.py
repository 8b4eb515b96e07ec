"""Runs of the pipeline on derived bags, which handle duplicates and mirrored pieces.

Most bags need one pass. A further one follows if its result shows that there are inexact
copies, that pieces are mirrored, or that a source image needs the copies that were omitted.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from distjig.compatibility.measure import LearnedMeasure
from distjig.compatibility.score_table import TableMeasure
from distjig.config.custom_measure import CustomMeasure
from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import find_closed_loops, get_rotation_step
from distjig.core.progress import Progress
from distjig.core.text import InformationalRemark, format_count
from distjig.execution.engine import ShardedTable
from distjig.models.seam_model import CLEAN
from distjig.outputs.tables import PipelineResult
from distjig.pipeline.checkpoints import Checkpoints
from distjig.pipeline.records import UnrestrictedMatches
from distjig.pipeline.runner import run_pipeline
from distjig.pipeline.stage import SolveContext
from distjig.pipeline.timing import StageTimer
from distjig.recognition import mirror_probe, surplus_copies
from distjig.recognition.derived_bag import DerivedBag, minimize_mirroring
from distjig.recognition.handedness import Handedness, build_doubled_layout, estimate_handedness
from distjig.recognition.identical_pieces import CopyGroups, find_identical_pieces
from distjig.recognition.reencoded_copies import add_reencoded_copies, has_reencoded_copies
from distjig.search.distributed import ShardedDescriptors
from distjig.search.extraction import extract_descriptors
from distjig.selection.measure_selection import MeasureChoice

MIRRORING_STAGE = "mirroring"
MAX_IMAGE_CHANNELS = 4  # RGBA

# Returns the checkpoints of a pass, from its context and its index.
type CheckpointFactory = Callable[[SolveContext, int], Checkpoints]


class _Pass(NamedTuple):
    """One run of the pipeline. `result` has the indices of `derived_bag`."""

    derived_bag: DerivedBag
    context: SolveContext
    result: PipelineResult

    def compute_quality(self) -> tuple[int, float]:
        """Return the number of best buddies in realized 2 × 2 loops, and the total confidence."""
        layout = self.result.layout
        buddies = self.result.buddies
        realized = np.where(buddies == layout.compute_neighbor_sides(), buddies, -1)
        total_confidence = self.result.confidence[layout.puzzle >= 0].sum()
        return int(find_closed_loops(realized).sum()), float(total_confidence)


class PassRunner:
    """Solves the bag of `context` in as many passes as it needs."""

    def __init__(
        self, context: SolveContext, timer: StageTimer, open_checkpoints: CheckpointFactory
    ) -> None:
        self._context = context
        self._timer = timer
        self._open_checkpoints = open_checkpoints
        self._pass_count = 0
        self._tables: list[ShardedTable] = []  # of the latest pass
        self._rotation_step = get_rotation_step(*context.pieces.size, context.options.rotate)
        self._is_pinned = np.zeros(context.pieces.count, bool)
        self._is_pinned_mirrored = np.zeros(context.pieces.count, bool)
        if context.pins:
            self._is_pinned = context.pins.layout.puzzle >= 0
            if context.pins.is_mirrored is not None:
                self._is_pinned_mirrored = context.pins.is_mirrored

    def solve_pieces(self) -> tuple[PipelineResult, SolveContext]:
        """Return the result for the input pieces, and the context of the pass that gave it."""
        piece_count = self._context.pieces.count
        groups = self._find_copy_groups()
        is_suspected = surplus_copies.select_suspected_copies(groups)
        plain_pass = self._run_plain_pass(groups, is_suspected)
        if extended_groups := self._find_reencoded_copies(plain_pass, groups):
            groups = extended_groups
            is_suspected = surplus_copies.select_suspected_copies(groups)
            plain_pass = self._run_plain_pass(groups, is_suspected)
        final_pass, handedness = self._try_mirroring(plain_pass, groups)
        is_needed = self._find_needed_groups(final_pass, handedness, groups, is_suspected)
        if is_needed.any():
            plain_pass = self._run_plain_pass(groups, is_suspected & ~is_needed)
            final_pass, _ = self._try_mirroring(plain_pass, groups)

        derived_bag, context, result = final_pass
        result = derived_bag.restore_result(result, piece_count)
        result = minimize_mirroring(result, self._context.pins)
        if len(derived_bag.piece_indices) < piece_count:
            result = surplus_copies.mark_surplus_copies(result, groups, derived_bag.piece_indices)
        context.remarks += _describe_recognition(result)
        return result, context

    def _allows_recognition(self) -> bool:
        """Return whether the method is the default one, with a measure that reads any pixels."""
        options = self._context.options
        return options.method == "default" and not isinstance(options.measure, CustomMeasure)

    def _allows_duplicates(self) -> bool:
        """Return whether the bag is of loose tiles, for which the hints may leave no cell."""
        context = self._context
        options = context.options
        cell_count = prod(options.shape or (0,)) * (options.puzzles or 1)
        is_of_tiles = (
            context.bag.profile.kind == "tiles" and not context.bag.profile.unusable_pieces
        )
        return self._allows_recognition() and is_of_tiles and cell_count < context.pieces.count

    def _find_copy_groups(self) -> CopyGroups:
        context = self._context
        if not self._allows_duplicates():
            return CopyGroups.from_piece_count(context.pieces.count)
        piece_bytes = context.bag.pixel_source.pixel_format.piece_bytes
        return find_identical_pieces(
            context.engine, context.pieces, piece_bytes, self._rotation_step
        )

    def _find_reencoded_copies(self, plain_pass: _Pass, groups: CopyGroups) -> CopyGroups | None:
        """Return `groups` with the inexact copies, or None if `plain_pass` suggests none."""
        context = plain_pass.context
        engine = context.engine
        # Only RGB is compared, in which pieces with further bands may differ without being copies.
        has_further_bands = context.bag.pixel_source.pixel_format.channels > MAX_IMAGE_CHANNELS
        if has_further_bands or not self._allows_duplicates():
            return None
        # Copies may be rotated although all other pieces are upright.
        best_matches = context.get_result(UnrestrictedMatches).best_matches
        if not has_reencoded_copies(engine, context.pieces, best_matches, self._rotation_step):
            return None
        extended = add_reencoded_copies(engine, self._context.pieces, groups, self._rotation_step)
        return extended if surplus_copies.select_suspected_copies(extended).any() else None

    def _run_plain_pass(self, groups: CopyGroups, is_suspected: BoolArray) -> _Pass:
        """Solve without the suspected surplus copies, mirroring only what the pins mirror."""
        kept_pieces = surplus_copies.select_kept_pieces(groups, is_suspected, self._is_pinned)
        if len(kept_pieces) < (self._context.options.puzzles or 0):
            kept_pieces = np.arange(len(is_suspected))
        return self._run_pass(kept_pieces, self._is_pinned_mirrored[kept_pieces])

    def _try_mirroring(
        self, plain_pass: _Pass, groups: CopyGroups
    ) -> tuple[_Pass, Handedness | None]:
        """Return `plain_pass`, or a pass with some of its pieces mirrored if that is better."""
        kept_pieces = plain_pass.derived_bag.piece_indices
        has_omitted_copies = len(kept_pieces) < self._context.pieces.count
        is_mirroring_known = bool(
            (groups.has_mirrored_copies and has_omitted_copies) or self._is_pinned_mirrored.any()
        )
        handedness = self._estimate_handedness(plain_pass, is_mirroring_known)
        if handedness is None or not handedness.is_mirrored.any():
            return plain_pass, handedness
        is_mirrored = plain_pass.derived_bag.is_mirrored ^ handedness.is_mirrored
        mirrored_pass = self._run_pass(kept_pieces, is_mirrored)
        if mirrored_pass.compute_quality() > plain_pass.compute_quality():
            return mirrored_pass, handedness
        return plain_pass, handedness

    def _run_pass(self, piece_indices: IntArray, is_mirrored: BoolArray) -> _Pass:
        """Run the pipeline, after freeing the shards of the previous pass."""
        while self._tables:
            self._context.engine.drop_table(self._tables.pop())
        derived_bag = DerivedBag(piece_indices, is_mirrored)
        context = replace(
            self._context,
            pieces=derived_bag.derive_pieces(self._context.pieces),
            pins=derived_bag.derive_pins(self._context.pins),
            remarks=list(self._context.remarks),
        )
        context.checkpoints = self._open_checkpoints(context, self._pass_count)
        self._pass_count += 1
        result = run_pipeline(context, self._timer)
        self._tables += [context.executor.store.descriptors, context.executor.store.candidates]
        return _Pass(derived_bag, context, result)

    def _estimate_handedness(self, plain_pass: _Pass, is_known: bool) -> Handedness | None:
        """Return which pieces of `plain_pass` to mirror, or None if the probe finds none."""
        _, context, result = plain_pass
        pieces = context.pieces
        if not self._allows_recognition() or pieces.are_shreds or pieces.count == 1:
            return None
        suspects = mirror_probe.find_mirror_suspects(result, context.executor.best_matches)
        if not (is_known or len(suspects.piece_indices)):
            return None
        engine = context.engine
        seed = context.options.seed
        descriptors = self._get_pixel_descriptors(context)
        if not is_known:
            margins = mirror_probe.compute_mirror_margins(
                engine, pieces, descriptors, suspects, seed
            )
            if not mirror_probe.has_mirror_evidence(margins):
                return None
        self._timer.begin_stage(MIRRORING_STAGE, 3 * pieces.count)
        handedness = context.checkpoints.load_or_compute(
            MIRRORING_STAGE,
            Handedness,
            lambda: estimate_handedness(
                engine, pieces, descriptors, context.pins, seed, context.progress
            ),
        )
        self._timer.end_stage(format_count(int(handedness.is_mirrored.sum()), "mirrored piece"))
        return handedness

    def _get_pixel_descriptors(self, context: SolveContext) -> ShardedDescriptors:
        """Return the pieces' descriptors under a measure that can describe their mirror images."""
        store = context.executor.store
        if not (isinstance(store.measure, TableMeasure) and context.model):
            return ShardedDescriptors(store.measure, self._rotation_step, store.descriptors)
        # The prior for printed pages is a table, so the network that it supplements stands in.
        degradation = context.get_result(MeasureChoice).degradation
        network = context.model[degradation if degradation in context.model.networks else CLEAN]
        measure = LearnedMeasure(*context.pieces.size, network)
        table = extract_descriptors(context.engine, measure, context.pieces, Progress())
        self._tables.append(table)
        return ShardedDescriptors(measure, self._rotation_step, table)

    def _find_needed_groups(
        self,
        solved_pass: _Pass,
        handedness: Handedness | None,
        groups: CopyGroups,
        is_suspected: BoolArray,
    ) -> BoolArray:
        """Return which input pieces are in a group whose omitted copies `solved_pass` needed."""
        derived_bag, context, result = solved_pass
        kept_pieces = derived_bag.piece_indices
        if len(kept_pieces) == len(is_suspected):
            return np.zeros(len(is_suspected), bool)
        has_copies = is_suspected[kept_pieces]
        is_needed = surplus_copies.find_needed_repeats(
            result.layout, context.executor.best_matches, has_copies
        )
        if handedness and groups.has_mirrored_copies:  # an image may need a piece's mirror image
            is_mirrored = derived_bag.is_mirrored ^ self._is_pinned_mirrored[kept_pieces]
            is_twin_needed = surplus_copies.find_needed_repeats(
                build_doubled_layout(result.layout, is_mirrored),
                handedness.best_matches,
                has_copies.repeat(2),
            )
            is_needed |= is_twin_needed.reshape(-1, 2).any(1)
        return np.isin(groups.first_copy, groups.first_copy[kept_pieces[is_needed]])


def _describe_recognition(result: PipelineResult) -> list[str]:
    """Return the summary's sentences about surplus copies and mirrored pieces."""
    remarks = []
    if result.duplicate_of is not None:
        copies = format_count(int((result.duplicate_of >= 0).sum()), "duplicate")
        remarks.append(f"Left out {copies}; the column duplicate_of names the originals.")
    if result.is_mirrored is not None and result.is_mirrored.any():
        pieces = format_count(int(result.is_mirrored.sum()), "piece")
        remarks.append(f"Mirrored {pieces}; a whole picture may be its source's mirror image.")
    return [InformationalRemark(remark) for remark in remarks]
