"""A decoded image whose kind (tile, sheet, photograph or scan) is yet to be determined."""

from dataclasses import dataclass
from functools import cached_property

from distjig.core.arrays import Array, PixelArray
from distjig.inputs.decoding import (
    ImageFile,
    decode_image,
    get_icc_profile,
    has_spectral_bands,
    open_image,
)
from distjig.inputs.intensity import as_rgb
from distjig.inputs.sheets.grid_detection import GridDetector, Size


@dataclass
class DecodedImage:
    """One image, with the derived data that several readers share."""

    name: str
    original_pixels: Array  # (height, width, channels), in the input's dtype
    icc_profile: bytes | None = None
    has_bands: bool = False  # as in `InputProfile`

    @property
    def size(self) -> Size:
        """The height and width."""
        height, width = self.original_pixels.shape[:2]
        return height, width

    @cached_property
    def rgb(self) -> PixelArray:
        """The pixels as 8-bit RGB."""
        return as_rgb(self.original_pixels, self.name, self.has_bands)

    @cached_property
    def grid_detector(self) -> GridDetector:
        """The candidate grids of the image as a sheet."""
        return GridDetector(self.rgb)


def read_image(file: ImageFile) -> DecodedImage:
    """Decode `file` in its original dtype and channels."""
    with open_image(file) as image:
        pixels = decode_image(image, file.name)
        return DecodedImage(file.name, pixels, get_icc_profile(image), has_spectral_bands(image))
