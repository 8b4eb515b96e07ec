"""Candidate search in blocks of sides: shortlist by embedding distance, then rerank by score."""

from typing import NamedTuple

import numpy as np

from distjig.compatibility.descriptors import DescriptorTable, score_seam
from distjig.compatibility.measure import CompatibilityMeasure
from distjig.core.arrays import FloatArray, IntArray
from distjig.kernels.jit import (
    as_readonly,
    bitcast_to_float,
    bitcast_to_int,
    jit_helper,
    jit_kernel,
    to_int64,
)
from distjig.search.nearest import decode_point_index, find_next_larger, retrieve_shortlist

CANDIDATES_PER_SIDE = 16  # 128 bytes per side
NO_SCORE = -1e4  # the score of an empty slot
EMBEDDINGS_PER_BATCH = 512  # their descriptors fit in the per-core cache
_MAX_INT32 = 2**31 - 1
_MAX_INT64 = 2**63 - 1


class QueryBlock(NamedTuple):
    """A unit of search: each side in `queries` is compared with the sides in `database`."""

    queries: IntArray
    database: IntArray


class Candidates(NamedTuple):
    """The best partners of a set of sides, by descending score. An empty slot has partner -1."""

    side: IntArray  # (n,)
    partner: IntArray  # (n, CANDIDATES_PER_SIDE)
    score: FloatArray  # (n, CANDIDATES_PER_SIDE), in nats

    def take_rows(self, rows: IntArray) -> Candidates:
        """Return a copy of the rows with the indices `rows`."""
        return Candidates(*(column.take(rows, 0) for column in self))


def make_empty_candidates(sides: IntArray, slot_count: int = CANDIDATES_PER_SIDE) -> Candidates:
    """Return a row of `slot_count` empty slots for each of `sides`."""
    shape = (len(sides), slot_count)
    return Candidates(
        sides.astype(np.int32), np.full(shape, -1, np.int32), np.full(shape, NO_SCORE, np.float32)
    )


def concatenate_candidates(batches: list[Candidates]) -> Candidates:
    """Concatenate the rows of `batches`, which may be an empty list."""
    if not batches:
        return make_empty_candidates(np.empty(0, np.int32))
    return Candidates(*(np.concatenate(column) for column in zip(*batches, strict=True)))


def compute_side_embeddings(
    measure: CompatibilityMeasure, table: DescriptorTable, sides: IntArray, is_query: bool
) -> FloatArray:
    """Return the search embeddings of one or more `sides`, which all have the same length."""
    parity = int(sides[0]) & 1
    return measure.compute_search_embeddings(table.descriptors.take(sides, 0), parity, is_query)


def search_blocks(
    measure: CompatibilityMeasure,
    table: DescriptorTable,
    blocks: list[QueryBlock],
    side_component: IntArray,
) -> Candidates:
    """Return the candidates of all queries of `blocks`, in their order.

    `side_component` has a label for each row of `table`. Sides with equal labels are never paired.
    """
    embeddings = None
    if not measure.needs_exhaustive_search:
        embeddings = _compute_database_embeddings(measure, table, blocks)
    results = [make_empty_candidates(block.queries) for block in blocks]
    for block, candidates in zip(blocks, results, strict=True):
        arguments = (
            as_readonly(table),
            as_readonly(block),
            side_component[block.queries],
            side_component[block.database],
        )
        if measure.needs_exhaustive_search:
            _search_exhaustively(*arguments, candidates)
        elif embeddings is not None and len(block.database):
            queries = compute_side_embeddings(measure, table, block.queries, is_query=True)
            shortlist = retrieve_shortlist(queries, embeddings.take(block.database, 0))
            sort_keys = np.empty(shortlist.shape[1], np.int64)
            _rerank_shortlist(*arguments, shortlist, sort_keys, candidates)
    return concatenate_candidates(results)


