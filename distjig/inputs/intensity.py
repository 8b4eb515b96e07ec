"""Mapping original pixels, of any dtype and channel count, to the 8-bit RGB for matching."""

from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

import numpy as np

from distjig.core.arrays import Array, FloatArray, PixelArray
from distjig.core.errors import InputError
from distjig.core.geometry import cut_tiles
from distjig.inputs.band_projection import BandProjection, fit_band_projection

MAX_CHANNELS = 4  # 1 to 4 channels are gray, gray with alpha, RGB and RGBA; more are bands
STANDARD_WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)  # maxima of ranges that start at 0
MAX_FLOAT_OVERSHOOT = 0.25  # fraction of its range by which resampling may push a float outside
OUTLIER_FRACTION = 0.01  # of a piece's values at either end, and of the pieces
MIN_TRIMMED_VALUES = 3  # at either end of a piece's sorted values
OUTLIER_RANGE_FACTOR = 7  # a piece further outside the others' range than this multiple is ignored
MIN_PEAK_FRACTION = 1 / 8  # of a standard range; values that stay below it are stretched
MIN_SPAN_FRACTION = 1 / 64  # of a standard range above 8 bits; values that span less are stretched
MAX_BRIGHTNESS_ON_WHITE = 0.6  # fraction of the range; brighter content is composited over black
STATISTICS_TILE_SIZE = 32  # in pixels; a single image is measured as pieces of this size
VALUES_PER_BATCH = 2**21
BAND_SAMPLE_PIECES = 256  # to which a projection of bands is fitted
BAND_SAMPLE_GRID_SIZE = 16  # rows and columns of sampled pixels in each of those
BAND_RANGE_HEADROOM = 0.1  # fraction of the sample's range that is added at either end

# The statistics of one piece; see `measure_levels`.
LEVELS_DTYPE = np.dtype(
    [(name, np.float32) for name in ("low", "high", "max_alpha", "mean_alpha", "mean_brightness")]
)


def has_alpha(channel_count: int) -> bool:
    """Return whether the last of `channel_count` channels is alpha."""
    return channel_count in (2, 4)


def get_color_channels(values: Array) -> Array:
    """Return a view of the gray or RGB channels of `values`, shape (..., 1 or 3)."""
    color_count = 3 if values.shape[-1] > 2 else 1
    return values[..., :color_count]


def is_opaque_uint8(dtype: np.dtype[np.generic], channel_count: int) -> bool:
    """Return whether the default `IntensityMapping` applies, whatever the pixel values."""
    return dtype == np.uint8 and not has_alpha(channel_count)


class IntensityMapping(NamedTuple):
    """The interpretation of one bag's values. Methods take arrays of shape (..., channels)."""

    black: float = 0
    white: float = 255
    opaque: float = 255  # the alpha of an opaque pixel, or 0 if the last channel is only padding
    background: int = 255  # the 8-bit gray over which transparent pixels are composited
    projection: BandProjection | None = None  # of spectral bands; it precedes the other fields

    def to_rgb(self, values: Array) -> PixelArray:
        """Return 8-bit RGB, composited over `background`. 8-bit RGB input is not copied."""
        if values.dtype == np.uint8 and values.shape[-1] == 3:
            return values
        rgb = np.empty((*values.shape[:-1], 3), np.uint8)
        for batch in _list_batch_slices(values):
            color = self._quantize_to_uint8(values[batch])
            alpha = self._quantize_alpha(values[batch], np.uint8)
            if alpha is not None and alpha.min() < 255:
                weight = alpha.astype(np.uint16)
                color = (color * weight + self.background * (255 - weight) + 127) // 255
            rgb[batch] = color
        return rgb

    def to_rgba(self, values: Array) -> PixelArray:
        """Return 8-bit RGBA, which is opaque if `values` has no alpha."""
        rgba = np.empty((*values.shape[:-1], 4), np.uint8)
        rgba[..., :3] = self._quantize_to_uint8(values)
        alpha = self._quantize_alpha(values, np.uint8)
        rgba[..., 3:] = 255 if alpha is None else alpha
        return rgba

    def to_png_depth(self, values: Array) -> Array:
        """Return uint8 or uint16 for a PNG file. Integers that fit keep their values."""
        if self.projection:
            return self._quantize_to_uint8(values)
        are_nonnegative_integers = values.dtype.kind in "iu" and self.black >= 0
        if values.dtype == np.uint16 or (are_nonnegative_integers and 255 < self.white <= 65535):
            color = _quantize_color(values, 0, 65535, np.uint16)
        elif are_nonnegative_integers and 1 < self.white <= 255:
            color = _quantize_color(values, 0, 255, np.uint8)
        elif self.black >= 0 and self.white < 1:  # dark floats are stretched only for matching
            color = _quantize_color(values, 0, 1, np.uint16)
        else:
            color = _quantize_color(values, self.black, self.white, np.uint16)
        alpha = self._quantize_alpha(values, color.dtype.type)
        return color if alpha is None else np.concatenate([color, alpha], -1)

    def is_png_lossless(self, dtype: np.dtype[np.generic]) -> bool:
        """Return whether `to_png_depth` keeps all channels and values of pixels of `dtype`."""
        fits_uint16 = dtype.kind in "biu" and self.black >= 0 and self.white <= 65535
        return not self.projection and fits_uint16

    def _quantize_to_uint8(self, values: Array) -> PixelArray:
        """Return the gray or RGB channels, or the projected bands."""
        if self.projection:
            values = self.projection.project_bands(values)
        return _quantize_color(values, self.black, self.white, np.uint8)

    def _quantize_alpha(self, values: Array, dtype: type[np.unsignedinteger]) -> Array | None:
        """Return alpha over the full range of `dtype`, shape (..., 1), or None if there is none."""
        if not (has_alpha(values.shape[-1]) and self.opaque):
            return None
        return _quantize_range(values[..., -1:], 0, self.opaque, dtype)


