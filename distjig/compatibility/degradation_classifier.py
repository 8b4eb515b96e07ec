"""The features and the prediction of the model "degradation", which classifies a bag.

The features of a side are its texture, its descriptor under the registry's network "clean", and
its residuals against its best candidate. `models.feature_names` names each column.
"""

import numpy as np

from distjig.compatibility.learned_score import unpack_descriptors
from distjig.core.arrays import FloatArray, IntArray, PixelArray
from distjig.core.geometry import find_closed_loops, rotate_pixels
from distjig.inputs.pieces import PieceSet
from distjig.models import degradation_network, seam_network
from distjig.models.registry import load_weights
from distjig.models.seam_model import DEGRADATIONS, Mixture

SAMPLED_PIECE_COUNT = 128  # pieces whose sides are classified
# Larger bags and longer sides have the features of these, which bound the training data.
MAX_PIECE_COUNT = 1000
MAX_SIDE_LENGTH = 72  # pixels

_STRIP_DEPTH = 9  # lines from the edge: one JPEG block and the step to the next
_TANGENTIAL_LINES = [0, 1, 4]  # the lines along which differences are taken
_SCORE_RANKS = [0, 1, 3]  # the candidates whose scores are features
_RGB_TO_YCBCR = np.array(
    [[0.299, -0.169, 0.5], [0.587, -0.331, -0.419], [0.114, 0.5, -0.081]], np.float32
)


def extract_strips(pieces: PixelArray) -> PixelArray:
    """Return the pixels along each side, shape (piece_count, 4, line_count, length, 3)."""
    length = min(*pieces.shape[1:3], MAX_SIDE_LENGTH)
    lines = np.arange(_STRIP_DEPTH).clip(max=length - 1)
    return np.stack([rotate_pixels(pieces, -side)[:, lines, :length] for side in range(4)], 1)


def compute_texture_features(strips: PixelArray) -> FloatArray:
    """Return one row per side of `strips`: its luma and chroma differences across and along it."""
    planes = (_RGB_TO_YCBCR.T @ strips.reshape(-1, 3).T).reshape(3, -1, *strips.shape[2:4])
    normal = np.diff(planes, axis=2)
    tangential = np.diff(planes[:, :, _TANGENTIAL_LINES], axis=3)
    magnitudes = [
        np.abs(differences).mean(3)
        for differences in (normal, tangential, np.diff(tangential, axis=3))
    ]
    luma, blue, red = np.concatenate(magnitudes, 2)
    log_magnitudes = np.log(np.stack([luma, blue + red], 1) + 0.1)
    mean = log_magnitudes.mean(2, keepdims=True)
    flat_fraction = (tangential[0] == 0).mean((1, 2), dtype=np.float32)
    return np.column_stack([*(log_magnitudes - mean).swapaxes(0, 1), mean[..., 0], flat_fraction])


def compute_match_features(
    descriptors: IntArray, partner: IntArray, score: FloatArray, sides: IntArray
) -> FloatArray:
    """Return one row for each of `sides`: its descriptor, and the fit of its best candidate.

    `descriptors`, and the candidates' `partner` and `score`, have one row for every side.
    """
    best_partner = partner[:, 0]
    mean, variance = unpack_descriptors(descriptors[sides])
    partner_mean, partner_variance = unpack_descriptors(descriptors[best_partner[sides]][:, ::-1])
    residual = (mean - partner_mean) / np.sqrt(variance + partner_variance)
    columns = [
        _average_windows(np.log(variance)),
        _average_windows(np.log1p(residual**2)),
        # A residual of constant sign indicates a difference in exposure.
        np.abs(_average_windows(residual.clip(-8, 8))),
        np.sqrt(np.abs(_average_windows(mean))),
        np.arcsinh(score[sides][:, _SCORE_RANKS].clip(-50) / 4),
        best_partner[best_partner[sides]] == sides,
        find_closed_loops(best_partner)[sides],
    ]
    return np.column_stack(columns).astype(np.float32)


def _average_windows(values: FloatArray) -> FloatArray:
    """Return rows of descriptor features with each local feature averaged over the windows."""
    half = seam_network.GLOBAL_FEATURES // 2
    local_values = values[:, half:-half].reshape(len(values), -1, seam_network.LOCAL_FEATURES)
    return np.hstack([values[:, :half], local_values.mean(1), values[:, -half:]])


def compute_bag_features(
    pieces: PieceSet, probed_count: int, rotation_step: int, is_whole_bag: bool
) -> FloatArray:
    """Return the features of `probed_count` of `pieces`, which are the entire bag or a sample."""
    sizes = np.minimum([probed_count, max(pieces.size)], (MAX_PIECE_COUNT, MAX_SIDE_LENGTH))
    jpeg_features = (pieces.jpeg_step > 0, np.log1p(pieces.jpeg_step))
    return np.array([*np.log(sizes), rotation_step == 1, is_whole_bag, *jpeg_features], np.float32)


def predict_degradation_mixture(side_features: FloatArray, bag_features: FloatArray) -> Mixture:
    """Return the expected coefficient of each seam network in the mixture that suits the bag."""
    weights = load_weights("degradation")
    (logits,) = degradation_network.run_forward(
        np, weights, side_features[None], bag_features[None]
    )
    odds = np.exp(logits - logits.max())
    return dict(zip(DEGRADATIONS, (odds / odds.sum()).tolist(), strict=True))