def _compute_database_embeddings(
    measure: CompatibilityMeasure, table: DescriptorTable, blocks: list[QueryBlock]
) -> FloatArray | None:
    """Embed each database side once, although most are in several blocks.

    The result is indexed by side, and the rows of other sides are uninitialized. It is None if all
    databases are empty.
    """
    side_count = len(table.descriptors)
    is_in_database = np.zeros(side_count, bool)
    for block in blocks:
        is_in_database[block.database] = True
    embeddings = None
    for parity in (0, 1):
        sides = 2 * np.flatnonzero(is_in_database[parity::2]) + parity
        for start in range(0, len(sides), EMBEDDINGS_PER_BATCH):
            batch = sides[start : start + EMBEDDINGS_PER_BATCH]
            batch_embeddings = compute_side_embeddings(measure, table, batch, is_query=False)
            if embeddings is None:
                embeddings = np.empty((side_count, batch_embeddings.shape[1]), np.float32)
            embeddings[batch] = batch_embeddings
    return embeddings


@jit_kernel
def _rerank_shortlist(
    table: DescriptorTable,
    block: QueryBlock,
    query_component: IntArray,
    database_component: IntArray,
    shortlist: IntArray,
    sort_keys: IntArray,
    candidates: Candidates,
) -> None:
    """Score each query's shortlist exactly, and write the best entries to `candidates`.

    `sort_keys` is scratch space. A key has the complemented, sortable score in its high 32 bits and
    the partner in its low 32 bits, so ascending keys mean descending scores, with ties going to the
    lower side. Filtering, scoring and selection are separate loops to avoid branch mispredictions.
    """
    for query in range(len(shortlist)):
        side = to_int64(block.queries[query])
        count = 0
        for slot in range(shortlist.shape[1]):
            index = decode_point_index(shortlist[query, slot], slot)
            if (
                index < len(database_component)
                and database_component[index] != query_component[query]
            ):
                sort_keys[count] = block.database[index]
                count += 1
        sort_keys[count:] = _MAX_INT64
        for slot in range(count):
            score_bits = bitcast_to_int(np.float32(score_seam(table, side, sort_keys[slot])))
            sort_keys[slot] |= to_int64(~_to_sortable_bits(score_bits)) << 32
        key = -_MAX_INT64
        for slot in range(min(count, candidates.score.shape[1])):
            key = find_next_larger(sort_keys, key)
            sortable_bits = np.int32(~(key >> 32))
            candidates.partner[query, slot] = key & _MAX_INT32
            candidates.score[query, slot] = bitcast_to_float(_to_sortable_bits(sortable_bits))


@jit_helper
def _to_sortable_bits(bits: np.int32) -> np.int32:
    """Flip the magnitude bits of a negative float32, so that the integers sort as the floats do.

    The function is its own inverse.
    """
    return np.int32(bits ^ ((bits >> 31) & _MAX_INT32))


@jit_kernel
def _search_exhaustively(
    table: DescriptorTable,
    block: QueryBlock,
    query_component: IntArray,
    database_component: IntArray,
    candidates: Candidates,
) -> None:
    """Score all pairs of `block`, and write each query's best partners to `candidates`."""
    for query in range(len(query_component)):
        for index in range(len(database_component)):
            if database_component[index] != query_component[query]:
                side = to_int64(block.queries[query])
                partner = to_int64(block.database[index])
                score = np.float32(score_seam(table, side, partner))
                insert_candidate(candidates, query, partner, score)


@jit_helper
def insert_candidate(candidates: Candidates, row: int, partner: int, score: np.float32) -> None:
    """Insert `partner` into the sorted `row`, dropping the last entry. The lower side wins ties."""
    slot_count = candidates.score.shape[1]
    slot = slot_count
    while slot and (
        score > candidates.score[row, slot - 1]
        or (
            score == candidates.score[row, slot - 1] and partner < candidates.partner[row, slot - 1]
        )
    ):
        if slot < slot_count:
            candidates.score[row, slot] = candidates.score[row, slot - 1]
            candidates.partner[row, slot] = candidates.partner[row, slot - 1]
        slot -= 1
    if slot < slot_count:
        candidates.score[row, slot] = score
        candidates.partner[row, slot] = partner
