"""Frame proposals for one component, scored through integral images. Costs are in nats."""

from typing import NamedTuple

import numpy as np

from distjig.assembly.state import COL, ROTATION, ROW
from distjig.config.parameters import FRAMING
from distjig.core.arrays import BoolArray, FloatArray, IntArray
from distjig.core.geometry import COL_STEP, ROW_STEP, get_direction

# Rows or columns by which a proposal may differ from the best rectangle, apart from the space for
# the unplaced pieces of its own source.
MAX_STRETCH = 30
MAX_PROPOSALS = 150  # of one component
ASCENT_ROUNDS = 3  # of the coordinate ascent that finds the best rectangle

Shape = tuple[int, int]  # rows and columns


class ComponentPieces(NamedTuple):
    """The rows of one component's pieces in `AssemblyState` and `BoundaryEstimate`."""

    poses: IntArray  # (piece_count, 4)
    is_core: BoolArray  # (piece_count,)
    interior_probability: FloatArray  # (piece_count, 4)


class SizePrior(NamedTuple):
    """Two hypotheses on a source: it is its main component alone, or its entire cluster."""

    cluster_size: int  # pieces
    probability: float  # that it is the entire cluster


class CellRewards(NamedTuple):
    """The reward for enclosing each of some cells. The component's occupied cells come first."""

    row: IntArray
    col: IntArray
    reward: FloatArray
    piece_count: int  # of the component
    missing_fraction: float = 0.0  # of the bag


class FrameProposals(NamedTuple):
    """Frames in ascending order of cost."""

    frames: IntArray  # (proposal_count, 4): top, left, rows, cols
    cost: FloatArray


def estimate_completeness(missing_fraction: float) -> float:
    """Return the confidence, from 0 to 1, that no piece is missing, given the estimated fraction.

    It weights the evidence from the piece count, and from sides without a candidate.
    """
    return float(np.exp(-((missing_fraction / FRAMING.missing_fraction_scale) ** 2)))


def compute_cell_rewards(pieces: ComponentPieces, missing_fraction: float) -> CellRewards:
    """Return rewards for the occupied cells, and penalties for the cells beyond likely borders."""
    order = np.argsort(~pieces.is_core, kind="stable")
    poses, is_core, interior_probability = (column.take(order, 0) for column in pieces)
    piece, side = np.nonzero(is_core[:, None] & ~np.isnan(interior_probability))
    direction = get_direction(side, poses[piece, ROTATION])
    completeness = estimate_completeness(missing_fraction)
    beyond_border_reward = np.interp(completeness, (0, 1), FRAMING.beyond_border_rewards)
    occupied_reward = np.where(is_core, 1, FRAMING.non_core_piece_reward)
    adjacent_reward = (1 - interior_probability[piece, side]) * beyond_border_reward
    return CellRewards(
        np.concatenate([poses[:, ROW], poses[piece, ROW] + np.take(ROW_STEP, direction)]),
        np.concatenate([poses[:, COL], poses[piece, COL] + np.take(COL_STEP, direction)]),
        np.concatenate([occupied_reward, adjacent_reward]),
        len(order),
        missing_fraction,
    )


def propose_frames(
    rewards: CellRewards, prior: SizePrior, spare_count: int, shapes: list[Shape], aspect: float
) -> FrameProposals:
    """Return the cheapest frames that contain a part of the component.

    The source may have up to `spare_count` more pieces than `prior` says. If `shapes` is not
    empty, each frame has one of them. `aspect` is a piece's height divided by its width.
    """
    piece_count = rewards.piece_count
    cells = np.stack([rewards.row, rewards.col])
    extent = np.ptp(cells, axis=1) + 1
    if shapes:
        padding = np.max(shapes, 0)
    else:
        padding = _compute_padding(extent, piece_count, prior.cluster_size, spare_count, aspect)
    origin = cells.min(1) - padding
    row, col = cells - origin[:, None]
    grid_shape = extent + 2 * padding
    reward_sums = _build_integral_image(row, col, rewards.reward, grid_shape)
    reward_sums -= FRAMING.cell_cost * np.outer(*map(np.arange, reward_sums.shape))
    piece_sums = _build_integral_image(row[:piece_count], col[:piece_count], 1.0, grid_shape)
    if shapes:
        frames = _place_shapes(reward_sums, piece_sums, shapes)
    else:
        frames = _list_frames_near_best(reward_sums, col[:piece_count])
    cost = _compute_costs(frames, reward_sums, piece_sums, rewards, prior)
    kept = np.flatnonzero(cost < FRAMING.max_cost)
    kept = kept[np.argsort(cost[kept], kind="stable")[:MAX_PROPOSALS]]
    frames[:, :2] += origin
    return FrameProposals(frames[kept], cost[kept])


