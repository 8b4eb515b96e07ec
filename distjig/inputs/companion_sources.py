"""Listing companions: images such as masks, of which there is one for each piece of a bag."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from distjig.core.arrays import Array
from distjig.core.errors import InputError
from distjig.inputs.arrays import open_npy
from distjig.inputs.decoding import ImageFile
from distjig.inputs.discovery import find_images
from distjig.inputs.loading import BagInput, convert_to_table, load
from distjig.inputs.path_columns import list_table_files
from distjig.inputs.path_inputs import (
    as_paths,
    expand_patterns,
    is_npy,
    is_stored_bag,
    materialize_iterable,
)
from distjig.inputs.pixel_source import PixelSource
from distjig.storage.paths import escape_invalid_utf8, resolve_path

type Companion = ImageFile | Image.Image | Array


class CompanionSource(NamedTuple):
    """Companions that are yet to be decoded."""

    source: str  # the input's name in messages
    item_count: int
    iter_items: Callable[[], Iterator[Companion]]
    names: Sequence[str | None] | None = None
    is_ordered: bool = True  # whether they may be matched by index


def list_companions(images: BagInput) -> CompanionSource:
    """Return the companions in `images`, which is any input of `load` that has separate pieces."""
    data: Any = materialize_iterable(images)
    if (patterns := as_paths(data)) is not None:
        paths = expand_patterns(patterns)
        if len(paths) == 1 and is_npy(paths[0]):
            path = resolve_path(paths[0])
            return _list_array_items(open_npy(path), str(path))
        if not any(map(is_stored_bag, paths)):
            return _list_path_files(paths)
    elif isinstance(data, list | tuple):
        return CompanionSource("`images`", len(data), data.__iter__)
    elif hasattr(data, "__arrow_c_stream__"):
        data = convert_to_table(data)
        if files := list_table_files(data, "the table"):
            return _wrap_files(files, "the table", is_ordered=True)
    elif hasattr(data, "__array__"):
        return _list_array_items(np.asarray(data), "`images`")
    bag = load(data)
    names = None if bag.explicit_names is None else bag.explicit_names.to_pylist()
    return CompanionSource(bag.source, len(bag), partial(_iter_items, bag.pixel_source), names)


def _list_array_items(values: Array, source: str) -> CompanionSource:
    if values.ndim not in (3, 4):
        raise InputError(
            f"{source} has the shape {values.shape}; expected (piece_count, height, width) or "
            "(piece_count, height, width, channels)."
        )
    return CompanionSource(source, len(values), values.__iter__)


def _list_path_files(paths: list[str]) -> CompanionSource:
    source = escape_invalid_utf8(paths[0])
    if len(paths) > 1:
        source += f" and {len(paths) - 1:,} more"
    files, _ = find_images([Path(path) for path in paths])
    if not files:
        raise InputError(f"There are no images in {source}.")
    are_pages_of_one_file = len({(file.container, file.member) for file in files}) == 1
    return _wrap_files(files, source, is_ordered=are_pages_of_one_file)


def _wrap_files(files: list[ImageFile], source: str, is_ordered: bool) -> CompanionSource:
    names = [file.name for file in files]
    return CompanionSource(source, len(files), files.__iter__, names, is_ordered)


def _iter_items(pixel_source: PixelSource) -> Iterator[Companion]:
    """Yield each piece as it is stored, because decoding it as a tile would apply its palette."""
    for chunk in pixel_source.iter_chunks():
        yield from chunk.fetch(chunk.content)
