"""The bag: pieces of one size, in input order."""

from dataclasses import InitVar, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from distjig.config.options import MIN_PIECE_SIZE
from distjig.core.arrays import Array, PixelArray
from distjig.core.arrow_columns import choose_string_type
from distjig.core.errors import InputError
from distjig.core.geometry import paste_tiles
from distjig.core.layout import Layout
from distjig.inputs.intensity import (
    BAND_SAMPLE_PIECES,
    MAX_CHANNELS,
    IntensityMapping,
    check_pixel_dtype,
    fit_band_mapping,
    fit_intensity_mapping,
    is_opaque_uint8,
    measure_levels,
)
from distjig.inputs.pixel_source import PixelSource
from distjig.inputs.profile import DEFAULT_PROFILE, InputProfile
from distjig.storage.paths import escape_invalid_utf8
from distjig.storage.png import encode_png

MAX_PIECES = 2**27  # side indices have 32 bits, and puzzle indices 23
PREVIEW_PIXELS = 2_000_000  # the maximum area of a notebook preview
MONTAGE_ASPECT_RATIO = 2.5  # width to height


@dataclass(repr=False, eq=False)
class Bag:
    """Pieces of `height` × `width` pixels. `distjig.load` and `distjig.mix` return one."""

    pixel_source: PixelSource
    source: str = "the array"  # the input's name in messages
    explicit_names: pa.Array | None = None
    profile: InputProfile = DEFAULT_PROFILE
    truth: Layout | None = None  # only on a bag from `mix`; the solver never reads it
    pictures: list[str] = field(default_factory=list)  # the names of the truth's source images
    # The value of `pixels`, if the reader has edited the pieces for matching.
    matching_pixels: InitVar[PixelArray | None] = None

    def __post_init__(self, matching_pixels: PixelArray | None) -> None:
        self.source = escape_invalid_utf8(self.source)
        if not self.count:
            raise InputError(f"There are no pieces in {self.source}.")
        if self.count > MAX_PIECES:
            raise InputError(
                f"{self.source} has {self.count:,} pieces; the limit is {MAX_PIECES:,}."
            )
        if min(self.height, self.width) < MIN_PIECE_SIZE:
            raise InputError(
                f"The pieces in {self.source} are {self.width} × {self.height} px. "
                f"They must be at least {MIN_PIECE_SIZE} px in height and width."
            )
        check_pixel_dtype(self.pixel_source.pixel_format.dtype, self.source)
        if matching_pixels is not None:
            self.pixels = matching_pixels

    @classmethod
    def from_pixels(
        cls,
        original_pixels: Array,
        source: str = "the array",
        names: list[str] | None = None,
        *,
        profile: InputProfile = DEFAULT_PROFILE,
        matching_pixels: PixelArray | None = None,
        icc_profiles: list[bytes | None] | None = None,
    ) -> Bag:
        """Return the bag of `original_pixels`, which has shape (count, height, width, channels).

        `names` and `icc_profiles` have one item per piece. `matching_pixels` is matched in place
        of the pieces' 8-bit RGB conversion.
        """
        pixel_source = PixelSource.from_pixels(original_pixels)
        pixel_source.icc_profiles.add_profiles(0, icc_profiles)
        name_array = None if names is None else pa.array(names, pa.string())
        return cls(pixel_source, source, name_array, profile, matching_pixels=matching_pixels)

    @property
    def count(self) -> int:
        """The number of pieces."""
        return self.pixel_source.count

    @property
    def height(self) -> int:
        """The height of a piece in pixels."""
        return self.pixel_source.pixel_format.height

    @property
    def width(self) -> int:
        """The width of a piece in pixels."""
        return self.pixel_source.pixel_format.width

    @property
    def own_pixels(self) -> Array:
        """The pixels (count, height, width, channels) in the input's dtype.

        Those of a large bag are memory-mapped.
        """
        return self.pixel_source.load_pixels()

    @property
    def has_bands(self) -> bool:
        """Whether the channels are spectral bands rather than color and alpha."""
        channel_count = self.pixel_source.pixel_format.channels
        return channel_count > MAX_CHANNELS or self.profile.has_bands

    @property
    def intensity_mapping(self) -> IntensityMapping:
        """The conversion from `own_pixels` to 8-bit RGB.

        That of color channels is fitted to the levels of all pieces, and may be set by a caller
        that has measured them. That of bands is always fitted to a sample.
        """
        return self._band_mapping if self.has_bands else self._color_mapping

    @intensity_mapping.setter
    def intensity_mapping(self, mapping: IntensityMapping) -> None:
        self._color_mapping = mapping

    @cached_property
    def _color_mapping(self) -> IntensityMapping:
        return compute_intensity_mapping(self.own_pixels, self.source)

    @cached_property
    def _band_mapping(self) -> IntensityMapping:
        return fit_band_mapping(self.pixel_source.iter_sample(BAND_SAMPLE_PIECES))

    @cached_property
    def pixels(self) -> PixelArray:
        """The 8-bit RGB pixels (count, height, width, 3) that the solver matches."""
        return self.intensity_mapping.to_rgb(self.own_pixels)

    @property
    def names(self) -> pa.Array:
        """The name of each piece, which defaults to the file name of `source`."""
        if self.explicit_names is not None:
            return self.explicit_names
        return repeat_file_name(self.source, self.count)

    def __len__(self) -> int:
        return self.count

    def __getstate__(self) -> dict[str, Any]:
        """Include the pixels, so that a pickle does not depend on the input files."""
        pixel_source = PixelSource.from_pixels(self.own_pixels)
        pixel_source.icc_profiles = self.pixel_source.icc_profiles
        return vars(self) | {"pixel_source": pixel_source}

    def __repr__(self) -> str:
        return f"<Bag of {self.count:,} pieces of {self.width} × {self.height} px>"

    def _repr_png_(self) -> bytes:
        preview_count = max(1, PREVIEW_PIXELS // (self.height * self.width))
        pieces = self.intensity_mapping.to_rgb(self.own_pixels[:preview_count])
        return encode_png(draw_montage(pieces))


def compute_intensity_mapping(original_pixels: Array, source: str) -> IntensityMapping:
    """Return the conversion to 8-bit RGB for pieces of shape (count, height, width, channels)."""
    check_pixel_dtype(original_pixels.dtype, source)
    if original_pixels.shape[3] > MAX_CHANNELS:
        sample = PixelSource.from_pixels(original_pixels).iter_sample(BAND_SAMPLE_PIECES)
        return fit_band_mapping(sample)
    if is_opaque_uint8(original_pixels.dtype, original_pixels.shape[3]):
        return IntensityMapping()
    return fit_intensity_mapping(measure_levels(original_pixels), original_pixels.dtype, source)


def repeat_file_name(path: str, count: int) -> pa.Array:
    """Return `count` copies of the last component of `path`, as names for unnamed pieces."""
    name = path.rpartition("/")[2]
    return pa.repeat(pa.scalar(name, choose_string_type(count * len(name.encode()))), count)


def count_montage_columns(count: int, height: int, width: int) -> int:
    """Return the number of columns in a montage of `count` pieces of `height` × `width` px."""
    return min(count, int(np.ceil(np.sqrt(MONTAGE_ASPECT_RATIO * count * height / width))))


def draw_montage(pieces: PixelArray) -> PixelArray:
    """Return one RGB image of `pieces` (count, height, width, 3) in rows, padded with white."""
    count, height, width, _ = pieces.shape
    col_count = count_montage_columns(count, height, width)
    tiles = np.pad(pieces, [(0, -count % col_count), (0, 0), (0, 0), (0, 0)], constant_values=255)
    return paste_tiles(tiles.reshape(-1, col_count, height, width, 3))
