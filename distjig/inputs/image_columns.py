"""Finding the column of an Arrow table that holds the pieces, and converting its cells."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distjig.core.arrays import Array
from distjig.core.arrow_columns import require_unique_columns
from distjig.core.errors import InputError
from distjig.inputs.arrays import as_piece_array
from distjig.inputs.name_columns import list_name_candidates, list_struct_fields
from distjig.inputs.pixel_source import Chunk, PixelFormat, count_pieces_per_chunk
from distjig.schemas import PIECES_COLUMNS

Size = tuple[int, int]  # height, width

RAW_PIXELS_COLUMN = PIECES_COLUMNS[-1]
CONVENTIONAL_IMAGE_COLUMNS = (  # in order of preference
    RAW_PIXELS_COLUMN,
    *("image", "img", "tile", "png", "jpg", "bytes", "content", "data", "item"),
)
SAMPLE_ROW_COUNT = 25  # rows from which the pixel format is inferred


def _is_binary_type(data_type: pa.DataType) -> bool:
    return "binary" in str(data_type).partition("<")[0]


def _is_list_type(data_type: pa.DataType) -> bool:
    return "list" in str(data_type).partition("<")[0]


def _has_bytes(data_type: pa.DataType) -> bool:
    """Return whether the type is binary, or a struct with the field `bytes` as in Hugging Face."""
    return _is_binary_type(data_type) or "bytes" in list_struct_fields(data_type)


def _get_extension_name(field: pa.Field) -> str:
    """Return the name of the field's extension type, or an empty string.

    Arrow keeps an extension type in the field's metadata until its library is imported.
    """
    unregistered_name = (field.metadata or {}).get(b"ARROW:extension:name", b"")
    return str(getattr(field.type, "extension_name", unregistered_name.decode(errors="replace")))


def _get_ray_tensor_size(field: pa.Field) -> Size | None:
    """Return the piece size in the type of a Ray tensor column, whose cells are flat lists."""
    if not _get_extension_name(field).startswith("ray.data.arrow_tensor"):
        return None
    shape = getattr(field.type, "shape", None)
    with suppress(KeyError, ValueError):  # older versions of Ray wrote a pickle, which is unsafe
        shape = shape or json.loads(field.metadata[b"ARROW:extension:metadata"])
    match shape:
        case [int(height), int(width)] | [int(height), int(width), int()]:
            return height, width
    return None


def _get_metadata_size(schema: pa.Schema) -> Size | None:
    """Return the piece size that `write_parquet` stored in the schema's metadata, or None."""
    metadata = schema.metadata or {}
    height = metadata.get(b"distjig.height", b"")
    width = metadata.get(b"distjig.width", b"")
    return (int(height), int(width)) if height.isdigit() and width.isdigit() else None


def find_image_columns(schema: pa.Schema) -> list[str]:
    """Return the columns whose type can hold pieces, or only the best conventionally named one."""
    candidates = [
        field.name
        for field in schema
        if _has_bytes(field.type)
        or "tensor" in _get_extension_name(field)
        or (_is_list_type(field.type) and field.name in CONVENTIONAL_IMAGE_COLUMNS)
    ]
    for name in CONVENTIONAL_IMAGE_COLUMNS:
        if name in candidates:
            return [name]
    return candidates


def has_image_column(schema: pa.Schema) -> bool:
    """Return whether a column clearly holds images.

    A binary column with an unconventional name does not count: it may hold checksums, for example.
    """
    candidates = find_image_columns(schema)
    return any(
        field.name in CONVENTIONAL_IMAGE_COLUMNS or not _is_binary_type(field.type)
        for field in schema
        if field.name in candidates
    )


def _select_image_column(schema: pa.Schema, source: str) -> str:
    """Return the name of the only image column, or raise InputError."""
    candidates = find_image_columns(schema)
    require_unique_columns(schema.names, candidates, source)
    if len(candidates) > 1:
        raise InputError(
            f"{source} has several columns that could hold the pieces: {', '.join(candidates)}. "
            "Rename the correct one to `image`."
        )
    if not candidates:
        raise InputError(
            f"{source} is not a bag of pieces: it needs a column of encoded images (bytes, or "
            "Hugging Face's struct with `bytes`), a column of tensors (height, width, channels), "
            f"or a column `{RAW_PIXELS_COLUMN}` as `distjig mix` writes it. A table in memory "
            "may instead have a column with the paths of existing image files. "
            f"Its columns are {', '.join(schema.names) or 'none'}."
        )
    return candidates[0]


