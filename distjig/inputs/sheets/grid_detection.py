"""Detection of a sheet's grid, by choosing the hypotheses of both axes jointly."""

from typing import NamedTuple

import numpy as np

from distjig.core.arrays import IntArray, PixelArray
from distjig.inputs.sheets.axis_hypotheses import AxisHypotheses, enumerate_axis_hypotheses
from distjig.inputs.sheets.axis_spans import find_gutter_widths
from distjig.inputs.sheets.grid_ranking import predict_grid_logits, select_top_hypotheses
from distjig.inputs.sheets.line_features import predict_line_logits

Size = tuple[int, int]  # height and width, or rows and columns

MIN_CONFIDENT_PROBABILITY = 0.95
MIN_CANDIDATE_PROBABILITY = 0.005
MIN_VISIBLE_SEAM_LOGIT = 2.0  # an image whose best edge is below this has no seam
MIN_SIZE_HINT_SCORE = 3.0  # log-odds required of a tile size that does not divide the image
SHAPE_HINT_LOG_ODDS = 12.0  # for a grid with the hinted tile count, and again for the hinted shape
SHAPE_HINT_SHORTLIST_BONUS = 50  # keeps hypotheses with a hinted tile count in the shortlist


class AxisCuts(NamedTuple):
    """The positions of the full tiles along one axis, in pixels."""

    starts: IntArray
    stops: IntArray
    pitch: float
    gutter: int
    remainder: int  # lines after the last gutter, too few for another tile

    @property
    def size(self) -> int:
        """The size of the smallest tile. With a fractional pitch, others have one more line."""
        return int((self.stops - self.starts).min())

    def has_size(self, size: int, tolerance: float) -> bool:
        """Return whether the tiles, with or without a gutter, are within `tolerance` of `size`."""
        return min(abs(self.pitch - size), abs(self.pitch - self.gutter - size)) < tolerance


class Grid(NamedTuple):
    """The cuts of both axes, and the probability that they are correct."""

    vertical: AxisCuts
    horizontal: AxisCuts
    probability: float

    @property
    def axes(self) -> tuple[AxisCuts, AxisCuts]:
        """The cuts, indexed by array axis."""
        return self.vertical, self.horizontal

    @property
    def shape(self) -> Size:
        """The numbers of rows and columns of full tiles."""
        return len(self.vertical.starts), len(self.horizontal.starts)

    @property
    def size(self) -> Size:
        """The height and width of a tile."""
        return self.vertical.size, self.horizontal.size

    @property
    def is_confident(self) -> bool:
        """Whether the grid is almost certain and has more than one tile."""
        return self.probability >= MIN_CONFIDENT_PROBABILITY and self.shape != (1, 1)

    def has_size(self, size: Size, tolerance: float = 1) -> bool:
        """Return whether the tiles, with or without gutters, are within `tolerance` of `size`."""
        height, width = size
        has_height = self.vertical.has_size(height, tolerance)
        return has_height and self.horizontal.has_size(width, tolerance)

    def __str__(self) -> str:
        row_count, col_count = self.shape
        height, width = self.size
        return f"{row_count} × {col_count} tiles of {width} × {height} px"


class GridDetector:
    """Scores the candidate grids of one RGB image, including the 1 × 1 grid of an uncut image."""

    def __init__(self, image: PixelArray) -> None:
        self.line_logits = [predict_line_logits(image, axis) for axis in (0, 1)]
        gutter_widths = find_gutter_widths(self.line_logits)
        self.hypotheses = [
            enumerate_axis_hypotheses(logits, gutter_widths) for logits in self.line_logits
        ]

    def select_hypotheses(self, shape: Size | None = None) -> list[AxisHypotheses]:
        """Return the shortlist of each axis, preferring the tile counts in `shape`."""
        return [
            select_top_hypotheses(
                hypotheses, SHAPE_HINT_SHORTLIST_BONUS * np.isin(hypotheses.tile_count, shape or ())
            )
            for hypotheses in self.hypotheses
        ]

    def rank_grids(self, shape: Size | None = None) -> list[Grid]:
        """Return the plausible grids by decreasing probability.

        `shape` is the source image's rows and columns of tiles. It is a prior, not a constraint.
        """
        vertical, horizontal = self.select_hypotheses(shape)
        logits = predict_grid_logits([vertical, horizontal], self.line_logits)
        if shape:
            row_count = vertical.tile_count[:, None]
            col_count = horizontal.tile_count
            logits += SHAPE_HINT_LOG_ODDS * (row_count * col_count == shape[0] * shape[1])
            logits += SHAPE_HINT_LOG_ODDS * ((row_count == shape[0]) & (col_count == shape[1]))
        elif self._get_max_boundary_logit() < MIN_VISIBLE_SEAM_LOGIT:
            logits = logits[:1, :1]  # any grid would fit a flat image, so it stays uncut
        probabilities = np.exp(logits - logits.max())
        probabilities /= probabilities.sum()
        candidate_count = (probabilities >= MIN_CANDIDATE_PROBABILITY).sum() or 1
        grid_by_shape: dict[Size, Grid] = {}
        for flat_index in np.argsort(-probabilities, axis=None)[:candidate_count].tolist():
            i, j = divmod(flat_index, len(horizontal.tile_count))
            grid = Grid(build_axis_cuts(vertical, i), build_axis_cuts(horizontal, j), 0)
            # Grids of one shape differ by about a pixel. The best one gets their total probability.
            grid = grid_by_shape.get(grid.shape, grid)
            probability = grid.probability + float(probabilities[i, j])
            grid_by_shape[grid.shape] = grid._replace(probability=probability)
        return sorted(grid_by_shape.values(), key=lambda grid: -grid.probability)

    def _get_max_boundary_logit(self) -> float:
        return max(float(np.max([logits.seam, logits.start])) for logits in self.line_logits)

    def find_grid_of_size(self, size: Size) -> Grid | None:
        """Return a grid of tiles of `size` that the seams support, or else that fills the image."""
        cuts = []
        total_score = 0.0
        for hypotheses, length in zip(self.hypotheses, size, strict=True):
            error = np.minimum(np.abs(hypotheses.size - length), np.abs(hypotheses.pitch - length))
            scores = np.where(error < 1, hypotheses.score, -np.inf)
            cuts.append(build_axis_cuts(hypotheses, int(scores.argmax())))
            total_score += scores.max()
        if total_score > MIN_SIZE_HINT_SCORE:
            return Grid(cuts[0], cuts[1], 1)
        image_size = [logits.axis_length for logits in self.line_logits]
        if np.mod(image_size, size).any():
            return None
        vertical, horizontal = map(_build_regular_cuts, image_size, size, strict=True)
        return Grid(vertical, horizontal, 1)


def build_axis_cuts(hypotheses: AxisHypotheses, index: int) -> AxisCuts:
    """Return the tile positions of the hypothesis at `index`, rounded to pixels."""
    pitch = float(hypotheses.pitch[index])
    gutter = int(hypotheses.gutter[index])
    offsets = pitch * np.arange(hypotheses.tile_count[index] + 1)
    edges = (hypotheses.start[index] + offsets + 0.5).astype(np.int64)
    return AxisCuts(edges[:-1], edges[1:] - gutter, pitch, gutter, int(hypotheses.remainder[index]))


def _build_regular_cuts(axis_length: int, tile_length: int) -> AxisCuts:
    edges = np.arange(0, axis_length + 1, tile_length)
    return AxisCuts(edges[:-1], edges[1:], float(tile_length), 0, 0)
