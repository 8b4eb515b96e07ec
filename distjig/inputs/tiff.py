"""Decoding TIFF pages to gray, RGB or spectral bands in their dtype, with unassociated alpha."""

import logging
import struct
from functools import cached_property
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC

from distjig.core.arrays import Array
from distjig.inputs.exif import SIDEWAYS_ORIENTATIONS, apply_orientation
from distjig.inputs.intensity import MAX_CHANNELS

_AUXILIARY_PAGE = FILETYPE.REDUCEDIMAGE | FILETYPE.MASK
_COLOR_SAMPLE_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}

# Without a handler, tifffile's warnings about private tags would go to stderr.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffImage:
    """An open TIFF file, with the header attributes and the `seek` of a Pillow image.

    It starts at the first page that is neither a thumbnail nor a mask. Methods raise ValueError
    for content that is corrupt or unsupported.
    """

    format = "TIFF"

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._file = tifffile.TiffFile(stream, name="image.tif", offset=0)
        if not self._file.pages:
            raise ValueError("the TIFF file is truncated or has no pages")
        pages = (page.aspage() for page in self._file.pages)
        self._page: Any = next(filter(_is_primary, pages), self._file.pages.first)

    def seek(self, page_index: int) -> None:
        """Make `page_index` the current page."""
        self._page = self._file.pages[page_index].aspage()

    def close(self) -> None:
        """Release the parsed file. The stream stays open."""
        self._file.close()

    @property
    def width(self) -> int:
        return self.size[0]

    @property
    def height(self) -> int:
        return self.size[1]

    @property
    def size(self) -> tuple[int, int]:
        """Width and height after the orientation is applied."""
        if self._get_orientation() in SIDEWAYS_ORIENTATIONS:
            return self._page.imagelength, self._page.imagewidth
        return self._page.imagewidth, self._page.imagelength

    @property
    def info(self) -> dict[str, Any]:
        return {"icc_profile": self._page.iccprofile}

    @property
    def decoded_bytes(self) -> int:
        """The size of the current page's samples after decompression."""
        return int(self._page.nbytes)

    @property
    def has_bands(self) -> bool:
        """Whether the current page's samples are spectral bands rather than color and alpha."""
        page = self._page
        if page.samplesperpixel > MAX_CHANNELS and page.photometric == PHOTOMETRIC.RGB:
            return not any(page.extrasamples)  # with alpha, it is RGBA with auxiliary channels
        if page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
            return False
        if page.samplesperpixel > MAX_CHANNELS:
            return True
        if page.samplesperpixel == 2 and not page.extrasamples:
            return False  # see `_split_samples`
        return page.samplesperpixel % 2 == 0 and not any(page.extrasamples)

    def list_page_indices(self) -> list[int]:
        """Return the indices of all pages except thumbnails and masks."""
        pages = self._file.pages
        page_count = len(pages)
        # tifffile stops at a page that it cannot read. A complete file ends with the offset 0.
        handle = self._file.filehandle
        layout = self._file.tiff
        handle.seek(pages.next_page_offset or 0)
        if any(struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))):
            raise ValueError(f"the TIFF file is truncated or corrupt after page {page_count}")
        if page_count > 1:
            return [index for index, page in enumerate(pages) if _is_primary(page.aspage())]
        has_stack_metadata = self._file.is_imagej or "truncated" in self._page.description
        if has_stack_metadata and self._file.series[0].is_truncated:
            raise ValueError("the TIFF file stores a stack of images under one page header")
        return [0]

    def decode_page(self) -> Array:
        """Return the upright pixels of the current page, shape (height, width, channels)."""
        page = self._page
        is_luma_chroma = page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
        if is_luma_chroma or page.compression == COMPRESSION.OJPEG:
            # tifffile has no conversion for these color spaces. Pillow applies the orientation.
            self._pillow_image.seek(page.index)
            return np.asarray(self._pillow_image.convert("RGB"))
        samples = _read_samples(page)
        pixels = samples if self.has_bands else _convert_samples(samples, page)
        return apply_orientation(pixels, self._get_orientation())

    def decode_palette_indices(self) -> tuple[Array, bytes] | None:
        """Return the upright indices and the palette's RGB triples, or None without a palette."""
        page = self._page
        if page.photometric != PHOTOMETRIC.PALETTE:
            return None
        indices = apply_orientation(_read_samples(page)[..., :1], self._get_orientation())
        return indices, _get_palette(page).tobytes()

    @cached_property
    def _pillow_image(self) -> Image.Image:
        return Image.open(self._stream, formats=["TIFF"])

    def _get_orientation(self) -> int | None:
        orientation: int | None = self._page.tags.valueof("Orientation")
        if orientation is None and (xmp := self._page.tags.valueof("XMP")):
            metadata_image = Image.Image()  # Pillow parses the orientation from XMP
            metadata_image.info["xmp"] = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
            return metadata_image.getexif().get(ExifTags.Base.Orientation)
        return orientation


