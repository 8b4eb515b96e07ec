"""The overlap edges between components."""

import numpy as np
import pytest

from distjig.clustering.component_overlap import MIN_CONNECTING_MATCHES, build_overlap_edges
from distjig.config.options import PaperConstants
from distjig.stitching.mini_assemblies import MiniAssemblies

LABEL = np.repeat([0, 1, 2, 3], [20, 20, 20, 6])  # the last component is too small for a segment


def make_mini_assemblies(connections, belief=1.0):
    """Return a mini-assembly for each (origin, other, match_count) in `connections`.

    It has one piece of the component `origin`, to which `match_count` of `other` are attached.
    """
    rows = []
    for index, (origin, other, match_count) in enumerate(connections):
        seed = 20 * origin
        rows.append((index, seed, 0, 0, 0, -1, -1))
        for piece in range(20 * other, 20 * other + match_count):
            rows.append((index, piece, 0, 0, 0, 4 * piece, 4 * seed))
    return MiniAssemblies(*np.array(rows).T, np.full(len(rows), belief), np.ones(len(rows), bool))


def list_edges(mini_assemblies, method="single", **constants):
    edges = build_overlap_edges(mini_assemblies, LABEL, method, PaperConstants(**constants))
    return np.column_stack([edges.first, edges.second]).tolist()


def test_overlap_requires_several_confident_matches():
    assert list_edges(make_mini_assemblies([(1, 0, MIN_CONNECTING_MATCHES)])) == [[0, 1]]
    assert list_edges(make_mini_assemblies([(1, 0, MIN_CONNECTING_MATCHES - 1)])) == []
    assert list_edges(make_mini_assemblies([(1, 0, MIN_CONNECTING_MATCHES)], belief=0.6)) == []


def test_matches_of_both_directions_are_summed():
    mini_assemblies = make_mini_assemblies([(0, 1, 1), (1, 0, MIN_CONNECTING_MATCHES - 1)])
    assert list_edges(mini_assemblies) == [[0, 1]]


def test_constants_select_the_overlaps():
    mini_assemblies = make_mini_assemblies([(0, 1, 9), (0, 3, 4)])  # similarities 0.45 and 0.4
    assert list_edges(mini_assemblies) == [[0, 1]]
    assert list_edges(mini_assemblies, smallest_segment=6) == [[0, 1], [0, 3]]
    assert list_edges(mini_assemblies, smallest_segment=6, least_similarity=0.42) == [[0, 1]]
    assert list_edges(mini_assemblies, smallest_segment=21) == []


@pytest.mark.parametrize(
    ("method", "expected"), [("single", [[0, 1], [1, 2]]), ("complete", [[0, 1]])]
)
def test_linkage_decides_whether_a_chain_is_one_cluster(method, expected):
    assert list_edges(make_mini_assemblies([(0, 1, 9), (1, 2, 4)]), method) == expected
