"""Selection of a bag's measure, from the options, the degradation classifier and probe searches."""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.augmentation import NetworkMeasure, add_test_time_augmentation
from distjig.compatibility.classic import ClassicMeasure
from distjig.compatibility.degradation_classifier import predict_degradation_mixture
from distjig.compatibility.descriptors import score_all_pairs
from distjig.compatibility.measure import CompatibilityMeasure, LearnedMeasure
from distjig.compatibility.print_prior import compute_print_log_odds
from distjig.compatibility.score_table import TableMeasure
from distjig.compatibility.shreds import build_shred_measure
from distjig.config.options import Options
from distjig.core.geometry import get_rotation_step
from distjig.execution.engine import Engine
from distjig.inputs.pieces import PieceSet
from distjig.models.seam_model import (
    CLEAN,
    Mixture,
    SeamModel,
    get_dominant_degradation,
    interpolate_weights,
    prune_mixture,
    read_model,
)
from distjig.selection.probes import ProbeResult, ProbeSample, iter_probe_samples

CONFIDENT_CLEAN_PROBABILITY = 0.8  # above it, no other network is probed
MIN_CLEAN_PROBABILITY = 0.001  # bounds the log-odds, so that loop counts can always override them
LOOP_EVIDENCE_WEIGHT = 3.0  # nats per standard deviation of the difference in loop counts
# With fewer clear matches per side, a bag that looks clean is also tried with the adapted measure.
MIN_CLEAN_MATCH_RATE = 0.1
ADAPTED = "adapted"
DRAWN = "drawn"
SHREDDED = "shredded"


class MeasureChoice(NamedTuple):
    """The selected measure, and what its selection implies for later stages."""

    measure: CompatibilityMeasure
    degradation: str = CLEAN  # the `condition` of run.json
    has_weak_seams: bool = False  # true seams may score low, as on degraded or blank pieces
    has_frames: bool = True  # the pieces are expected to fill rectangles


class _NetworkChoice(NamedTuple):
    choice: MeasureChoice
    # The chosen network's probe, if it found so few seams that the adapted measure is also tried.
    weak_probe: ProbeResult | None = None


def select_measure(
    engine: Engine, pieces: PieceSet, model: SeamModel | None, options: Options
) -> MeasureChoice:
    """Return the measure for `pieces`. `model` is None if `options` names a classic measure."""
    if model is None:
        return MeasureChoice(ClassicMeasure(*pieces.size, options.measure_name))
    rotation_step = get_rotation_step(*pieces.size, options.rotate)
    if options.model:  # the user's model is not replaced or combined with a prior
        return _select_network(engine, pieces, model, rotation_step, options).choice
    if pieces.are_shreds:
        return MeasureChoice(
            build_shred_measure(engine, pieces, rotation_step), SHREDDED, has_frames=False
        )
    choice, weak_probe = _select_network(engine, pieces, model, rotation_step, options)
    if weak_probe:
        from distjig.selection.adaptation import select_adapted_measure

        measure = select_adapted_measure(engine, pieces, weak_probe, rotation_step, options.seed)
        if measure:
            return MeasureChoice(measure, ADAPTED, has_weak_seams=True)
    return _add_print_prior(choice, pieces, rotation_step)


