"""Remarks on the files and foreground regions in which a reader found no usable piece."""

import numpy as np

from distjig.core.arrays import IntArray
from distjig.inputs.bag import Bag
from distjig.inputs.origins import find_placeholder_pieces

MAX_LISTED_NAMES = 10


def describe_unusable_pieces(bag: Bag, pieces: IntArray) -> list[str]:
    """Return one remark for the empty files among `pieces`, and one for the foreground regions."""
    is_empty = np.isin(pieces, find_placeholder_pieces(bag.profile.origins))
    remarks = []
    if is_empty.any():
        remarks.append(f"Nothing was found in {_format_names(bag, pieces[is_empty])}: left over.")
    if len(regions := pieces[~is_empty]):
        remarks.append(
            "Left over, because the size or shape is not that of one piece: "
            f"{_format_names(bag, regions)}. The outlines are in outlines.parquet. "
            "If pieces touch, separate them and capture the image again."
        )
    return remarks


def _format_names(bag: Bag, pieces: IntArray) -> str:
    names = ", ".join(bag.names.take(pieces[:MAX_LISTED_NAMES]).to_pylist())
    omitted_count = len(pieces) - MAX_LISTED_NAMES
    return f"{names} and {omitted_count:,} more" if omitted_count > 0 else names
