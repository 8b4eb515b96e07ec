"""The one runner of all methods on all engines. It times and checkpoints each stage."""

import numpy as np

from distjig.core.text import format_count
from distjig.outputs.tables import PipelineResult
from distjig.pipeline.methods import get_method
from distjig.pipeline.records import Assembly, SegmentClusters, Segments
from distjig.pipeline.stage import SolveContext, Stage
from distjig.pipeline.timing import StageTimer
from distjig.postprocess.confidence import ConfidenceEstimate
from distjig.search.export import build_candidates_table
from distjig.selection.measure_selection import MeasureChoice
from distjig.stitching.mini_assemblies import MiniAssemblies
from distjig.stitching.overlap import Overlaps


def run_pipeline(context: SolveContext, timer: StageTimer) -> PipelineResult:
    """Run the stages of `context.options.method`, and collect their results."""
    for group, stages in get_method(context.options.method).items():
        # Descriptor extraction and the candidate search each advance once per piece.
        timer.begin_stage(group, 2 * context.pieces.count if group == "compatibility" else None)
        restored_before = len(context.checkpoints.restored)
        for stage in stages:
            if stage.condition(context):
                with timer.time_substage(stage.name):
                    run_stage(context, stage)
        if restored := context.checkpoints.restored[restored_before:]:
            timer.resumed_stages.append(group)
            context.progress.report_message(
                f"{group}: restored from the checkpoints of an earlier run: {', '.join(restored)}"
            )
        timer.end_stage(_summarize_group(context, group))
    return _collect_result(context)


def run_stage(context: SolveContext, stage: Stage) -> None:
    """Store the result of `stage` in `context`, from its checkpoint if there is one."""
    if stage.checkpoint_type is None:
        record = stage.run(context)
    else:
        record = context.checkpoints.load_or_compute(
            stage.name, stage.checkpoint_type, lambda: stage.run(context)
        )
    context.store_result(record)


def _summarize_group(context: SolveContext, group: str) -> str:
    """Return the text that progress output shows for a finished group of stages."""
    match group:
        case "compatibility":
            sides = format_count(4 * context.pieces.count, "side")
            degradation = context.get_result(MeasureChoice).degradation
            return sides if degradation == "clean" else f"{sides}, {degradation} pieces"
        case "segmentation":
            return format_count(len(context.get_result(Segments).layout.count_pieces()), "segment")
        case "stitching":
            count = len(context.get_result(MiniAssemblies).get_stitching_pieces())
            return format_count(count, "mini-assembly", "mini-assemblies")
        case "clustering":
            count = len(np.unique(context.get_result(SegmentClusters).cluster))
            return format_count(count, "cluster")
        case _:
            return format_count(len(context.get_result(Assembly).layout.count_pieces()), "puzzle")


def _collect_result(context: SolveContext) -> PipelineResult:
    executor = context.executor
    assembly = context.get_result(Assembly)
    estimate = context.get_result(ConfidenceEstimate)
    overlaps = context.get_result(Overlaps)
    candidates = None
    if context.options.candidates:
        candidates = build_candidates_table(context.engine, executor.store)
    return PipelineResult(
        layout=assembly.layout,
        source=assembly.source,
        confidence=estimate.confidence,
        in_main_component=estimate.in_main_component,
        buddies=executor.best_matches.find_best_buddies(),
        segments=context.get_result(Segments).layout,
        stitching_pieces=context.get_result(MiniAssemblies).get_stitching_pieces(),
        overlaps=(overlaps.segment, overlaps.other, overlaps.overlap, overlaps.similarity),
        clusters=context.get_result(SegmentClusters).cluster,
        candidates=candidates,
    )
