"""The measure for shredded strips: all pairs of long edges, at their best vertical alignment."""

import numpy as np

from distjig.compatibility.calibration import (
    MAX_SCORE,
    MIN_SCORE,
    RUNNER_UP_SCORE,
    compute_no_match_score,
    compute_sinkhorn_potentials,
)
from distjig.compatibility.descriptors import IMPOSSIBLE_SCORE
from distjig.compatibility.score_table import TableMeasure
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.batching import split_batches
from distjig.core.geometry import get_piece, get_side
from distjig.execution.engine import Engine
from distjig.inputs.pieces import PieceSet
from distjig.models import shred_network
from distjig.models.registry import load_weights

STRIP_ROWS = 2048  # the height to which every strip is resampled
STRIPS_PER_TASK = 16
EDGES_PER_TASK = 64
RIGHT = 1
LEFT = 3

# Alignment. Offsets are in units of the network's stride, and costs and scores in nats.
SECTION_COUNT = 16  # sections of an edge; the offset may change by 1 between consecutive sections
MAX_OFFSET = 14  # the largest offset in either direction
OFFSET_COST = 0.01  # per squared initial offset
DRIFT_COST = 1.0  # per change of the offset
MIN_SECTION_SCORE = (
    -4.0
)  # the lowest score of a section, which may be stained, folded or taped over

# Calibration.
BACKGROUND_RANK = 6  # the rank of the runner-up that defines an edge's background score
BACKGROUND_ITERATIONS = 12
MAX_SINKHORN_SCORE = 60.0
MAX_LOG_PROBABILITY = -1e-6  # keeps the logit finite

# Ink densities, from 0 for the background to 1 for black.
BACKGROUND_NOISE_DENSITY = 0.06  # the unevenness of blank paper
MIN_INK_DENSITY = 0.25
BACKGROUND_QUANTILE = 0.7  # of a strip's gray levels
MIN_BACKGROUND_LEVEL = 128
# An edge with fewer inked rows is ignored: blank edges all match, and would join different pages.
MIN_INKED_ROWS = 4


def build_shred_measure(engine: Engine, pieces: PieceSet, rotation_step: int) -> TableMeasure:
    """Score and calibrate all pairs of long edges of the strips `pieces`."""
    scores = compute_shred_scores(engine, pieces, rotation_step)
    return TableMeasure(*pieces.size, calibrate_shred_scores(scores, rotation_step))


def calibrate_shred_scores(table: FloatArray, rotation_step: int) -> FloatArray:
    """Return the log-odds of each pair in `table`, given that an edge has at most one partner.

    All scores of an edge include a background score, which reflects how common its pattern of ink
    is. It is estimated from the edge's runners-up and subtracted before Sinkhorn normalization.
    """
    piece = get_piece(np.arange(len(table)))
    table = np.where(np.isnan(table) | (piece == piece[:, None]), -np.inf, table)
    scored_sides = np.flatnonzero(np.isfinite(table).any(1))
    log_odds = np.full(table.shape, IMPOSSIBLE_SCORE, np.float32)
    if not len(scored_sides):
        return log_odds
    scored_pairs = np.ix_(scored_sides, scored_sides)
    scores = _subtract_background_scores(table[scored_pairs])
    log_odds[scored_pairs] = scores

    potentials = compute_sinkhorn_potentials(log_odds, rotation_step)[scored_sides]
    log_probability = np.minimum(scores - potentials - potentials[:, None], MAX_LOG_PROBABILITY)
    scores = log_probability - np.log(-np.expm1(log_probability))  # the logit
    scores = scores + compute_no_match_score(len(table), rotation_step)
    log_odds[scored_pairs] = scores.clip(MIN_SCORE, MAX_SCORE)
    return np.where(np.isfinite(table), log_odds, np.float32(IMPOSSIBLE_SCORE))


def _subtract_background_scores(scores: FloatArray) -> FloatArray:
    """Shift rows and columns so that each entry at `BACKGROUND_RANK` is about `RUNNER_UP_SCORE`."""
    rank = min(BACKGROUND_RANK, np.isfinite(scores).sum(1).min())
    background = np.zeros(len(scores), np.float32)
    for _ in range(BACKGROUND_ITERATIONS):
        background = (background + np.partition(scores - background, -rank, 1)[:, -rank]) / 2
    shifted: FloatArray = scores - background - background[:, None] + RUNNER_UP_SCORE
    return shifted.clip(MIN_SCORE, MAX_SINKHORN_SCORE)


