"""The handle through which tasks read the pieces of a bag."""

from collections.abc import Callable
from dataclasses import dataclass

from distjig.core.arrays import Array, IntArray, PixelArray

# Maps ascending piece indices to their pixels, shape (len(indices), height, width, channels).
type PixelReader = Callable[[IntArray], Array]


@dataclass(frozen=True)
class PieceSet:
    """A small, picklable handle to the pieces. It carries neither names nor ground truth."""

    count: int
    # Height and width in pixels, without the margin.
    size: tuple[int, int]
    # Maps ascending piece indices to the 8-bit RGB for matching, shape (len(indices), *size, 3).
    take_pixels: Callable[[IntArray], PixelArray]
    # Hash of all pixels, for the checkpoint key; empty if there are no checkpoints.
    digest: str = ""
    # Lines of pixels that are cropped from every edge, because they are blank or blurred.
    margin: int = 0
    # Reads the uncropped pixels in the input's dtype and channels, for rendering.
    take_original_pixels: PixelReader | None = None
    # As in `InputProfile`.
    are_shreds: bool = False
    jpeg_step: float = 0
    # Pixels that adjacent input pieces share, as (x, y). `take_pixels` has cropped them off,
    # unless `overlap_jitter` is positive.
    overlap: tuple[int, int] = (0, 0)
    # Standard deviation in pixels of an overlap that varies, which needs registration; otherwise 0.
    overlap_jitter: float = 0
