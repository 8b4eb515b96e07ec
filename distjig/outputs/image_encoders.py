"""The file formats of output images. A file is a header, its horizontal bands, and a trailer."""

import tempfile
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from distjig.core.arrays import Array
from distjig.inputs.intensity import has_alpha
from distjig.storage import png
from distjig.storage.png import BandInfo

TIFF_STRIP_BYTES = 2**20

type ImageEncoder = PngEncoder | TiffEncoder


@dataclass(frozen=True)
class PngEncoder:
    """Encodes uint8 or uint16 with 1 to 4 channels."""

    suffix: ClassVar[str] = ".png"
    palette: bytes | None = None  # RGB triples, for images with one channel of uint8

    def encode_band(self, pixels: Array) -> tuple[BandInfo, bytes]:
        """Return the properties and the content of the band `pixels` (height, width, channels)."""
        return png.encode_band(pixels)

    def build_header_and_trailer(
        self, bands: list[BandInfo], icc_profile: bytes | None
    ) -> tuple[bytes, bytes]:
        """Return the bytes before the first of `bands` and after the last."""
        return png.build_header_and_trailer(bands, icc_profile, self.palette)


@dataclass(frozen=True)
class TiffEncoder:
    """Encodes any dtype and channel count, uncompressed, so that bands can be concatenated."""

    suffix: ClassVar[str] = ".tif"
    dtype: np.dtype[np.generic]  # of the samples in the file
    has_bands: bool  # whether the channels are spectral bands rather than color and alpha

    def encode_band(self, pixels: Array) -> tuple[BandInfo, bytes]:
        """Return the properties and the content of the band `pixels` (height, width, channels)."""
        content = pixels.astype(self.dtype, copy=False).tobytes()
        return BandInfo(pixels.shape, 8 * self.dtype.itemsize, 0, len(content)), content

    def build_header_and_trailer(
        self, bands: list[BandInfo], icc_profile: bytes | None
    ) -> tuple[bytes, bytes]:
        """Return the bytes around the samples, from a sparse file that has no samples yet."""
        import tifffile  # slow to import

        _, width, channel_count = bands[0].shape
        shape = (sum(band.shape[0] for band in bands), width, channel_count)
        has_colors = channel_count > 2 and not self.has_bands
        options: dict[str, Any] = {
            "photometric": "rgb" if has_colors else "minisblack",
            "planarconfig": "contig" if channel_count > 1 else None,
            "rowsperstrip": max(1, TIFF_STRIP_BYTES * bands[0].shape[0] // bands[0].length),
        }
        if has_alpha(channel_count) and not self.has_bands:
            options["extrasamples"] = ["unassalpha"]
        with tempfile.NamedTemporaryFile() as file:
            location = tifffile.imwrite(
                file,
                shape=shape if channel_count > 1 else shape[:2],
                dtype=self.dtype,
                iccprofile=icc_profile,
                metadata=None,
                returnoffset=True,
                **options,
            )
            assert location
            offset, byte_count = location
            file.seek(0)
            header = file.read(offset)
            file.seek(offset + byte_count)
            return header, file.read()