def _quantize_color(
    values: Array, black: float, white: float, dtype: type[np.unsignedinteger]
) -> Array:
    return _quantize_range(get_color_channels(values), black, white, dtype)


def _quantize_range(
    values: Array, low: float, high: float, dtype: type[np.unsignedinteger]
) -> Array:
    """Map [`low`, `high`] linearly to the full range of `dtype`, with clipping. NaN becomes 0."""
    max_value = np.iinfo(dtype).max
    if values.dtype == dtype and (low, high) == (0, max_value):
        return values
    with np.errstate(over="ignore"):
        scaled = (values.astype(np.float32) - low) * (max_value / (high - low))
    quantized: Array = np.rint(np.fmin(np.fmax(scaled, 0), max_value)).astype(dtype)
    return quantized


def _list_batch_slices(values: Array) -> list[slice]:
    batch_size = max(1, VALUES_PER_BATCH // values[0].size)
    return [slice(start, start + batch_size) for start in range(0, len(values), batch_size)]


def measure_levels(pieces: Array) -> Array:
    """Return a `LEVELS_DTYPE` record for each of `pieces` (piece_count, height, width, channels).

    `low` and `high` are the trimmed extremes of the color values: NaN if none is finite, and 0 for
    uint8. `mean_brightness` is the mean of gray or green times alpha. Without an alpha channel, it
    and the alpha statistics are 0. All are 0 for more than MAX_CHANNELS bands.
    """
    levels = np.zeros(len(pieces), LEVELS_DTYPE)
    if pieces.shape[3] > MAX_CHANNELS:
        return levels
    for batch in _list_batch_slices(pieces):
        with np.errstate(over="ignore"):
            values = pieces[batch].astype(np.float32)
        values[np.isinf(values)] = np.nan
        values = values.reshape(len(values), -1, values.shape[-1])
        color = get_color_channels(values)
        if has_alpha(values.shape[-1]):
            alpha = np.nan_to_num(values[..., -1])
            brightness = color[..., color.shape[-1] // 2]
            levels["max_alpha"][batch] = alpha.max(1)
            levels["mean_alpha"][batch] = alpha.mean(1)
            levels["mean_brightness"][batch] = np.nan_to_num(brightness * alpha).mean(1)
        if pieces.dtype == np.uint8:
            continue
        sorted_values = np.sort(color.reshape(len(values), -1))  # NaN sorts last
        finite_count = (~np.isnan(sorted_values)).sum(1)
        trim_count = np.maximum(MIN_TRIMMED_VALUES, (OUTLIER_FRACTION * finite_count).astype(int))
        trim_count = np.minimum(trim_count, finite_count // 3)
        piece_indices = np.arange(len(sorted_values))
        levels["low"][batch] = sorted_values[piece_indices, trim_count]
        levels["high"][batch] = sorted_values[piece_indices, finite_count - 1 - trim_count]
    return levels


def fit_intensity_mapping(
    levels: Array, dtype: np.dtype[np.generic], source: str
) -> IntensityMapping:
    """Return one mapping for all pieces in `levels`, so that neighboring pieces still match."""
    black, white = (0, 255) if dtype == np.uint8 else _estimate_range(levels, dtype, source)
    max_alpha = float(levels["max_alpha"].max())
    if max_alpha <= 0:
        return IntensityMapping(black, white, opaque=0)
    if max_alpha in STANDARD_WHITE_LEVELS:
        opaque = max_alpha
    else:
        opaque = next((level for level in (1, 255) if max_alpha < level), 65535)
    # A drawing on transparency needs contrast with the background.
    brightness = levels["mean_brightness"].sum(dtype=float) / levels["mean_alpha"].sum(dtype=float)
    is_bright = brightness > black + MAX_BRIGHTNESS_ON_WHITE * (white - black)
    return IntensityMapping(black, white, opaque, background=0 if is_bright else 255)


def fit_band_mapping(pieces: Iterable[Array]) -> IntensityMapping:
    """Return the mapping for spectral bands, from sample `pieces` (height, width, band_count)."""
    pairs = np.stack([_sample_pixel_pairs(piece) for piece in pieces])
    for band in np.moveaxis(pairs, -1, 0):  # fill values for missing data would dominate the fit
        band.clip(*_compute_inlier_range(measure_levels(band[..., None])), out=band)
    projection = fit_band_projection(pairs.swapaxes(0, 1).reshape(2, -1, pairs.shape[-1]))
    low, high = _compute_inlier_range(measure_levels(projection.project_bands(pairs)))
    headroom = BAND_RANGE_HEADROOM * (high - low) or 1
    return IntensityMapping(low - headroom, high + headroom, opaque=0, projection=projection)


def _sample_pixel_pairs(piece: Array) -> FloatArray:
    """Return horizontally adjacent pixels as (2, pair_count, band_count), with NaN for infinity."""
    height, width, band_count = piece.shape
    rows = np.linspace(0, height - 1, min(height, BAND_SAMPLE_GRID_SIZE)).astype(int)[:, None]
    columns = np.linspace(0, width - 1, min(width, BAND_SAMPLE_GRID_SIZE), endpoint=False)
    left = columns.astype(int)
    right = np.minimum(left + 1, width - 1)
    with np.errstate(over="ignore"):
        pairs = np.stack([piece[rows, left], piece[rows, right]]).astype(np.float32)
    pairs[np.isinf(pairs)] = np.nan
    return pairs.reshape(2, -1, band_count)


def _estimate_range(levels: Array, dtype: np.dtype[np.generic], source: str) -> tuple[float, float]:
    """Return (black, white): the smallest standard range that fits, or the values' own range."""
    low, high = _compute_inlier_range(levels)
    overshoot = MAX_FLOAT_OVERSHOOT if dtype.kind == "f" else 0.0
    for white in STANDARD_WHITE_LEVELS:
        if low >= -overshoot * high and high <= white * (1 + overshoot):
            is_dark = high < MIN_PEAK_FRACTION * white
            is_narrow = white > 255 and high - low < MIN_SPAN_FRACTION * white
            if (is_dark or is_narrow) and low < high:
                return low, high
            return 0, white
    if not low < high:
        raise InputError(
            f"{source} holds only the value {low:g}. "
            "Expected pixel values from 0 to 1, to 255 or to 65,535."
        )
    return low, high


def _compute_inlier_range(levels: Array) -> tuple[float, float]:
    """Return the extremes of all pieces except outliers, such as fill values for missing data."""
    lows = _drop_nan(levels["low"])
    highs = _drop_nan(levels["high"])
    if not len(lows):
        return np.nan, np.nan
    typical_high = np.quantile(highs, 1 - 2 * OUTLIER_FRACTION, method="lower")
    typical_low = np.quantile(lows, 0.5, method="higher")
    if typical_high > typical_low:
        range_start = min(typical_low, 0)
        tolerance = OUTLIER_RANGE_FACTOR * (typical_high - range_start)
        lows = lows[lows >= range_start - tolerance]
        highs = highs[highs <= typical_high + tolerance]
    return float(lows.min()), float(highs.max())


def _drop_nan(values: FloatArray) -> FloatArray:
    return values[~np.isnan(values)].astype(float)


def check_pixel_dtype(dtype: np.dtype[np.generic], source: str) -> None:
    """Raise InputError unless `dtype` is boolean, integer or floating-point."""
    if dtype.kind not in "buif":
        raise InputError(
            f"{source} has dtype {dtype}; pixels must be booleans, integers or floats."
        )


def as_rgb(image: Array, source: str, has_bands: bool = False) -> PixelArray:
    """Return one `image` (height, width, channels) as 8-bit RGB, by a mapping fitted to it.

    `has_bands` declares that 2 or 4 channels are spectral bands, as more always are.
    """
    return _fit_image_mapping(image, source, has_bands).to_rgb(image)


def _fit_image_mapping(image: Array, source: str, has_bands: bool) -> IntensityMapping:
    check_pixel_dtype(image.dtype, source)
    height, width, channel_count = image.shape
    has_bands = has_bands or channel_count > MAX_CHANNELS
    if (is_opaque_uint8(image.dtype, channel_count) and not has_bands) or not image.size:
        return IntensityMapping()
    tiles = cut_tiles(image, min(STATISTICS_TILE_SIZE, height), min(STATISTICS_TILE_SIZE, width))
    if has_bands:
        step = ceil(np.sqrt(tiles.shape[0] * tiles.shape[1] / BAND_SAMPLE_PIECES))
        return fit_band_mapping(tile for row in tiles[::step, ::step] for tile in row)
    levels = np.concatenate([measure_levels(tile_row) for tile_row in tiles])
    return fit_intensity_mapping(levels, image.dtype, source)
