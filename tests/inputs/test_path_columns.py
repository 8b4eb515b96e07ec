"""Tables and data frames with a column of file paths."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import distjig

VALUES = [2, 0, 1]


@pytest.fixture
def paths(tmp_path):
    for value in VALUES:
        Image.new("L", (8, 8), value).save(tmp_path / f"{value}.png")
    return [str(tmp_path / f"{value}.png") for value in VALUES]


def test_rows_are_pieces_in_the_order_of_the_table(paths):
    table = pa.table(
        {"label": ["s3://bucket/a.png", "", None], "mask_path": paths[::-1], "path": paths}
    )
    for pieces in (table, table["path"], pa.table({"x": pa.array(paths).dictionary_encode()})):
        bag = distjig.load(pieces)
        assert bag.names.to_pylist() == paths
        assert bag.pixels[:, 0, 0, 0].tolist() == VALUES


def test_pandas_frame_may_hold_path_objects(tmp_path, paths):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"file": [tmp_path / path for path in paths], "fold": np.arange(3)})
    for pieces in (frame, frame["file"]):
        assert distjig.load(pieces).names.to_pylist() == paths


def test_unusable_columns_are_rejected(paths):
    for columns, message in [
        ({"left": paths, "right": paths}, "several columns of image paths: left, right"),
        ({"path": [*paths, None]}, "Row 3 of the table has no path"),
        ({"path": [*paths, "missing.png"]}, r"Cannot read missing\.png"),
        ({"path": ["missing.png", "~nobody-here", "\0"]}, "paths of existing image files"),
    ]:
        with pytest.raises(distjig.InputError, match=message):
            distjig.load(pa.table(columns))
