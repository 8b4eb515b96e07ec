"""The last stages: orientation, alignment with the input images, and confidence."""

import numpy as np

from distjig.assembly.partitioning import pack_into_partitions
from distjig.pipeline.records import Assembly
from distjig.pipeline.stage import SolveContext
from distjig.postprocess.confidence import ConfidenceEstimate, estimate_confidence
from distjig.postprocess.orientation import orient_puzzles
from distjig.postprocess.sheet_checks import (
    MAX_MISCUT_CONFIDENCE,
    align_to_border,
    check_sheet_result,
)
from distjig.postprocess.textureless import TexturelessPrior
from distjig.postprocess.unusable_pieces import describe_unusable_pieces


def run_orientation(context: SolveContext) -> Assembly:
    """Rotate each puzzle to its most likely upright orientation."""
    assembly = context.get_result(Assembly)
    layout = orient_puzzles(
        context.engine,
        context.pieces,
        assembly.layout,
        context.executor.best_matches,
        context.executor.store.rotation_step,
        context.options.shape,
    )
    return assembly._replace(layout=layout)


def has_unusable_pieces(context: SolveContext) -> bool:
    """Return whether the reader marked any piece as having nothing to match."""
    return bool(context.bag.profile.unusable_pieces)


def run_unusable_piece_removal(context: SolveContext) -> Assembly:
    """Leave the unusable pieces over, even where they would fill a hole, unless they are pinned."""
    pins = context.pins
    layout, source = context.get_result(Assembly)
    unusable = np.array(context.bag.profile.unusable_pieces, np.int64)
    if pins:
        unusable = unusable[~pins.is_pinned[unusable]]
    context.remarks += describe_unusable_pieces(context.bag, unusable)
    was_placed = (layout.puzzle[unusable] >= 0).any()
    layout.puzzle[unusable] = -1
    source[unusable] = -1
    if was_placed:
        layout = pins.renumber_puzzles(layout) if pins else layout.renumber_puzzles()
    return Assembly.from_labels(layout, source)


def needs_border_alignment(context: SolveContext) -> bool:
    """Return whether the input is a sheet with an unshuffled border, and no pin fixes rotation."""
    sheets = context.bag.profile.sheets
    return bool(sheets and sheets.border and not context.pins)


def run_border_alignment(context: SolveContext) -> Assembly:
    """Rotate the puzzle so that it continues the sheet's unshuffled border."""
    assembly = context.get_result(Assembly)
    return assembly._replace(layout=align_to_border(context.bag, assembly.layout))


def run_confidence(context: SolveContext) -> ConfidenceEstimate:
    """Estimate each piece's confidence. No later stage changes a placement."""
    layout = context.get_result(Assembly).layout
    estimate = ConfidenceEstimate(np.zeros(len(layout), np.float32), np.zeros(len(layout), bool))
    prior = TexturelessPrior.from_layout(layout, context.executor.best_matches)
    jobs = (
        (indices, layout.take_pieces(indices), prior)
        for indices in pack_into_partitions(layout.puzzle)
    )
    context.executor.gather_into(estimate, estimate_confidence, jobs)
    return estimate


def has_sheets(context: SolveContext) -> bool:
    """Return whether the pieces were cut from sheets."""
    return context.bag.profile.sheets is not None


def run_sheet_check(context: SolveContext) -> ConfidenceEstimate:
    """Cap the confidence if the result suggests that the sheet was cut along a wrong grid."""
    estimate = context.get_result(ConfidenceEstimate)
    is_doubtful, remarks = check_sheet_result(context.bag, context.get_result(Assembly).layout)
    context.remarks += remarks
    if not is_doubtful:
        return estimate
    return ConfidenceEstimate(
        np.minimum(estimate.confidence, MAX_MISCUT_CONFIDENCE),
        np.zeros_like(estimate.in_main_component),
    )
