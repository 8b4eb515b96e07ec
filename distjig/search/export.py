"""Export of the candidates as the Arrow table of `candidates.parquet`."""

import numpy as np
import pyarrow as pa

from distjig.core.arrays import Array
from distjig.execution.engine import Engine, ShardedTable
from distjig.schemas import CANDIDATES_COLUMNS
from distjig.search.store import CompatibilityStore

SIDES_PER_TASK = 2**16


def build_candidates_table(engine: Engine, store: CompatibilityStore) -> pa.Table:
    """Return a row for each side and candidate, ordered by side and then by descending score.

    The table is in the driver's memory, and takes 768 bytes per piece.
    """
    side_count = 4 * store.piece_count
    jobs = (
        (store.candidates, start, min(start + SIDES_PER_TASK, side_count))
        for start in range(0, side_count, SIDES_PER_TASK)
    )
    batches = engine.map_tasks(_fetch_candidate_columns, jobs)
    return pa.concat_tables(pa.table(list(batch), list(CANDIDATES_COLUMNS)) for batch in batches)


def _fetch_candidate_columns(candidates: ShardedTable, start: int, stop: int) -> tuple[Array, ...]:
    """Return the `CANDIDATES_COLUMNS` of the sides from `start` to `stop`, without empty slots."""
    side, partner, score = candidates.fetch_rows(np.arange(start, stop))
    rows, slots = np.nonzero(partner >= 0)
    return side[rows], partner[rows, slots], score[rows, slots]
