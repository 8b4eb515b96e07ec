"""One shard of a table: rows indexed by key, in memory or spilled to memory-mapped files."""

import tempfile
import threading
from contextlib import ExitStack
from typing import IO

import numpy as np

from distjig.core.arrays import Array, IntArray, argsort_stable
from distjig.core.errors import DistjigError

MAX_IN_MEMORY_BYTES = 2**26  # a larger shard spills to temporary files

# Arrays of equal length: non-negative integer keys, which may repeat, and then the value columns.
Rows = tuple[Array, ...]


class Shard:
    """Accepts blocks of rows in any order and from any thread, until `build_index` is called.

    The keys are run-length encoded: the index has one entry per run of rows with the same key.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: list[tuple[IntArray, IntArray]] = []  # per block, the runs' keys and lengths
        self._blocks: list[Rows] = []  # value columns that have not been spilled
        self._byte_count = 0
        self._files: list[IO[bytes]] = []  # one per value column, once the shard has spilled
        self._file_stack = ExitStack()

    def add_rows(self, rows: Rows) -> None:
        """Append a block of `rows`."""
        keys = rows[0]
        columns = rows[1:]
        run_starts = np.flatnonzero(np.diff(keys, prepend=-1))
        run_keys = keys[run_starts].astype(np.int32)
        run_lengths = np.diff(run_starts, append=len(keys)).astype(np.int32)
        with self._lock:
            self._runs.append((run_keys, run_lengths))
            self._blocks.append(columns)
            self._byte_count += sum(column.nbytes for column in columns)
            if self._byte_count > MAX_IN_MEMORY_BYTES:
                self._spill_blocks()

    def _spill_blocks(self) -> None:
        """Move the blocks to the files. One empty block stays, to record dtypes and shapes."""
        try:
            if not self._files:
                self._files = [
                    self._file_stack.enter_context(tempfile.TemporaryFile(buffering=2**16))  # noqa: SIM115
                    for _ in self._blocks[0]
                ]
            for block in self._blocks:
                for file, column in zip(self._files, block, strict=True):
                    file.write(np.ascontiguousarray(column).ravel().data)
                    file.flush()
        except OSError as error:
            raise DistjigError(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. A large bag needs "
                "temporary disk space. Free some, or set TMPDIR to another directory."
            ) from None
        self._blocks = [tuple(column[:0].copy() for column in self._blocks[0])]

    def build_index(self) -> None:
        """Prepare the shard for `fetch_rows`. No rows may be added afterwards."""
        run_keys, run_lengths = map(np.concatenate, zip(*self._runs, strict=True))
        row_count = int(run_lengths.sum())
        # If each run has a single row, a run's index is its row's index.
        has_single_row_runs = row_count == len(run_keys)
        self._run_offsets = None if has_single_row_runs else np.cumsum(np.append(0, run_lengths))
        self._index = _KeyIndex(run_keys)
        self._columns = [np.concatenate(column) for column in zip(*self._blocks, strict=True)]
        with self._file_stack:  # a memory map stays valid after its file is closed
            for index, file in enumerate(self._files):
                template = self._columns[index]
                shape = (row_count, *template.shape[1:])
                self._columns[index] = np.asarray(np.memmap(file, template.dtype, "r", shape=shape))
        self._runs = []
        self._blocks = []

    def fetch_rows(self, keys: IntArray) -> Rows:
        """Return this shard's rows with the ascending `keys`, sorted by key."""
        keys, indices = self._index.find_keys(keys.astype(np.int32, copy=False))
        if self._run_offsets is not None:
            starts = self._run_offsets[indices]
            stops = self._run_offsets[indices + 1]
            keys = np.repeat(keys, stops - starts)
            indices = _concatenate_ranges(starts, stops)
        return keys, *(column.take(indices, 0) for column in self._columns)


class _KeyIndex:
    """Maps keys to their indices in an array.

    If the array is a permutation of 0..n-1, this is a direct lookup; otherwise, a binary search.
    """

    def __init__(self, keys: IntArray) -> None:
        self._sorted_keys: IntArray | None = None
        self._order = np.full(len(keys), -1, np.int32)
        if keys.max(initial=0) < len(keys):
            self._order[keys] = np.arange(len(keys), dtype=np.int32)
        if self._order.min(initial=0) < 0:
            self._order = argsort_stable(keys).astype(np.int32)
            self._sorted_keys = keys[self._order]
            self._has_duplicates = bool((self._sorted_keys[1:] == self._sorted_keys[:-1]).any())

    def find_keys(self, keys: IntArray) -> tuple[IntArray, IntArray]:
        """Return the key and the array index of each occurrence of the ascending `keys`."""
        if self._sorted_keys is None:
            keys = keys[: np.searchsorted(keys, len(self._order))]
            return keys, self._order[keys]
        ranks = np.searchsorted(self._sorted_keys, keys)
        if self._has_duplicates:
            ranks = _concatenate_ranges(ranks, np.searchsorted(self._sorted_keys, keys, "right"))
        else:
            ranks = ranks[self._sorted_keys.take(ranks, mode="clip") == keys]
        return self._sorted_keys[ranks], self._order[ranks]


def _concatenate_ranges(starts: IntArray, stops: IntArray) -> IntArray:
    """Return the concatenation of `range(start, stop)` for each pair of `starts` and `stops`."""
    lengths = stops - starts
    indices: IntArray = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return indices


def merge_rows(replies: list[Rows]) -> Rows:
    """Return the rows of several shards' `replies`, stably sorted by key."""
    keys = np.concatenate([reply[0] for reply in replies])
    ranks = np.empty(len(keys), np.int64)
    ranks[argsort_stable(keys)] = np.arange(len(keys))
    reply_ends = np.cumsum([len(reply[0]) for reply in replies])
    merged = tuple(np.empty((len(keys), *column.shape[1:]), column.dtype) for column in replies[0])
    for reply, reply_ranks in zip(replies, np.split(ranks, reply_ends[:-1]), strict=True):
        for merged_column, column in zip(merged, reply, strict=True):
            merged_column[reply_ranks] = column
    return merged
