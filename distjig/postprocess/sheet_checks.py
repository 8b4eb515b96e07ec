"""Comparison of a result with its input sheet, to choose the grid and rotation, and to warn."""

import numpy as np

from distjig.core.arrays import FloatArray, PixelArray
from distjig.core.geometry import get_piece, rotate_pixels
from distjig.core.layout import Layout, rotate_cells
from distjig.inputs.bag import Bag
from distjig.inputs.sheets.sheet_info import EACH_OPTION_HINT, SheetInfo, UnshuffledBorder
from distjig.outputs.image_finish import is_border_filled
from distjig.outputs.rendering import ImagePlan

MAX_GAIN_LOG_ODDS = 8.0  # for the grid with the largest discontinuity gain, against no gain
CHANCE_GAIN_PER_SEAM_PIXEL = 0.05  # solving any grid gains about this much by chance
UNROTATED_COST_FACTOR = 0.8  # a plain border fits all rotations, and must not rotate upright tiles
MIN_UNCHANGED_SEAM_FRACTION = 0.9  # a result that keeps this many of the sheet's seams is unchanged
MAX_MISCUT_CONFIDENCE = 0.5  # of a piece that may not be a true tile


def _get_sheet_info(bag: Bag) -> SheetInfo:
    assert bag.profile.sheets
    return bag.profile.sheets


def get_input_layout(bag: Bag) -> Layout:
    """Return the pieces' positions on their sheets, with one puzzle per sheet."""
    sheet_index, row, col = _get_sheet_info(bag).cells.T
    return Layout(sheet_index, row, col, np.zeros(len(bag), np.int64))


def select_best_grid(bags: list[Bag], layouts: list[Layout]) -> Bag:
    """Return the best of `bags`, which are one sheet cut along different grids.

    The criterion adds each grid's log-probability to the relative gain of its solved layout.
    """
    gains = np.array(list(map(compute_discontinuity_gain, bags, layouts, strict=True)))
    probabilities = [_get_sheet_info(bag).grid.probability for bag in bags]
    max_seam_pixels = max(len(bag) * (bag.height + bag.width) for bag in bags)
    chance_gain = CHANCE_GAIN_PER_SEAM_PIXEL * max_seam_pixels
    scores = np.log(probabilities) + MAX_GAIN_LOG_ODDS * gains / (gains.max() + chance_gain)
    return bags[int(np.argmax(scores))]


def compute_discontinuity_gain(bag: Bag, layout: Layout) -> float:
    """Return the total seam discontinuity of the input sheet minus that of `layout`.

    The gains of different grids of one sheet are comparable.
    """
    before = _compute_seam_discontinuities(bag, get_input_layout(bag))
    after = _compute_seam_discontinuities(bag, layout)
    # Each seam that the result lacks counts as an average seam of the input.
    missing_cost = max(len(before) - len(after), 0) * before.mean() if len(before) else 0
    return float(before.sum() - after[: len(before)].sum() - missing_cost)


def _compute_seam_discontinuities(bag: Bag, layout: Layout) -> FloatArray:
    """Return the discontinuity of each seam of `layout`, in ascending order."""
    neighbor_side = layout.compute_neighbor_sides()
    # For each direction, every piece's outermost unblurred line, running clockwise.
    lines = [rotate_pixels(bag.pixels, -direction)[:, bag.profile.blur] for direction in range(4)]
    discontinuities = []
    for side in np.flatnonzero(neighbor_side > np.arange(len(neighbor_side))).tolist():
        neighbor = int(neighbor_side[side])
        line = lines[side % 4][get_piece(side)]
        neighbor_line = lines[neighbor % 4][get_piece(neighbor)]
        discontinuities.append(_compute_discontinuity(line, neighbor_line[::-1]))
    return np.sort(discontinuities)


def _compute_discontinuity(line: PixelArray, other_line: PixelArray) -> float:
    """Return the sum of log-compressed L1 color distances of two lines of shape (length, 3)."""
    return float(np.log1p(np.abs(line.astype(np.int16) - other_line).sum(-1) / 8).sum())


