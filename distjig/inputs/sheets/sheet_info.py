"""The part of an input profile that describes the sheets from which a bag was cut."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from distjig.core.arrays import Array, IntArray

if TYPE_CHECKING:
    from distjig.inputs.bag import Bag
    from distjig.inputs.sheets.grid_detection import Grid

EACH_OPTION_HINT = "To solve each sheet separately, pass --each."


class UnshuffledBorder(NamedTuple):
    """The outer part of a sheet that was not shuffled."""

    image: Array  # the whole sheet without its gutters, including the shuffled tiles
    top: int  # the position of the first tile in `image`, in pixels
    left: int


@dataclass(frozen=True, eq=False)
class SheetInfo:
    """The positions of a bag's pieces on their sheets, and the grid along which they were cut."""

    cells: IntArray  # (piece_count, 3): sheet index, row and column
    # Of several sheets, both grids describe the last contradicted sheet, or else the first sheet.
    grid: Grid
    detected_grid: Grid  # the most probable grid, which an option or a solve may have overridden
    border: UnshuffledBorder | None = None
    alternative_bags: tuple[Bag, ...] = ()  # the same sheet, cut along other plausible grids

    @property
    def sheet_count(self) -> int:
        """The number of sheets."""
        return int(self.cells[-1, 0]) + 1

    @property
    def is_contradicted(self) -> bool:
        """Whether a grid was confidently detected whose shape differs from that of `grid`."""
        return self.detected_grid.is_confident and self.detected_grid.shape != self.grid.shape
