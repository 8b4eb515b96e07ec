"""Opening image files of any mode and bit depth, and decoding their original pixel values."""

import importlib.util
import io
import os
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from distjig.core.arrays import Array, PixelArray
from distjig.core.errors import InputError
from distjig.execution.memory import require_memory
from distjig.inputs.exif import SIDEWAYS_ORIENTATIONS, apply_orientation
from distjig.inputs.intensity import as_rgb
from distjig.inputs.pillow_pixels import decode_pillow_image, read_encoded_bytes
from distjig.storage.paths import escape_invalid_utf8

if TYPE_CHECKING:
    from distjig.inputs.tiff import TiffImage

type OpenImage = Image.Image | TiffImage

MAX_IMAGE_PIXELS = 2_000_000_000
MAX_UNCHECKED_PIXELS = 10**7  # a larger image is decoded only if enough memory is available
MAX_METADATA_BYTES = 2**28  # of a PNG file's decompressed text, XMP or ICC profile
DECODE_BYTES_PER_PIXEL = 11  # Pillow's copy, the array, and the tiles cut from it
_HEIC_BRANDS = {b"ftyp" + brand for brand in (b"heic", b"heix", b"hevc", b"heim", b"mif1", b"msf1")}
_JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
# Classic TIFF and BigTIFF. The last two have the version in the wrong byte order.
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"II\0*", b"MM*\0")
_PILLOW_LIMITS = (
    (Image, "MAX_IMAGE_PIXELS", MAX_IMAGE_PIXELS),
    (PngImagePlugin, "MAX_TEXT_CHUNK", MAX_METADATA_BYTES),
    (PngImagePlugin, "MAX_TEXT_MEMORY", MAX_METADATA_BYTES),
)

# An image above this limit raises an InputError, so Pillow's warning would be redundant.
warnings.filterwarnings("ignore", f".* limit of {MAX_IMAGE_PIXELS} pixels")


class ImageFile(NamedTuple):
    """An encoded image: a file, a member of a directory or of an open ZIP file, or bytes."""

    name: str
    container: Path | zipfile.ZipFile | bytes
    member: Any = ""  # the path relative to the directory, or the `ZipInfo`
    page: int | None = None  # the page or frame index, if the file has several

    @classmethod
    def from_path(cls, path: Path, name: str | None = None) -> ImageFile:
        """Return the image at `path`, which is also its name unless `name` is given."""
        return cls(escape_invalid_utf8(name or str(path)), path.absolute())

    def open_stream(self) -> IO[bytes]:
        """Return a binary stream of the file, which the caller must close."""
        if isinstance(self.container, bytes):
            return io.BytesIO(self.container)
        if isinstance(self.container, zipfile.ZipFile):
            return self.container.open(self.member)
        if not self.member:
            return self.container.open("rb")
        # Building a Path would take longer than opening the file.
        return open(os.path.join(self.container, self.member), "rb")  # noqa: PTH118, PTH123

    def read_bytes(self) -> bytes:
        """Return the content of the file, or raise InputError."""
        with _translate_read_errors(self), self.open_stream() as stream:
            return stream.read()


class _PillowLimitOverride:
    """A reference-counted override of Pillow's size limits, which are global variables.

    The first thread to enter sets the limits, and the last to leave restores the previous values.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._previous_limits: dict[str, int | None] = {}

    @contextmanager
    def apply_limits(self) -> Iterator[None]:
        """Keep `_PILLOW_LIMITS` in effect for the duration of the block."""
        with self._lock:
            if not self._user_count:
                for module, name, limit in _PILLOW_LIMITS:
                    self._previous_limits[name] = getattr(module, name)
                    setattr(module, name, limit)
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                for module, name, limit in _PILLOW_LIMITS:
                    if not self._user_count and getattr(module, name) == limit:
                        setattr(module, name, self._previous_limits[name])


_LIMIT_OVERRIDE = _PillowLimitOverride()


@contextmanager
def _translate_read_errors(file: ImageFile) -> Iterator[None]:
    """Convert any failure in the block, except lack of memory, to an InputError about `file`."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise _make_size_error(file.name) from None
    except Exception as error:  # decoders and ZIP members raise many exception types
        raise InputError(f"Cannot read {file.name}: {error}. Replace or remove it.") from None


def _make_size_error(name: str) -> InputError:
    return InputError(
        f"{name} is too large; the limit is {MAX_IMAGE_PIXELS // 10**6:,} megapixels. "
        "Cut it into several files."
    )


@contextmanager
def open_image(file: ImageFile) -> Iterator[OpenImage]:
    """Open `file` at its page and check its size. Only the header is read."""
    with (
        _translate_read_errors(file),
        _LIMIT_OVERRIDE.apply_limits(),
        file.open_stream() as stream,
        closing(_open_by_signature(stream, file.name)) as image,
    ):
        seek_page(image, file)
        yield image