def align_to_border(bag: Bag, layout: Layout) -> Layout:
    """Return the rotation of a single-puzzle `layout` that best continues the sheet's border."""
    border = bag.profile.sheets.border if bag.profile.sheets else None
    if not border or layout.puzzle.any():
        return layout
    rgb_border = border._replace(image=bag.intensity_mapping.to_rgb(border.image))
    best_layout = layout
    best_cost = np.inf
    for quarter_turns in range(0, 4, 1 if bag.height == bag.width else 2):
        row, col = rotate_cells(layout.row, layout.col, quarter_turns)
        piece_turns = (layout.quarter_turns + quarter_turns) % 4
        rotated = Layout(layout.puzzle, row - row.min(), col - col.min(), piece_turns)
        if not is_border_filled(bag, rotated):
            continue
        pieces = np.arange(len(bag))
        plan = ImagePlan.from_cells("", pieces, rotated.row, rotated.col, piece_turns, None)
        cost = _compute_border_discontinuity(rgb_border, plan.render_image(bag.pixels))
        if quarter_turns == 0:
            cost *= UNROTATED_COST_FACTOR
        if cost < best_cost:
            best_layout = rotated
            best_cost = cost
    return best_layout


def _compute_border_discontinuity(border: UnshuffledBorder, puzzle_image: PixelArray) -> float:
    """Return the discontinuity between `puzzle_image` and the RGB `border` around it."""
    total = 0.0
    for axis, (start, offset) in enumerate([(border.top, border.left), (border.left, border.top)]):
        border_lines = np.moveaxis(border.image, axis, 0)
        puzzle_lines = np.moveaxis(puzzle_image, axis, 0)
        stop = start + len(puzzle_lines)
        for index, line in ((start - 1, puzzle_lines[0]), (stop, puzzle_lines[-1])):
            if 0 <= index < len(border_lines):
                border_line = border_lines[index, offset : offset + len(line)]
                total += _compute_discontinuity(border_line, line)
    return total


def check_sheet_result(bag: Bag, layout: Layout) -> tuple[bool, list[str]]:
    """Return whether the sheets' grid makes `layout` doubtful, and the remarks for the summary."""
    sheets = _get_sheet_info(bag)
    is_doubtful, remarks = _check_grid(sheets, _is_unchanged(bag, layout))
    if sheets.sheet_count > 1:
        remarks.append(f"{sheets.sheet_count:,} sheets were solved as one bag. {EACH_OPTION_HINT}")
    if sheets.border and not is_border_filled(bag, layout):
        remarks.append("The sheet's unshuffled border was omitted, because no puzzle fills it.")
    return is_doubtful, remarks


def _is_unchanged(bag: Bag, layout: Layout) -> bool:
    """Return whether `layout` keeps nearly all seams of the input sheets."""
    input_neighbor_side = get_input_layout(bag).compute_neighbor_sides()
    is_seam = input_neighbor_side >= 0
    kept_count = (layout.compute_neighbor_sides() == input_neighbor_side)[is_seam].sum()
    return bool(kept_count >= MIN_UNCHANGED_SEAM_FRACTION * is_seam.sum())


def _check_grid(sheets: SheetInfo, is_unchanged: bool) -> tuple[bool, list[str]]:
    """Return whether the grid was probably wrong, and the remarks about it."""
    detected = sheets.detected_grid
    if sheets.is_contradicted:
        remarks = [
            f"The sheet was cut into {sheets.grid}, but clearly shows {detected}. "
            "Omit --piece-size and --shape."
        ]
        if is_unchanged:
            remarks.append("It came back unchanged because it was cut along the wrong grid.")
        # Equal parts of the true tiles can still be assembled into the source image.
        is_subdivision = not (np.array(detected.size) % sheets.grid.size).any()
        return is_unchanged or not is_subdivision, remarks
    if not is_unchanged:
        return False, []
    if detected.shape == (1, 1):
        hint = " and pass --piece-size or --shape" if len(sheets.cells) == 1 else ""
        return True, [
            "No grid or pieces were found, so the image came back unchanged. If it is a shuffled "
            f"sheet, straighten it{hint}. Loose pieces must lie apart on a plain background."
        ]
    cause = "no better order was found" if detected.is_confident else "that grid is probably wrong"
    return True, [f"The sheet came back unchanged, although it shows seams of {detected}: {cause}."]
