"""The file names of a batch, and the Arrow schemas of its tables."""

from typing import Any

import pyarrow as pa

from distjig import schemas

BAGS_FILE = "bags.parquet"
PICTURES_FILE = "pictures.parquet"
BATCH_FILE = "batch.json"
PLOT_FILE_PATTERN = r"plot-[a-z-]+\.(png|svg)"

Record = dict[str, Any]  # one row of a table, by column name

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}


def _build_schema(column_types: dict[str, type]) -> pa.Schema:
    return pa.schema({name: _ARROW_TYPES[value_type] for name, value_type in column_types.items()})


BAG_SETTINGS = tuple(schemas.BAG_SETTING_TYPES)
METHOD_SETTINGS = tuple(schemas.METHOD_SETTING_TYPES)
BAGS_SCHEMA = _build_schema(schemas.BAGS_COLUMN_TYPES)
PICTURES_SCHEMA = _build_schema(schemas.PICTURES_COLUMN_TYPES)
