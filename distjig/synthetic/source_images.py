"""Reading the `pictures` argument of `mix` and `train`."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from distjig.core.arrays import Array, PixelArray
from distjig.core.errors import InputError
from distjig.inputs.decoding import decode_image, read_rgb_image
from distjig.inputs.discovery import find_images
from distjig.inputs.intensity import as_rgb
from distjig.inputs.path_inputs import expand_patterns
from distjig.storage.paths import PathLike, expand_local_path

ImageInput = PathLike | Array | Image.Image
ImageInputs = ImageInput | Iterable[ImageInput]


def read_source_images(pictures: ImageInputs) -> Iterator[tuple[str, PixelArray]]:
    """Yield the name and the 8-bit RGB pixels of each image in `pictures`."""
    items = _list_items(pictures)
    if not items:
        raise InputError("No pictures were given: `pictures` is empty.")
    for index, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            yield from _read_image_files(os.fspath(item))
        else:
            name = f"picture {index}"
            yield name, _convert_to_rgb(item, name)


def read_pillow_images(pictures: ImageInputs) -> list[Image.Image]:
    """Return the images in `pictures` in the form that the generators take."""
    return [Image.fromarray(pixels) for _, pixels in read_source_images(pictures)]


def _list_items(pictures: Any) -> list[Any]:
    """Return `pictures` as a list. An array of fewer than four dimensions is a single image."""
    is_collection = isinstance(pictures, Iterable) and not isinstance(pictures, str)
    return list(pictures) if is_collection and getattr(pictures, "ndim", 4) >= 4 else [pictures]


def _read_image_files(pattern: str) -> Iterator[tuple[str, PixelArray]]:
    paths = [expand_local_path(path) for path in expand_patterns([pattern])]
    files, _ = find_images(paths, mixed=False)
    if not files:
        raise InputError(f"{pattern} is neither an image nor a directory that contains images.")
    for file in files:
        yield Path(file.name).name, read_rgb_image(file)


def _convert_to_rgb(image: Array | Image.Image, name: str) -> PixelArray:
    array = decode_image(image, "the image") if isinstance(image, Image.Image) else image
    values = np.atleast_3d(array)
    if np.ndim(array) not in (2, 3) or not 1 <= values.shape[2] <= 4:
        raise InputError(
            f"A picture is an array of shape (height, width, 3); {name} has shape "
            f"{np.shape(array)}."
        )
    return as_rgb(values, name)