def _select_network(
    engine: Engine, pieces: PieceSet, model: SeamModel, rotation_step: int, options: Options
) -> _NetworkChoice:
    """Choose between the clean network and the interpolation that the classifier proposes.

    The classifier's log-odds of degradation are the prior, and the 2×2 loops that each network
    closes on a sample are the evidence. The chosen measure reuses the descriptors of its probes.
    """
    clean_measure: NetworkMeasure = LearnedMeasure(*pieces.size, model[CLEAN])
    if pieces.count == 1 or len(model.networks) == 1:
        return _NetworkChoice(MeasureChoice(clean_measure))
    # The classifier's input always comes from the shipped clean network, which it was trained on.
    is_retrained = bool(options.model) and _has_retrained_clean_network(model)
    for sample in iter_probe_samples(engine, pieces, rotation_step, options.seed):
        if is_retrained:
            shipped_probe = sample.probe_measure(LearnedMeasure(*pieces.size, read_model()[CLEAN]))
        else:
            shipped_probe = sample.probe_measure(clean_measure)
            clean_measure = shipped_probe.measure
        mixture = predict_degradation_mixture(*sample.compute_classifier_features(shipped_probe))
        if mixture[CLEAN] > CONFIDENT_CLEAN_PROBABILITY:
            has_few_matches = shipped_probe.compute_match_rate() < MIN_CLEAN_MATCH_RATE
            return _NetworkChoice(
                MeasureChoice(clean_measure), shipped_probe if has_few_matches else None
            )

    clean_probability = mixture.pop(CLEAN)
    blend = model.restrict_mixture(prune_mixture(mixture))
    blend_probe = _probe_blend(sample, pieces, model, blend)
    if is_retrained:  # the classifier's log-odds need not hold for that network
        clean_probe = sample.probe_measure(clean_measure)
        prior_log_odds = 0.0
    else:
        clean_probe = shipped_probe
        prior_odds = sum(mixture.values()) / max(clean_probability, MIN_CLEAN_PROBABILITY)
        prior_log_odds = np.log(prior_odds)

    if prior_log_odds + _compute_loop_evidence(blend_probe, clean_probe) > 0:
        degradation = get_dominant_degradation(blend)
        choice = MeasureChoice(blend_probe.measure, degradation, has_weak_seams=True)
        return _NetworkChoice(choice, blend_probe if blend_probe.is_inconclusive() else None)
    if not is_retrained and clean_probe.is_inconclusive():  # clean but ambiguous
        augmented_measure = add_test_time_augmentation(clean_probe.measure, pieces.count)
        return _NetworkChoice(MeasureChoice(augmented_measure), clean_probe)
    return _NetworkChoice(MeasureChoice(clean_probe.measure))


def _has_retrained_clean_network(model: SeamModel) -> bool:
    """Return whether the clean network of `model` differs from the shipped one."""
    shipped = read_model()[CLEAN]
    return any((model[CLEAN][layer] != shipped[layer]).any() for layer in shipped)


def _probe_blend(
    sample: ProbeSample, pieces: PieceSet, model: SeamModel, blend: Mixture
) -> ProbeResult:
    """Probe the interpolated network, and again with test-time augmentation if inconclusive."""
    probe = sample.probe_measure(LearnedMeasure(*pieces.size, interpolate_weights(model, blend)))
    if probe.is_inconclusive():
        augmented_measure = add_test_time_augmentation(probe.measure, pieces.count)
        if augmented_measure is not probe.measure:
            return sample.probe_measure(augmented_measure)
    return probe


def _compute_loop_evidence(probe: ProbeResult, baseline: ProbeResult) -> float:
    """Return the evidence in nats for `probe`, from the z-score of two Poisson loop counts."""
    loop_count = probe.count_loops()
    baseline_count = baseline.count_loops()
    standard_deviation = np.sqrt(loop_count + baseline_count + 1)
    return float(LOOP_EVIDENCE_WEIGHT * (loop_count - baseline_count) / standard_deviation)


def _add_print_prior(choice: MeasureChoice, pieces: PieceSet, rotation_step: int) -> MeasureChoice:
    """Return `choice` with a dense table of its scores plus the print prior, if one applies."""
    log_odds = compute_print_log_odds(pieces, rotation_step, is_drawn=choice.degradation == DRAWN)
    if log_odds is None:
        return choice
    descriptors, bias = choice.measure.get_descriptors(pieces, np.arange(pieces.count))
    scores = score_all_pairs(choice.measure.make_descriptor_table(descriptors, bias, rotation_step))
    measure = TableMeasure(*pieces.size, scores + log_odds)
    return MeasureChoice(measure, choice.degradation, has_weak_seams=True)
