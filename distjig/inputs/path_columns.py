"""Finding the column of an Arrow table that holds the paths of image files."""

import re

import pyarrow as pa

from distjig.core.arrow_columns import require_unique_columns
from distjig.core.errors import InputError
from distjig.core.redaction import is_uri
from distjig.inputs.decoding import ImageFile
from distjig.inputs.discovery import is_image
from distjig.inputs.image_columns import SAMPLE_ROW_COUNT, find_image_columns
from distjig.storage.paths import expand_local_path

# Among several columns of paths, the first pattern that matches exactly one name selects it.
_PREFERRED_NAMES = (r"image", r"(image|img|tile|patch).*", r"(file_?)?(path|name)|file")


def list_table_files(table: pa.Table, source: str) -> list[ImageFile] | None:
    """Return the image file of each row, or None if `table` holds pixels or has no such paths.

    Relative paths start at the current directory. `source` names the table in errors.
    """
    if find_image_columns(table.schema):
        return None
    candidates = [
        name
        for name, column in zip(table.column_names, table.columns, strict=True)
        if any(map(_is_image_path, column[:SAMPLE_ROW_COUNT].to_pylist()))
    ]
    if not candidates:
        return None
    require_unique_columns(table.column_names, candidates, source)
    name = _select_path_column(candidates, source)
    files = []
    for row, path in enumerate(table[name].to_pylist()):
        if not path:
            raise InputError(f"Row {row} of {source} has no path in `{name}`. Remove the row.")
        files.append(_get_image_file(path))
    return files


def _get_image_file(path: str) -> ImageFile:
    return ImageFile.from_path(expand_local_path(path), path)


def _is_image_path(value: object) -> bool:
    if not isinstance(value, str) or is_uri(value):
        return False
    return expand_local_path(value).is_file() and is_image(_get_image_file(value))


def _select_path_column(candidates: list[str], source: str) -> str:
    for pattern in (".*", *_PREFERRED_NAMES):
        matches = [name for name in candidates if re.fullmatch(pattern, name, re.IGNORECASE)]
        if len(matches) == 1:
            return matches[0]
    raise InputError(
        f"{source} has several columns of image paths: {', '.join(candidates)}. "
        "Pass only the correct one, or rename it to `image`."
    )
