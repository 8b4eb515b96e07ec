"""The batches and the loss of the seam model."""

import numpy as np
import pytest
from helpers import OTTERS, crop_photo
from PIL import Image
from scipy.special import logsumexp

from distjig.compatibility.descriptors import IMPOSSIBLE_SCORE
from distjig.models.seam_model import DEGRADATIONS
from distjig.synthetic.scenes import SceneSampler
from distjig.training.seam_batches import (
    BatchCondition,
    generate_batch,
    sample_clean_condition,
    sample_degraded_condition,
)
from distjig.training.seam_loss import (
    BORDER_FRACTION,
    NEGATIVE_WEIGHT,
    DescriptorArrays,
    compute_matching_loss,
)


@pytest.mark.parametrize(
    ("gap", "jitter", "severities"),
    [(0, 0, {}), (2, 0, {"noisy": 0.3}), (8, 1, {}), (0, 0, {"jpeg": 0.8, "misaligned": 0.5})],
)
def test_labeled_neighbors_have_similar_edges(gap, jitter, severities):
    scenes = SceneSampler([Image.fromarray(crop_photo(OTTERS, 14, 14))], [])
    rng = np.random.default_rng(2)
    batch = generate_batch(scenes, BatchCondition(28, gap, jitter, severities, False), 0, rng)
    piece_indices = np.flatnonzero(batch.neighbor_side[1::4] >= 0)
    right_edges = batch.pieces[piece_indices, :, -1].astype(int)
    left_edges = batch.pieces[batch.neighbor_side[4 * piece_indices + 1] // 4, :, 0]
    random_distance = np.abs(right_edges - rng.permutation(left_edges)).mean()
    assert np.abs(right_edges - left_edges).mean() < 0.7 * random_distance


def test_degraded_batches_train_every_network_except_clean():
    rng = np.random.default_rng(0)
    mixtures = [sample_degraded_condition(True, rng).compute_mixture() for _ in range(500)]
    assert set().union(*mixtures) == set(DEGRADATIONS) - {"clean"}
    assert np.allclose([sum(mixture.values()) for mixture in mixtures], 1)
    assert sample_clean_condition(rng).compute_mixture() == {"clean": 1}


def compute_naive_scores(descriptors):
    variance = descriptors.variance[:, None].astype(float) + descriptors.variance[:, ::-1]
    difference = descriptors.mean[:, None].astype(float) - descriptors.mean[:, ::-1]
    reward, penalty = descriptors.scales
    terms = reward * np.log(variance) - penalty * np.log(variance + difference**2)
    scores = terms.sum(2) + descriptors.bias + descriptors.bias[:, None]
    scores[:4, :4] = scores[4:, 4:] = IMPOSSIBLE_SCORE
    return scores


def compute_naive_loss(descriptors, neighbor_side):
    is_negative = neighbor_side[:, None] != np.arange(8)
    logits = compute_naive_scores(descriptors) + np.log(NEGATIVE_WEIGHT) * is_negative
    logits = np.column_stack([logits, np.full(8, np.log(NEGATIVE_WEIGHT * 8 * BORDER_FRACTION))])
    return (logsumexp(logits, 1) - logits[np.arange(8), neighbor_side]).mean()


def test_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    neighbor_side = np.array([-1, 7, -1, -1, -1, -1, -1, 1])
    arrays = rng.normal(size=(8, 4)), rng.uniform(1, 2, (8, 4)), np.zeros(8), np.array([0.3, 0.4])
    descriptors = DescriptorArrays(*(array.astype(np.float32) for array in arrays))
    gradient = DescriptorArrays(*map(np.zeros_like, descriptors))
    scores = compute_naive_scores(descriptors).astype(np.float32)
    loss = compute_matching_loss(scores, neighbor_side, 8.0, descriptors, gradient)
    assert loss == pytest.approx(compute_naive_loss(descriptors, neighbor_side), abs=1e-4)
    for array, derivatives in zip(descriptors[:3], gradient, strict=False):
        array.flat[5] += 0.01
        quotient = (compute_naive_loss(descriptors, neighbor_side) - loss) / 0.01
        assert quotient == pytest.approx(derivatives.flat[5], abs=3e-3)
        array.flat[5] -= 0.01
