"""The Orientation tag of EXIF and TIFF."""

from distjig.core.arrays import Array

SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # these swap width and height


def apply_orientation(pixels: Array, orientation: int | None) -> Array:
    """Return an upright view of the stored `pixels`, which have shape (height, width, channels)."""
    if orientation in SIDEWAYS_ORIENTATIONS:
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::row_step, ::column_step]
