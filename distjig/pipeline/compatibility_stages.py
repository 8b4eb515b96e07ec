"""Stages that select the measure, compute all descriptors, and find each side's candidates."""

from distjig.config.custom_measure import CustomMeasure
from distjig.core.geometry import get_rotation_step
from distjig.core.progress import Progress
from distjig.core.text import InformationalRemark
from distjig.pipeline.records import SearchResult, UnrestrictedMatches
from distjig.pipeline.stage import SolveContext
from distjig.recognition.overlap import describe_overlap
from distjig.recognition.overlap_measure import build_registration_measure
from distjig.search.candidates import Candidates
from distjig.search.distributed import ShardedDescriptors, find_candidates
from distjig.search.extraction import extract_descriptors
from distjig.search.store import BestMatches, CompatibilityStore
from distjig.selection.match_statistics import find_confident_matches, is_upright
from distjig.selection.measure_selection import MeasureChoice, select_measure

CANDIDATE_SEARCH = "candidate_search"
UPRIGHT_SEARCH = "upright_search"
NO_ROTATION = 4  # the rotation step of upright pieces


def run_measure_selection(context: SolveContext) -> MeasureChoice:
    """Select a shipped measure for the bag, or calibrate the user's custom measure on it."""
    options = context.options
    context.remarks += describe_overlap(context.pieces)
    rotation_step = get_rotation_step(*context.pieces.size, options.rotate)
    if context.pieces.overlap_jitter and options.measure_name == "learned" and not options.model:
        measure = build_registration_measure(context.engine, context.pieces, rotation_step)
        return MeasureChoice(measure, has_weak_seams=True)
    if not isinstance(options.measure, CustomMeasure):
        return select_measure(context.engine, context.pieces, context.model, options)
    from distjig.selection.custom_scores import build_custom_measure

    custom_measure = build_custom_measure(
        context.engine, context.pieces, options.measure, rotation_step, options.seed
    )
    return MeasureChoice(custom_measure)


def run_descriptor_extraction(context: SolveContext) -> ShardedDescriptors:
    """Compute the descriptor of every side into a sharded table.

    It has no checkpoint, which would be five times the size of all others together.
    """
    measure = context.get_result(MeasureChoice).measure
    rotation_step = get_rotation_step(*context.pieces.size, context.options.rotate)
    table = extract_descriptors(context.engine, measure, context.pieces, context.progress)
    return ShardedDescriptors(measure, rotation_step, table)


def run_candidate_search(context: SolveContext) -> SearchResult:
    """Find each side's best candidates."""
    result = _search_candidates(
        context, context.get_result(ShardedDescriptors), CANDIDATE_SEARCH, context.progress
    )
    context.store_result(UnrestrictedMatches(result.best_matches))
    return result


def needs_upright_search(context: SolveContext) -> bool:
    """Return whether rotations were allowed, but the first search shows that none is needed.

    Pins and a `shape` hint may themselves require a rotation.
    """
    store, best_matches = context.get_result(SearchResult)
    if store.rotation_step == NO_ROTATION or context.pins or context.options.shape:
        return False
    return is_upright(find_confident_matches(best_matches))


def run_upright_search(context: SolveContext) -> SearchResult:
    """Search again without rotations, which removes up to three in four false candidates."""
    context.remarks.append(InformationalRemark("All pieces are upright, so none was rotated."))
    descriptors = context.get_result(ShardedDescriptors)._replace(rotation_step=NO_ROTATION)
    context.engine.drop_table(context.get_result(SearchResult).store.candidates)
    return _search_candidates(context, descriptors, UPRIGHT_SEARCH, Progress())


def _search_candidates(
    context: SolveContext, descriptors: ShardedDescriptors, stage: str, progress: Progress
) -> SearchResult:
    """Search, or restore the checkpoint of `stage`. Workers save and load the sharded table."""
    engine = context.engine
    checkpoints = context.checkpoints
    piece_count = context.pieces.count
    side_count = 4 * piece_count
    seed = context.options.seed

    candidates = checkpoints.load_table(engine, stage, Candidates, side_count)
    best_matches = checkpoints.load_record(stage, BestMatches) if candidates else None
    if not (candidates and best_matches):
        candidates, best_matches = find_candidates(engine, descriptors, piece_count, seed, progress)
        checkpoints.save_table(engine, stage, Candidates, side_count, candidates)
        checkpoints.save_record(stage, best_matches)
    store = CompatibilityStore(
        descriptors.measure,
        piece_count,
        descriptors.rotation_step,
        seed,
        descriptors.table,
        candidates,
    )
    return SearchResult(store, best_matches)