def _compute_padding(
    extent: IntArray, piece_count: int, cluster_size: int, spare_count: int, aspect: float
) -> IntArray:
    """Return the rows and columns by which a frame may extend beyond each end of the component."""
    min_line_length = np.maximum(extent[::-1] // 2, 1)
    max_side_length = int(np.sqrt(cluster_size * max(aspect, 1 / aspect)))
    for_spare = np.minimum(spare_count // min_line_length, np.minimum(extent, MAX_STRETCH))
    for_cluster = np.minimum((cluster_size - piece_count) // min_line_length, max_side_length)
    padding: IntArray = for_spare + for_cluster
    return padding


def _compute_costs(
    frames: IntArray,
    reward_sums: FloatArray,
    piece_sums: FloatArray,
    rewards: CellRewards,
    prior: SizePrior,
) -> FloatArray:
    """Return each frame's cost under the better hypothesis of `prior`. The cheapest costs 0."""
    enclosed_count = _sum_rectangles(piece_sums, frames)
    area = frames[:, 2] * frames[:, 3]
    # If pieces are missing, a component's periphery is unreliable, so its own pieces count as
    # unplaced too.
    completeness = estimate_completeness(rewards.missing_fraction)
    source_size = np.array([[rewards.piece_count], [prior.cluster_size]])  # one row per hypothesis
    free_count = area * (1 - rewards.missing_fraction) - completeness * enclosed_count
    capacity = np.minimum(free_count, source_size - completeness * rewards.piece_count)
    costs = -_sum_rectangles(reward_sums, frames) - FRAMING.unplaced_capacity_reward * capacity
    costs = np.where(enclosed_count > 0, costs, np.inf)
    probabilities = [[1 - prior.probability], [prior.probability]]
    log_priors = np.log(np.maximum(probabilities, np.exp(-FRAMING.max_cost)))
    cost: FloatArray = (costs - costs.min(1, keepdims=True) - log_priors).min(0)
    cost -= cost.min()
    return cost


def _build_integral_image(
    row: IntArray, col: IntArray, values: FloatArray | float, shape: IntArray
) -> FloatArray:
    """Return the sum of the `values` above and left of each grid corner, of shape `shape + 1`."""
    grid = np.zeros(shape + 1)
    np.add.at(grid, (row + 1, col + 1), values)
    return grid.cumsum(0).cumsum(1)


def _sum_rectangles(integral: FloatArray, frames: IntArray) -> FloatArray:
    top, left, row_count, col_count = frames.T
    bottom = top + row_count
    right = left + col_count
    total: FloatArray = (
        integral[bottom, right]
        + integral[top, left]
        - integral[top, right]
        - integral[bottom, left]
    )
    return total


def _place_shapes(reward_sums: FloatArray, piece_sums: FloatArray, shapes: list[Shape]) -> IntArray:
    """Return the best frame of each shape, among those that contain a piece."""
    best_frames = []
    for shape in shapes:
        corners = np.indices(np.subtract(reward_sums.shape, shape).tolist()).reshape(2, -1).T
        frames = np.column_stack([corners, np.broadcast_to(shape, corners.shape)])
        has_piece = _sum_rectangles(piece_sums, frames) > 0
        reward = np.where(has_piece, _sum_rectangles(reward_sums, frames), -np.inf)
        best_frames.append(frames[reward.argmax()])
    return np.array(best_frames)


def _list_frames_near_best(reward_sums: FloatArray, piece_cols: IntArray) -> IntArray:
    """Return a frame of each height and width that overlaps the best rectangle.

    That rectangle is found by coordinate ascent, and the two axes are then treated separately.
    """
    left = int(piece_cols.min())
    right = int(piece_cols.max()) + 1
    for _ in range(ASCENT_ROUNDS):
        row_sums = reward_sums[:, right] - reward_sums[:, left]
        top, bottom = _find_best_interval(row_sums)
        col_sums = reward_sums[bottom] - reward_sums[top]
        left, right = _find_best_interval(col_sums)
    tops, heights = _list_overlapping_intervals(row_sums, top, bottom)
    lefts, widths = _list_overlapping_intervals(col_sums, left, right)
    vertical, horizontal = np.indices((len(tops), len(lefts))).reshape(2, -1)
    return np.column_stack(
        [tops[vertical], lefts[horizontal], heights[vertical], widths[horizontal]]
    )


def _find_best_interval(prefix_sums: FloatArray) -> tuple[int, int]:
    """Return the start and stop of the non-empty maximum subarray."""
    stop = int((prefix_sums[1:] - np.minimum.accumulate(prefix_sums)[:-1]).argmax()) + 1
    return int(prefix_sums[:stop].argmin()), stop


def _list_overlapping_intervals(
    prefix_sums: FloatArray, start: int, stop: int
) -> tuple[IntArray, IntArray]:
    """Return the start and length of the best interval of each length that overlaps this one."""
    lengths = np.arange(max(1, stop - start - MAX_STRETCH), len(prefix_sums))
    padded_sums = np.concatenate([prefix_sums, np.full(lengths[-1], -np.inf)])
    stops = lengths[:, None] + np.arange(stop)
    reward = np.where(stops > start, padded_sums[stops] - prefix_sums[:stop], -np.inf)
    return reward.argmax(1), lengths
