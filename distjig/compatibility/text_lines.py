"""The text-line prior: adjacent pieces agree in the phase of the lines, even at a blank seam.

The line pitch is estimated from the autocorrelation of the pieces' projection profiles.
Expectation-maximization (EM) then fits the ink profile of one line, with each piece's rotation and
phase as latent variables. The prior of two sides is the log-odds that their phases agree.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import BoolArray, FloatArray
from distjig.core.geometry import get_facing_side

MIN_PITCH_PIXELS = 8
MAX_PITCH_FRACTION = 0.75  # of a piece's length across the lines
MIN_AUTOCORRELATION = 0.25  # at a lag of one pitch
# The offsets, in pixels, of a coarse and then a fine grid search around the estimated pitch.
PITCH_SEARCH_OFFSETS = (np.linspace(-2.5, 2.5, 6), np.linspace(-0.5, 0.5, 7))
PHASE_BINS = 64
EFFECTIVE_SAMPLE_SIZE = 30.0  # independent observations of the phase in a piece with median ink
BACKGROUND_INK_FRACTION = 0.02  # the ink between lines, relative to the mean
PHASE_NOISE_PIXELS = 1.0  # the standard deviation of the phase between adjacent pieces
OUTLIER_FRACTION = 0.03  # of true seams whose phases disagree, for example at a heading
EM_ITERATIONS = 8

# Indexing a (PHASE_BINS,) array with it gives all cyclic shifts of that array.
_CYCLIC_SHIFTS = (np.arange(PHASE_BINS)[:, None] + np.arange(PHASE_BINS)) % PHASE_BINS
_BY_LOG_LIKELIHOOD = attrgetter("log_likelihood")


class TextLineModel(NamedTuple):
    """The result of EM for one pitch."""

    log_likelihood: float  # the mean per piece, relative to uniformly distributed ink
    pitch: float  # in pixels
    piece_length: int  # in pixels, across the lines
    rotations: list[int]  # the quarter turns that may make a piece upright
    posterior: FloatArray  # (piece_count, rotation_count, PHASE_BINS), at the piece's center


def compute_text_line_log_odds(is_ink: BoolArray, rotation_step: int) -> FloatArray | None:
    """Return (side_count, side_count) log-odds, or None if the pieces show no text lines.

    `is_ink` has shape (piece_count, height, width).
    """
    # The square root weights the extent of a line more than the thickness of its strokes.
    row_profiles = np.sqrt(is_ink.mean(2))
    col_profiles = np.sqrt(is_ink.mean(1))
    by_rotation = [row_profiles, col_profiles, row_profiles[:, ::-1], col_profiles[:, ::-1]]
    models = []
    for first_rotation in range(min(rotation_step, 2)):  # lines may be horizontal or vertical
        rotations = list(range(first_rotation, 4, rotation_step))
        profiles = np.stack([by_rotation[rotation] for rotation in rotations], 1)
        pitch = _estimate_pitch(profiles)
        if pitch is not None:
            models.append(_refine_pitch(profiles, pitch, rotations))
    if not models:
        return None
    return _compute_phase_agreement(max(models, key=_BY_LOG_LIKELIHOOD))


def _estimate_pitch(profiles: FloatArray) -> float | None:
    """Return the lag of the autocorrelation's peak after its first zero, or None if it is weak.

    `profiles` has shape (piece_count, rotation_count, piece_length).
    """
    length = profiles.shape[2]
    centered = profiles - profiles.mean(2, keepdims=True)
    power_spectrum = (np.abs(np.fft.rfft(centered, 2 * length)) ** 2).sum((0, 1))
    autocorrelation = np.fft.irfft(power_spectrum)[: int(MAX_PITCH_FRACTION * length)]
    lags = np.flatnonzero(np.minimum.accumulate(autocorrelation) < 0)
    lags = lags[lags >= MIN_PITCH_PIXELS]
    if not len(lags):
        return None
    peak_lag = int(lags[autocorrelation[lags].argmax()])
    overlap_fraction = 1 - peak_lag / length
    threshold = MIN_AUTOCORRELATION * autocorrelation[0] * overlap_fraction
    return peak_lag if autocorrelation[peak_lag] > threshold else None


def _refine_pitch(profiles: FloatArray, pitch: float, rotations: list[int]) -> TextLineModel:
    """Return the most likely model of a grid search around `pitch`."""
    for offsets in PITCH_SEARCH_OFFSETS:
        models = (_fit_line_model(profiles, pitch + offset, rotations) for offset in offsets)
        best_model = max(models, key=_BY_LOG_LIKELIHOOD)
        pitch = best_model.pitch
    return best_model


def _fit_line_model(profiles: FloatArray, pitch: float, rotations: list[int]) -> TextLineModel:
    """Fit the ink profile of one line and the prior of each rotation by EM."""
    piece_count, rotation_count, length = profiles.shape
    histograms = _compute_phase_histograms(profiles, pitch)
    line_profile = histograms[histograms.var(1).argmax()]
    rotation_prior = np.full((rotation_count, 1), 1 / rotation_count)
    for _ in range(EM_ITERATIONS):
        # E-step: the posterior of each piece's rotation and phase.
        log_profile = np.log(line_profile / line_profile.mean() + BACKGROUND_INK_FRACTION)
        log_joint = (histograms @ log_profile[_CYCLIC_SHIFTS]).reshape(piece_count, -1, PHASE_BINS)
        log_joint += np.log(rotation_prior / PHASE_BINS)
        log_likelihood = np.logaddexp.reduce(log_joint.reshape(piece_count, -1), 1)
        posterior = np.exp(log_joint - log_likelihood[:, None, None])
        # M-step: the sum of the histograms, each shifted by its phase, and the smoothed prior.
        ink_by_bin_and_phase = histograms.T @ posterior.reshape(-1, PHASE_BINS)
        line_profile = np.bincount(_CYCLIC_SHIFTS.ravel(), ink_by_bin_and_phase.ravel())
        rotation_prior = posterior.sum(2).mean(0)[:, None] + OUTLIER_FRACTION / rotation_count
    return TextLineModel(float(log_likelihood.mean()), pitch, length, rotations, posterior)


def _compute_phase_histograms(profiles: FloatArray, pitch: float) -> FloatArray:
    """Fold the profiles modulo `pitch` into shape (piece_count * rotation_count, PHASE_BINS).

    The total of a histogram grows with the square root of the piece's amount of ink.
    """
    length = profiles.shape[2]
    ink_amount = profiles[:, 0].sum(1)
    median_amount = np.median(ink_amount[ink_amount > 0])
    clipped_amount = np.maximum(ink_amount, median_amount / 100)
    weight = EFFECTIVE_SAMPLE_SIZE / np.sqrt(median_amount * clipped_amount)
    row_phases = (np.arange(length) - (length - 1) / 2) / pitch
    binning = _make_circular_gaussians(row_phases[:, None], 0.5 / pitch)
    histograms: FloatArray = profiles @ binning * weight[:, None, None]
    return histograms.reshape(-1, PHASE_BINS)


def _make_circular_gaussians(centers: FloatArray, sigma: float) -> FloatArray:
    """Return (n, PHASE_BINS) distributions around (n, 1) `centers`. The unit is one pitch."""
    distance = (np.arange(PHASE_BINS) / PHASE_BINS - centers + 0.5) % 1 - 0.5
    gaussians: FloatArray = np.exp(-0.5 * (distance / max(sigma, 0.5 / PHASE_BINS)) ** 2)
    gaussians /= gaussians.sum(1, keepdims=True)
    return gaussians


def _compute_phase_agreement(model: TextLineModel) -> FloatArray:
    """Return the log-odds that two sides face each other with equal phases, for all pairs."""
    piece_indices = np.arange(len(model.posterior))
    side_count = 4 * len(piece_indices)
    phases = np.arange(PHASE_BINS)[:, None] / PHASE_BINS
    # The phase at the top and bottom sides differs from the center's by half a piece.
    phase_shifts = np.array([-1, 0, 1, 0]) * model.piece_length / 2 / model.pitch
    # The joint probability of the direction that a side faces and of its phase.
    side_posterior = np.zeros((side_count, 4, PHASE_BINS), np.float32)
    for direction, phase_shift in enumerate(phase_shifts):
        transition = _make_circular_gaussians(
            phases + phase_shift, PHASE_NOISE_PIXELS / model.pitch
        )
        shifted_posterior = model.posterior @ transition
        for index, rotation in enumerate(model.rotations):
            sides = get_facing_side(piece_indices, rotation, direction)
            side_posterior[sides, direction] = shifted_posterior[:, index]
    opposite_posterior = np.roll(side_posterior, 2, 1).reshape(side_count, -1)
    agreement = side_posterior.reshape(side_count, -1) @ opposite_posterior.T
    state_count = len(model.rotations) * PHASE_BINS
    log_odds: FloatArray = np.log(OUTLIER_FRACTION + (agreement + agreement.T) * (state_count / 2))
    return log_odds
