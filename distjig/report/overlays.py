"""The overlays of a solution's page. Every color that marks an error also has a pattern."""

import numpy as np

from distjig.config.parameters import CONFIDENCE
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import get_piece, repeat_per_side
from distjig.core.layout import Layout
from distjig.evaluation.metrics import classify_placements
from distjig.report.painter import CATEGORY_COLORS, Color, Overlay, OverlayPainter, Style

MAX_LEGEND_IMAGES = 6

_CORRECT = Style(Color.GREEN)
_INCORRECT_PIECE = Style(Color.RED, "cross")
_INCORRECT_SIDE = Style(Color.RED, "dot")
_WARNING = Style(Color.ORANGE, "dot")
_OTHER_IMAGE = Style(Color.BLUE, "bar")


def draw_confidence_overlay(painter: OverlayPainter, confidence: FloatArray) -> Overlay:
    """Show `confidence`, of shape (piece_count,), in four bins."""
    low, medium, high = 0.5, CONFIDENCE.min_probability, 0.99
    return painter.paint_pieces(
        "Confidence",
        "The estimated chance that a piece lies beside all its true neighbours.",
        np.digitize(confidence, (low, medium, high)),
        [_INCORRECT_PIECE, _WARNING, Style(Color.YELLOW), _CORRECT],
        {
            3: f"{high} or more",
            2: f"{medium} to {high}",
            1: f"{low} to {medium}",
            0: f"under {low}",
        },
    )


def draw_segment_overlay(
    painter: OverlayPainter, segment: IntArray, is_stitching_piece: BoolArray
) -> Overlay:
    """Show each piece's `segment`, or -1, and the stitching pieces. Shapes are (piece_count,)."""
    styles = [Style(color, pattern) for color in CATEGORY_COLORS for pattern in ("", "dot")]
    no_segment_index = len(styles)
    style_index = 2 * (segment % len(CATEGORY_COLORS)) + is_stitching_piece
    return painter.paint_pieces(
        "Segments",
        "Segments are the firm patches that formed first. "
        "Small trial assemblies grew from the stitching pieces, to tie them together.",
        np.where(segment < 0, no_segment_index, style_index),
        [*styles, Style(Color.WHITE)],
        {0: "a segment, each in a colour", 1: "a stitching piece", no_segment_index: "in none"},
    )


def draw_buddy_overlay(
    painter: OverlayPainter, buddy_side: IntArray, reference: Layout, is_truth: bool
) -> Overlay:
    """Show whether each side's best buddy is its neighbor in `reference`.

    `buddy_side` has shape (side_count,), with -1 for none. `is_truth` says whether `reference` is
    the ground truth or the solution.
    """
    return painter.paint_sides(
        "Best buddies",
        "Two sides are buddies if each fits the other best. A triangle is a side; its buddy is:",
        np.where(buddy_side < 0, 2, buddy_side != reference.compute_neighbor_sides()),
        [_CORRECT, _INCORRECT_SIDE, Style(Color.GRAY)],
        ["its true neighbour" if is_truth else "the side beside it", "another side", "none"],
    )


def draw_truth_overlays(
    painter: OverlayPainter, truth: Layout, image_names: list[str], predicted: Layout
) -> list[Overlay]:
    """Return the overlays of direct accuracy, neighbor accuracy and the source images."""
    return [
        _draw_direct_accuracy(painter, truth, predicted),
        _draw_neighbor_accuracy(painter, truth, predicted),
        _draw_source_images(painter, truth, image_names),
    ]


def _draw_direct_accuracy(painter: OverlayPainter, truth: Layout, predicted: Layout) -> Overlay:
    return painter.paint_pieces(
        "Direct accuracy",
        "Whether each piece lies where it should, with its puzzle turned and shifted to fit.",
        classify_placements(truth, predicted),
        [_CORRECT, _INCORRECT_PIECE, _WARNING, _OTHER_IMAGE],
        dict(enumerate(["right", "wrong cell", "wrong rotation", "from another picture"])),
    )


def _draw_neighbor_accuracy(painter: OverlayPainter, truth: Layout, predicted: Layout) -> Overlay:
    neighbor_side = predicted.compute_neighbor_sides()
    neighbor_image = truth.puzzle[get_piece(neighbor_side)]
    is_from_other_image = (neighbor_side >= 0) & (neighbor_image != repeat_per_side(truth.puzzle))
    return painter.paint_sides(
        "Neighbour accuracy",
        "A triangle is a side of a piece; its neighbour is:",
        np.where(is_from_other_image, 2, neighbor_side != truth.compute_neighbor_sides()),
        [_CORRECT, _INCORRECT_SIDE, _OTHER_IMAGE],
        ["right, or rightly none", "wrong", "from another picture"],
    )


def _draw_source_images(painter: OverlayPainter, truth: Layout, image_names: list[str]) -> Overlay:
    patterns = ("", "dot", "bar", "cross")
    styles = [Style(color, pattern) for pattern in patterns for color in CATEGORY_COLORS]
    description = "The picture that each piece came from."
    labels = {}
    if len(image_names) <= MAX_LEGEND_IMAGES:
        labels = dict(enumerate(image_names))
    else:
        description += " Select a piece for its name."
    style_index = truth.puzzle % len(styles)
    return painter.paint_pieces("True pictures", description, style_index, styles, labels)