def compute_shred_scores(engine: Engine, pieces: PieceSet, rotation_step: int) -> FloatArray:
    """Return symmetric (side_count, side_count) scores; NaN for impossible or blank pairs."""
    piece_indices = np.arange(pieces.count)
    rotation_count = 2 if rotation_step < 4 else 1  # upright, and possibly rotated by 180 degrees
    embedding_jobs = (
        (pieces, batch, rotation_count) for batch in split_batches(piece_indices, STRIPS_PER_TASK)
    )
    right_edges, left_edges = np.concatenate(
        list(engine.map_tasks(_compute_edge_embeddings, embedding_jobs)), axis=1
    )
    padded_left_edges = engine.broadcast_value(
        np.pad(left_edges, [(0, 0), (MAX_OFFSET, MAX_OFFSET), (0, 0)], mode="edge")
    )
    scoring_jobs = (
        (right_edges[start : start + EDGES_PER_TASK], padded_left_edges)
        for start in range(0, len(right_edges), EDGES_PER_TASK)
    )
    scores = np.concatenate(list(engine.map_tasks(score_best_offsets, scoring_jobs)))
    # A rotation by 180 degrees exchanges the two long sides.
    right_sides = get_side(piece_indices[:, None], np.array([RIGHT, LEFT][:rotation_count]))
    left_sides = get_side(piece_indices[:, None], np.array([LEFT, RIGHT][:rotation_count]))
    table = np.full((4 * pieces.count, 4 * pieces.count), np.nan, np.float32)
    table[np.ix_(right_sides.ravel(), left_sides.ravel())] = scores
    return np.fmax(table, table.T)


def _compute_edge_embeddings(
    pieces: PieceSet, piece_indices: IntArray, rotation_count: int
) -> FloatArray:
    """Return the embeddings of the right edges and of the left edges; NaN for a blank edge.

    The shape is (2, strip_count * rotation_count, position_count, feature_count).
    """
    densities = []
    for strip in pieces.take_pixels(piece_indices):
        upright = compute_ink_density(strip)
        densities += [upright, upright[::-1, ::-1]][:rotation_count]
    radius = shred_network.RECEPTIVE_RADIUS
    padding = ((radius, radius), (0, shred_network.DEPTH))
    shape = (2, len(densities), STRIP_ROWS // shred_network.STRIDE, shred_network.EMBEDDING_SIZE)
    embeddings = np.full(shape, np.nan, np.float32)
    weights = load_weights("shred")
    column_steps = (-1, 1)  # the network reads the columns from the edge inward
    for edges, role, column_step in zip(embeddings, shred_network.ROLES, column_steps, strict=True):
        for index, density in enumerate(densities):
            edge = np.pad(density[:, ::column_step], padding)[:, : shred_network.DEPTH]
            inked_row_count = (edge[:, 2:] > MIN_INK_DENSITY).any(1).sum()
            if inked_row_count >= MIN_INKED_ROWS:
                edges[index] = shred_network.run_forward(np, weights, role, edge[None])[0]
    return embeddings


def compute_ink_density(strip: PixelArray) -> FloatArray:
    """Resample an RGB `strip` to `STRIP_ROWS` rows, with 0 for its background and 1 for black."""
    from PIL import Image

    size = (max(1, round(strip.shape[1] * STRIP_ROWS / len(strip))), STRIP_ROWS)
    gray = np.asarray(Image.fromarray(strip).convert("L").resize(size, Image.Resampling.BOX))
    background = max(np.quantile(gray[::8], BACKGROUND_QUANTILE), MIN_BACKGROUND_LEVEL)
    density: FloatArray = (1 - BACKGROUND_NOISE_DENSITY - gray / np.float32(background)).clip(0, 1)
    return density


def score_best_offsets(right_edges: FloatArray, left_edges: FloatArray) -> FloatArray:
    """Return the (right_count, left_count) scores of the best alignments, by the Viterbi algorithm.

    The state is the offset of a section. Both arguments have shape (edge_count, position_count,
    feature_count), and `left_edges` is padded by the largest offset at both ends.
    """
    _, position_count, feature_count = right_edges.shape
    section_size = position_count // SECTION_COUNT * feature_count
    right_values = right_edges.reshape(len(right_edges), -1)
    left_values = left_edges.reshape(len(left_edges), -1)
    offsets = np.arange(-MAX_OFFSET, MAX_OFFSET + 1)
    path_scores = np.zeros((len(offsets), len(right_edges), len(left_edges)), np.float32)
    path_scores -= (OFFSET_COST * offsets**2)[:, None, None]
    for section in range(SECTION_COUNT):
        after_drift = path_scores - np.float32(DRIFT_COST)
        np.maximum(path_scores[1:], after_drift[:-1], out=path_scores[1:])
        np.maximum(path_scores[:-1], after_drift[1:], out=path_scores[:-1])
        right_start = section * section_size
        right_section = right_values[:, right_start : right_start + section_size]
        for offset_index in range(len(offsets)):
            left_start = right_start + offset_index * feature_count
            left_section = left_values[:, left_start : left_start + section_size]
            section_scores = right_section @ left_section.T
            path_scores[offset_index] += np.maximum(section_scores, np.float32(MIN_SECTION_SCORE))
    scores: FloatArray = path_scores.max(0)
    return scores
