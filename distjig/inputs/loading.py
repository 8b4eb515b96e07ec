"""`distjig.load`: dispatch to the reader for the type of the input."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from distjig.config.options import PieceSize, parse_piece_size, parse_shape
from distjig.core.arrays import Array
from distjig.core.errors import InputError
from distjig.inputs.arrays import read_array
from distjig.inputs.bag import Bag
from distjig.inputs.image_columns import Size
from distjig.inputs.intensity import MAX_CHANNELS
from distjig.inputs.path_inputs import as_paths, expand_patterns, materialize_iterable, read_paths
from distjig.inputs.tables import read_arrow_table, read_ray_dataset
from distjig.storage.paths import PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

type BagInput = Bag | Array | Image | pa.Table | PathLike | Iterable[PathLike | Array | Image]


def load(
    pieces: BagInput, piece_size: PieceSize | None = None, shape: str | Size | None = None
) -> Bag:
    """Read a bag of pieces.

    Parameters
    ----------
    pieces
        One of: an array of shape (piece_count, height, width, 3), also grayscale, RGBA or with more
        bands; a list of Pillow images; a shuffled sheet, as a Pillow image or an array (height,
        width, 3); an Arrow table, a data frame or a Ray Dataset with a column of images; a table or
        data frame with a column of file paths; one or more paths. A path may be a directory from
        `mix`, a Parquet file or URI, an `.npy` file, a shuffled sheet, or a directory, ZIP file or
        glob of tiles.
    piece_size
        The tile size on a sheet in pixels, as `28`, `"51x27"` or `(width, height)`. It is detected
        if not given.
    shape
        The source image's (rows, columns) of tiles, if known, as a hint for grid detection.
    """
    size = None if piece_size is None else parse_piece_size(piece_size)[::-1]
    grid_shape = None if shape is None else parse_shape(shape)
    data = materialize_iterable(pieces)
    bag = data if isinstance(data, Bag) else _read_input(data, size, grid_shape)
    # A sheet was cut at `size`, but its tiles may be smaller after their gutters were removed.
    was_cut_from_sheet = bag is not data and bag.profile.sheets
    if size and size != (bag.height, bag.width) and not was_cut_from_sheet:
        raise InputError(
            f"The pieces in {bag.source} are {bag.width} × {bag.height} px, but `piece_size` "
            f"(--piece-size) is {size[1]} × {size[0]}. Omit it."
        )
    return bag


def _read_input(data: Any, size: Size | None, grid_shape: Size | None) -> Bag:
    if (paths := as_paths(data)) is not None:
        return read_paths(expand_patterns(paths), size, grid_shape)
    if _is_lazy_instance(data, "ray.data", "Dataset"):
        return read_ray_dataset(data, size)
    if hasattr(data, "__arrow_c_stream__"):  # a table or a data frame of any library
        return read_arrow_table(convert_to_table(data), size, grid_shape)
    if _is_single_image(data):
        from distjig.inputs.sheets.sheet_reader import read_sheet, wrap_in_memory_image

        sheet = wrap_in_memory_image(data)
        return read_sheet(sheet, sheet.name, size, grid_shape)
    if isinstance(data, list | tuple) and all(map(_is_pillow_image, data)):
        from distjig.inputs.tiles import read_pillow_tiles

        return read_pillow_tiles(data)
    return read_array(_convert_to_array(data))


def _is_lazy_instance(value: object, module_name: str, class_name: str) -> bool:
    """Return whether `value` is an instance of a class, without importing the class's module."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, getattr(module, class_name))


def _is_pillow_image(data: object) -> bool:
    return _is_lazy_instance(data, "PIL.Image", "Image")


def _is_single_image(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return data.ndim == 2 or (data.ndim == 3 and 1 <= data.shape[2] <= MAX_CHANNELS)
    return _is_pillow_image(data)


def convert_to_table(data: Any) -> pa.Table:
    """Return a data frame, or a single column of one, as an Arrow table."""
    if isinstance(data, pa.ChunkedArray):
        return pa.table({"image": data})
    if hasattr(data, "to_frame"):
        data = data.to_frame()
    if _is_lazy_instance(data, "pandas", "DataFrame") and len(data):  # Arrow has no type for paths
        is_path = [isinstance(cell, os.PathLike) for cell in data.iloc[0]]
        data = data.astype(dict.fromkeys(data.columns[is_path], str)) if any(is_path) else data
    try:
        return pa.table(data)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot convert `pieces` of type {type(data).__name__} to an Arrow table: {error}"
        ) from None


def _convert_to_array(data: object) -> Array:
    try:
        values = np.asarray(data)
    except ValueError:
        raise InputError("The elements of `pieces` must all have the same shape.") from None
    if values.dtype.kind not in "buif" and not isinstance(data, np.ndarray):
        raise InputError(
            f"Cannot read `pieces` of type {type(data).__name__}. Pass an array (piece_count, "
            "height, width, 3), paths, or an Arrow table or Ray Dataset with a column of images."
        )
    return values