def seek_page(image: OpenImage, file: ImageFile) -> None:
    """Move `image`, which was opened from the same file, to `file.page`, and check its size."""
    if file.page is not None:
        image.seek(file.page)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise _make_size_error(file.name)


def list_page_indices(image: OpenImage) -> list[int]:
    """Return the indices of the pages or animation frames that are independent images."""
    if not isinstance(image, Image.Image):
        return image.list_page_indices()
    if image.format in ("MPO", "PSD"):  # their further frames are camera previews and layers
        return [0]
    return list(range(getattr(image, "n_frames", 1)))


def _open_tiff(stream: IO[bytes]) -> TiffImage:
    from distjig.inputs.tiff import TiffImage  # tifffile is slow to import

    if isinstance(stream, zipfile.ZipExtFile):
        # Each backward seek in a ZIP member would decompress it again from the start.
        stream = io.BytesIO(stream.read())
    return TiffImage(stream)


def _open_by_signature(stream: IO[bytes], name: str) -> OpenImage:
    """Open `stream` with the decoder that its first bytes call for."""
    signature = stream.read(12)
    stream.seek(0)
    if signature.startswith(_TIFF_SIGNATURES):
        return _open_tiff(stream)
    with suppress(UnidentifiedImageError):
        return Image.open(stream)
    if signature[4:] in _HEIC_BRANDS:
        if importlib.util.find_spec("pillow_heif") is None:
            raise InputError(
                f"{name} is a HEIC image, which needs a decoder. "
                "Install one with `pip install pillow-heif`, or convert the images to PNG."
            )
        importlib.import_module("pillow_heif").register_heif_opener()
        return Image.open(stream)
    if signature.startswith(_JPEG_XL_SIGNATURES):
        raise InputError(f"{name} is JPEG XL, for which Pillow has no decoder. Convert it to PNG.")
    raise InputError(f"{name} is not an image, or is corrupt. Replace or remove it.")


def get_oriented_size(image: OpenImage) -> tuple[int, int]:
    """Return (height, width) after the EXIF orientation is applied, from the header alone."""
    if not isinstance(image, Image.Image):
        return image.height, image.width
    # The PNG plugin's override would decode the image, to look for tags after the pixel data.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    if orientation in SIDEWAYS_ORIENTATIONS:
        return image.width, image.height
    return image.height, image.width


def decode_image(image: OpenImage, name: str) -> Array:
    """Return the upright pixels of `image` in their original dtype. `name` is used in errors.

    The shape is (height, width, channels): gray or RGB, followed by alpha if the image has it, or
    else all bands if `has_spectral_bands`.
    """
    if isinstance(image, Image.Image) and image.format == "TIFF" and getattr(image, "tile", None):
        return _decode_unloaded_tiff(image, name)
    pixel_count = image.width * image.height
    if pixel_count > MAX_UNCHECKED_PIXELS:
        sample_bytes = 0 if isinstance(image, Image.Image) else image.decoded_bytes
        required_bytes = max(DECODE_BYTES_PER_PIXEL * pixel_count, 2 * sample_bytes)
        require_memory(required_bytes, f"Reading {name}", "Cut it into several files.")
    if not isinstance(image, Image.Image):
        return image.decode_page()
    pixels = decode_pillow_image(image)
    return apply_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation))


def _decode_unloaded_tiff(image: Image.Image, name: str) -> Array:
    """Decode the file behind a caller's Pillow image, to get the same pixels as from its path."""
    with open_image(ImageFile(name, read_encoded_bytes(image), page=image.tell())) as tiff_image:
        return decode_image(tiff_image, name)


def decode_palette_indices(image: OpenImage) -> tuple[Array, bytes] | None:
    """Return the upright indices (height, width, 1) and the RGB triples of an image's palette.

    Return None if `image` has no palette.
    """
    if not isinstance(image, Image.Image):
        return image.decode_palette_indices()
    if image.mode not in ("P", "PA"):
        return None
    indices = np.atleast_3d(np.asarray(image))[..., :1]
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return apply_orientation(indices, orientation), bytes(image.getpalette() or [])


def has_spectral_bands(image: OpenImage) -> bool:
    """Return whether the channels of `image` are spectral bands rather than color and alpha."""
    return not isinstance(image, Image.Image) and image.has_bands


def get_icc_profile(image: OpenImage) -> bytes | None:
    """Return the embedded ICC color profile, or None."""
    return image.info.get("icc_profile") or None


def read_jpeg_quantization(file: ImageFile) -> float:
    """Return the mean step of a JPEG file's luma quantization table, or 0 for other formats."""
    with open_image(file) as image:
        tables = getattr(image, "quantization", None)
    return float(np.mean(tables[min(tables)])) if tables else 0.0


def read_rgb_image(file: ImageFile) -> PixelArray:
    """Return the upright image as 8-bit RGB, shape (height, width, 3)."""
    with open_image(file) as image:
        return as_rgb(decode_image(image, file.name), file.name)