@dataclass(frozen=True)
class ImageColumn:
    """A picklable reader for the cells of one column: raw RGB bytes, encoded images, or tensors."""

    name: str
    source: str  # the table or file, for errors
    size: Size | None  # as declared by the schema or the user; always known after `infer_format`
    is_raw: bool
    is_encoded: bool

    @classmethod
    def from_schema(cls, schema: pa.Schema, source: str, size: Size | None) -> ImageColumn:
        """Return the image column of `schema`. A piece size in the schema overrides `size`."""
        name = _select_image_column(schema, source)
        require_unique_columns(schema.names, list_name_candidates(schema, name)[:1], source)
        field = schema.field(name)
        size = _get_ray_tensor_size(field) or _get_metadata_size(schema) or size
        is_raw = name == RAW_PIXELS_COLUMN and _is_binary_type(field.type)
        if is_raw and size is None:
            raise InputError(
                f"{source} has a column `{name}`, but no piece size in its metadata. Pass "
                "`piece_size` (--piece-size) or, if the cells are encoded images, rename the "
                "column to `image`."
            )
        return cls(name, source, size, is_raw, is_encoded=not is_raw and _has_bytes(field.type))

    def infer_format(self, first_cells: pa.Array) -> tuple[ImageColumn, PixelFormat]:
        """Return this column with `size` set, and the pixel format of `first_cells`."""
        content = self.convert_cells(first_cells, self.source, 0)
        if not self.is_encoded:
            pixel_format = PixelFormat.from_pixels(content)
            return replace(self, size=(pixel_format.height, pixel_format.width)), pixel_format
        from distjig.inputs.tiles import find_most_common_size, sample_pixel_format

        size = find_most_common_size(content)
        return replace(self, size=size), sample_pixel_format(content, self.source, size)

    def count_rows_per_chunk(self, pixel_format: PixelFormat) -> int:
        """Return the number of rows that one task reads."""
        if not self.is_encoded:
            return count_pieces_per_chunk(pixel_format)
        from distjig.inputs.tiles import count_images_per_chunk

        return count_images_per_chunk(pixel_format)

    def make_chunk(
        self, row_count: int, content: Any, fetch: Callable[[Any], Any] | None = None
    ) -> Chunk:
        """Return a chunk for a result of `convert_cells`: `content`, or else `fetch(content)`."""
        chunk = Chunk(row_count, content) if fetch is None else Chunk(row_count, content, fetch)
        if not self.is_encoded:
            return chunk
        from distjig.inputs.tiles import decode_tiles

        assert self.size
        return chunk._replace(decode=partial(decode_tiles, self.source, self.size))

    def convert_cells(self, cells: pa.Array | pa.ChunkedArray, source: str, first_row: int) -> Any:
        """Return `cells` as a list of `ImageFile` if they are encoded, or else as a piece array.

        `source` and `first_row` locate the cells in errors.
        """
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        if self.is_encoded and (field_names := list_struct_fields(cells.type)):
            cells = cells.flatten()[field_names.index("bytes")]
        if cells.null_count:
            row = first_row + cells.is_null().index(True).as_py()
            raise InputError(
                f"Row {row} of {source} has no pixels. Each cell of `{self.name}` must hold "
                "its image, not only a path to it."
            )
        if self.is_encoded:
            from distjig.inputs.decoding import ImageFile

            rows = enumerate(cells.to_pylist(), first_row)
            return [ImageFile(f"row {row} of {source}", content) for row, content in rows]
        try:
            return self._convert_raw(cells) if self.is_raw else self._convert_tensors(cells)
        except (pa.ArrowException, ValueError) as error:
            expected_size = f"{self.size[1]} × {self.size[0]} px" if self.size else "one size"
            raise InputError(
                f"{source} is damaged, or column `{self.name}` does not hold pieces of "
                f"{expected_size}: {error}"
            ) from None

    def _convert_raw(self, cells: pa.Array) -> Array:
        """Return a view of binary cells that each hold the 8-bit RGB values of one piece."""
        assert self.size
        cell_bytes = 3 * self.size[0] * self.size[1]
        cells = cells.cast(pa.binary(cell_bytes))
        values = np.frombuffer(cells.buffers()[1], np.uint8)[cells.offset * cell_bytes :]
        return values[: len(cells) * cell_bytes].reshape(-1, *self.size, 3)

    def _convert_tensors(self, cells: pa.Array) -> Array:
        if hasattr(cells, "to_numpy_ndarray"):  # Arrow's fixed-shape tensors
            values = cells.to_numpy_ndarray()
        elif isinstance(cells, pa.ExtensionArray):  # Ray's tensors
            values = np.stack(list(cells.to_numpy(zero_copy_only=False)))
        elif {"data", "shape"} <= set(list_struct_fields(cells.type)):
            # Variable-shape tensors whose extension type is not registered.
            values = np.stack(
                [np.asarray(cell["data"].values).reshape(cell["shape"].as_py()) for cell in cells]
            )
        else:
            values = self._convert_lists(cells)
        pixels = as_piece_array(values, f"Column `{self.name}` of {self.source}")
        if self.size not in (None, pixels.shape[1:3]):
            raise ValueError(f"it has pieces of {pixels.shape[2]} × {pixels.shape[1]} px.")
        return pixels

    def _convert_lists(self, cells: pa.Array) -> Array:
        """Return nested lists as an array with one axis per level. Flat lists need `size`."""
        shape = [len(cells)]
        while _is_list_type(cells.type):
            lengths = cells.value_lengths().unique().to_pylist()
            if len(lengths) > 1:
                raise ValueError("its lists differ in length.")
            shape += lengths
            cells = cells.flatten()
        if len(shape) == 2:
            if not self.size:
                raise ValueError("its lists are flat. Pass `piece_size` (--piece-size).")
            shape = [shape[0], *self.size, -1]
        values: Array = cells.to_numpy(zero_copy_only=False).reshape(shape)
        return values
