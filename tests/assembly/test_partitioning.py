"""Partitioning a bag, and solving a bag that is spread over many partitions."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from helpers import CITY, LAKE, OTTERS, crop_photo, make_partition_executor, quick_settings
from hypothesis import given
from hypothesis import strategies as st

import distjig
from distjig.assembly import partitioning
from distjig.assembly.agglomeration import ClusterSizes, EdgeList, MergeRule, agglomerate_clusters
from distjig.assembly.partition import Partition
from distjig.assembly.partitioning import pack_into_partitions, partition_pieces
from distjig.assembly.state import make_unmatched_sides
from distjig.core.geometry import list_sides
from distjig.execution import shard
from distjig.pipeline import merge_tasks, partition_executor
from distjig.search import distributed, ivf
from distjig.search.store import CompatibilityStore


def mix_three_photos(row_count, col_count, **options):
    photos = [crop_photo(index, row_count, col_count) for index in (LAKE, CITY, OTTERS)]
    return distjig.mix(photos, **options)


@quick_settings
@given(st.integers(0, 2**31), st.floats(0.01, 0.9))
def test_partition_translates_its_sides_and_no_others(seed, fraction):
    is_member = np.random.default_rng(seed).random(300) < fraction
    piece_indices = np.union1d(np.flatnonzero(is_member), [7])
    partition = Partition(CompatibilityStore(None, 300, 1, 0, None, None), piece_indices)
    member_sides = list_sides(piece_indices).tolist()
    all_sides = np.arange(-1, 1200)
    expected = [member_sides.index(side) if side in member_sides else -1 for side in all_sides]
    assert partition.to_local_sides(all_sides).tolist() == expected
    local_sides = np.arange(-1, len(member_sides))
    assert partition.to_global_sides(local_sides).tolist() == [-1, *member_sides]


def agglomerate_naively(edges, size, rule):
    """Return each node's label, with a node's load equal to its size."""
    label = np.arange(len(size))

    def can_merge(first, second, weight):
        sizes = size[label == first].sum(), size[label == second].sum()
        min_weight = rule.min_weight_per_side_length * min(sizes) ** 0.5
        is_heavy_enough = min(sizes) < rule.small_cluster_size or weight > min_weight
        return first != second and is_heavy_enough and sum(sizes) <= rule.max_load

    while True:
        previous_label = label.copy()
        summed_weight = Counter()
        labeled_edges = zip(label[edges.first], label[edges.second], edges.weight, strict=True)
        for first, second, weight in labeled_edges:
            summed_weight[first, second] += weight
            summed_weight[second, first] += weight
        best_edge = {}
        for (first, second), weight in summed_weight.most_common():
            if can_merge(first, second, weight):
                best_edge.setdefault(first, (second, weight))
        for first, (second, weight) in best_edge.items():
            if can_merge(label[first], label[second], weight):
                label[label == label[first]] = label[second]
        if (label == previous_label).all():
            return label


@quick_settings
@given(st.integers(0, 2**31), st.sampled_from([0, 10]), st.sampled_from([30, 2000]))
def test_agglomeration_equals_the_naive_one(seed, small_cluster_size, max_load):
    rng = np.random.default_rng(seed)
    first = rng.integers(40, size=70, dtype=np.int32)
    size = rng.integers(1, 12, 40)
    second = (first + rng.integers(1, 6, 70, np.int32)) % 40
    edges = EdgeList(first, second, 3 * rng.random(70, np.float32))
    rule = MergeRule(small_cluster_size, max_load)
    actual = agglomerate_clusters(edges, ClusterSizes(size, size), rule)
    expected = agglomerate_naively(edges, size, rule)
    assert ((actual[:, None] == actual) == (expected[:, None] == expected)).all()


def test_packing_splits_no_label_and_omits_unlabeled_pieces():
    label = np.random.default_rng(0).integers(-1, 30, 500)
    partitions = pack_into_partitions(label, 60)
    assert sorted(np.concatenate(partitions)) == np.flatnonzero(label >= 0).tolist()
    assert sum(len(set(label[indices])) for indices in partitions) == 30
    assert max(map(len, partitions)) < 90


def test_partitions_follow_the_images_unless_too_many_sides_are_unmatched(engine, monkeypatch):
    monkeypatch.setattr(partitioning, "MIN_PARTITION_SIZES", (25, 25))
    monkeypatch.setattr(partitioning, "MAX_UNMATCHED_SIDES", 400)
    bag = mix_three_photos(14, 24)
    best_matches = make_partition_executor(engine, bag.pixels).best_matches
    component = np.arange(len(bag))
    partitions = partition_pieces(best_matches, component, bag.truth.compute_neighbor_sides())
    assert [len(set(bag.truth.puzzle[indices])) for indices in partitions] == [1, 1, 1]
    partitions = partition_pieces(best_matches, component, make_unmatched_sides(len(bag)))
    assert max(map(len, partitions)) <= 150


@pytest.mark.parametrize(("piece_size", "rotate"), [(28, True), (28, False), ((35, 21), True)])
def test_bag_with_many_partitions_ivf_lists_and_spill_files_is_solved(
    monkeypatch, piece_size, rotate
):
    monkeypatch.setattr(partitioning, "MIN_PARTITION_SIZES", (30, 30))
    monkeypatch.setattr(partitioning, "MAX_UNMATCHED_SIDES", 480)
    monkeypatch.setattr(ivf, "MAX_EXACT_SEARCH_SIDES", 100)
    monkeypatch.setattr(distributed, "QUERIES_PER_TASK_RANGE", (200, 200))
    monkeypatch.setattr(shard, "MAX_IN_MEMORY_BYTES", 0)
    bag = mix_three_photos(12, 15, piece_size=piece_size, rotate=rotate)
    solution = distjig.solve(bag.pixels, rotate=rotate, workers=1)
    assert solution.tables == distjig.solve(bag.pixels, rotate=rotate, workers=3).tables
    assert distjig.score(solution, bag).summary["enas"] > 0.97


def test_partitions_search_locally_while_most_sides_are_unmatched(monkeypatch):
    def merge_nothing(partition, neighbor_side):
        return np.outer(partition.piece_indices, [1, 0, 0, 0]), neighbor_side

    monkeypatch.setattr(partitioning, "MIN_PARTITION_SIZES", (30, 30))
    monkeypatch.setattr(ivf, "MAX_EXACT_SEARCH_SIDES", 100)
    monkeypatch.setattr(merge_tasks, "merge_unambiguous", merge_nothing)
    bag = mix_three_photos(12, 15)
    find_candidates = partition_executor.find_candidates
    with patch.object(partition_executor, "find_candidates", wraps=find_candidates) as search:
        solution = distjig.solve(bag.pixels, workers=1)
    assert search.call_count == 2  # of the three stages that search again
    assert solution.tables == distjig.solve(bag.pixels, workers=3).tables
    assert distjig.score(solution, bag).summary["enas"] > 0.97