def _is_primary(page: tifffile.TiffPage) -> bool:
    return not page.subfiletype & _AUXILIARY_PAGE


def _get_palette(page: Any) -> Array:
    """Return the page's 16-bit color map as 8-bit RGB, shape (color_count, 3)."""
    palette: Array = (page.colormap.T >> 8).astype(np.uint8)
    return palette


def _read_samples(page: Any) -> Array:
    """Return the stored samples as (height, width, samples), for any planar configuration."""
    if page.imagedepth > 1:
        raise ValueError(f"the TIFF page is a volume with ImageDepth {page.imagedepth}")
    # tifffile would fill the segments beyond the end of the file with zeros.
    segment_ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if not page.is_contiguous and max(segment_ends, default=0) > page.parent.filehandle.size:
        raise ValueError("the TIFF file is truncated")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples: Array = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    if samples.dtype.kind not in "buif":
        raise ValueError(f"TIFF samples of type {samples.dtype} are not pixels")
    return samples.astype(np.uint8) if samples.dtype == bool else samples


def _convert_samples(samples: Array, page: Any) -> Array:
    """Apply the page's photometric interpretation and the meaning of its extra samples."""
    color, alpha, is_premultiplied = _split_samples(samples, page)
    # Unequal depths, as in RGB565, are a tuple; tifffile scales those to the full dtype.
    bit_depth = page.bitspersample if isinstance(page.bitspersample, int) else 8 * samples.itemsize
    is_float = samples.dtype.kind == "f"
    is_signed = samples.dtype.kind == "i"
    value_bits = bit_depth - 1 if is_signed else bit_depth
    maximum = 1 if is_float else 2**value_bits - 1
    if page.photometric == PHOTOMETRIC.PALETTE:
        color = _get_palette(page)[color[..., 0]]
        alpha = None if alpha is None else _rescale_samples(alpha, 255 / maximum, np.uint8)
        return color if alpha is None else np.concatenate([color, alpha], 2)
    if is_premultiplied and alpha is not None:
        gain = np.divide(maximum, alpha, out=np.zeros(alpha.shape), where=alpha > 0)
        if not is_float:
            color = np.minimum(color, alpha)  # larger values are invalid, and would overflow
        color = _rescale_samples(color, gain, color.dtype)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        color = ~color if is_signed else maximum - color
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        color = _rescale_samples(
            maximum - color[..., :3], 1 - color[..., 3:] / maximum, color.dtype
        )
    pixels = color if alpha is None else np.concatenate([color, alpha], 2)
    return _rescale_samples(pixels, 255 / maximum, np.uint8) if bit_depth < 8 else pixels


def _split_samples(samples: Array, page: Any) -> tuple[Array, Array | None, bool]:
    """Return the color samples, the alpha sample or None, and whether color is premultiplied."""
    sample_count = samples.shape[2]
    color_count = _COLOR_SAMPLE_COUNTS.get(page.photometric)
    if color_count is None or sample_count < color_count:
        name = getattr(page.photometric, "name", page.photometric)
        raise ValueError(
            f"TIFF PhotometricInterpretation {name} with {sample_count} samples is not supported"
        )
    extra_samples = page.extrasamples
    if not extra_samples and sample_count == color_count + 1:
        extra_samples = (EXTRASAMPLE.UNASSALPHA,)  # some writers omit the ExtraSamples tag
    extra_kinds = enumerate(extra_samples, sample_count - len(extra_samples))
    alphas = ((index, kind) for index, kind in extra_kinds if kind != EXTRASAMPLE.UNSPECIFIED)
    alpha_index, alpha_kind = next(alphas, (sample_count, None))
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE) and alpha_index > 2:
        color_count = 3  # GIS and scientific software stores RGB as three gray bands
    alpha = None if alpha_kind is None else samples[..., alpha_index : alpha_index + 1]
    return samples[..., :color_count], alpha, alpha_kind == EXTRASAMPLE.ASSOCALPHA


def _rescale_samples(values: Array, gain: Array | float, dtype: Any) -> Array:
    """Return `values * gain` as `dtype`, one channel at a time to bound the temporary memory."""
    result = np.empty(values.shape, dtype)
    for channel in range(values.shape[2]):
        product = values[..., channel : channel + 1] * gain
        if result.dtype.kind != "f":
            product = product.round()
        result[..., channel : channel + 1] = product
    return result
