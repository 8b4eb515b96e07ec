"""Clustering of a sparse similarity matrix."""

import numpy as np
from helpers import quick_settings
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy

from distjig.clustering.linkage import cluster_segments
from distjig.stitching.overlap import Overlaps


def make_overlaps(similarity):
    first, second = np.nonzero(similarity)
    return Overlaps(first, second, similarity[first, second], similarity[first, second])


@quick_settings
@given(st.integers(0, 2**31), st.sampled_from(["single", "complete", "average"]))
def test_sparse_clustering_matches_scipy_on_the_dense_matrix(seed, method):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((14, 14)) * (rng.random((14, 14)) < 0.15), 1)
    linkage = hierarchy.linkage(1 - upper[np.triu_indices(14, 1)], method)
    expected = hierarchy.fcluster(linkage, 0.9, "distance")
    label = cluster_segments(make_overlaps(upper + upper.T), 14, method, 0.1)
    assert ((label[:, None] == label) == (expected[:, None] == expected)).all()


def test_spectral_clustering_cuts_a_weak_edge():
    similarity = np.kron(np.eye(2), 0.8 * (1 - np.eye(3)))
    similarity[[2, 3], [3, 2]] = 0.12
    overlaps = make_overlaps(similarity)
    assert cluster_segments(overlaps, 6, "spectral", 0.1).tolist() == [0, 0, 0, 1, 1, 1]
    assert cluster_segments(overlaps, 6, "single", 0.1).tolist() == [0] * 6


def test_empty_matrix_has_no_clusters():
    assert not len(cluster_segments(make_overlaps(np.zeros((0, 0))), 0, "average", 0.1))
