"""The pixel values of a Pillow image, including the 16-bit color that Pillow would truncate."""

from typing import Any

import numpy as np
from PIL import Image

from distjig.core.arrays import Array
from distjig.execution.memory import require_memory
from distjig.inputs.intensity import MAX_CHANNELS

_RGBA16_BYTES_PER_PIXEL = 8


def decode_pillow_image(image: Image.Image) -> Array:
    """Return the pixels in stored orientation, shape (height, width, channels), at full depth."""
    pixels = _decode_16_bit_color(image)
    if pixels is not None:
        return pixels
    image.load()
    pixels = np.atleast_3d(np.asarray(_convert_to_gray_or_rgb(image)))
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def read_encoded_bytes(image: Any) -> bytes:
    """Return the content of the file behind a Pillow image that has not been loaded."""
    image.fp.seek(0)
    return bytes(image.fp.read())


def _convert_to_gray_or_rgb(image: Image.Image) -> Image.Image:
    """Return `image` in mode L, LA, RGB or RGBA. Integer and float grayscale modes are kept."""
    if image.mode == "F" or image.mode.startswith("I"):
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def _decode_16_bit_color(image: Any) -> Array | None:
    """Return the uint16 pixels of an unloaded 16-bit color image, or None for any other image.

    Pillow keeps only the high byte of each sample, which leaves 4 bits of 12-bit data.
    """
    if image.mode not in ("RGB", "RGBA") or not getattr(image, "tile", None):
        return None
    codec_name, _, offset, codec_arguments = image.tile[0]
    match image.format:
        case "PNG" if ";16" in codec_arguments and image.is_animated:
            return _decode_animation_frame(image)
        case "PNG" if ";16" in codec_arguments:
            return _decode_with_imagecodecs("png_decode", image)
        case "JPEG2000":  # Pillow does not report the bit depth
            pixels = _decode_with_imagecodecs("jpeg2k_decode", image)
            if pixels.dtype == np.uint16 and pixels.shape[-1] <= MAX_CHANNELS:
                return pixels
        case "PPM" if codec_name == "ppm" and codec_arguments[-1] > 255:  # the file's maxval
            sample_count = 3 * image.width * image.height
            samples = np.frombuffer(read_encoded_bytes(image), ">u2", sample_count, offset)
            return samples.reshape(image.height, image.width, 3).astype(np.uint16)
    return None


def _decode_animation_frame(image: Any) -> Array:
    """Return the current frame of a 16-bit APNG.

    A frame is composited over its predecessors, so all are decoded once and cached on `image`.
    """
    if not hasattr(image, "distjig_frames"):
        required_bytes = _RGBA16_BYTES_PER_PIXEL * image.n_frames * image.width * image.height
        require_memory(
            required_bytes, "Reading a 16-bit animated PNG", "Save each frame as a file."
        )
        image.distjig_frames = _decode_with_imagecodecs("apng_decode", image)
    return np.array(image.distjig_frames[image.tell()])


def _decode_with_imagecodecs(function_name: str, image: Any) -> Array:
    import imagecodecs

    return np.asarray(getattr(imagecodecs, function_name)(read_encoded_bytes(image)))
