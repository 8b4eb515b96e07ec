"""Clustering of segments by the sparse matrix of their similarities."""

import numpy as np

from distjig.core.arrays import FloatArray, IntArray
from distjig.core.grouping import split_by_label
from distjig.stitching.overlap import Overlaps

MAX_DENSE_SEGMENT_COUNT = 2000  # a larger single-linkage cluster is not split by other methods
MIN_LAST_EIGENVALUE = 0.2  # appended to the spectrum, so that the last eigenvalue has a gap too


def cluster_segments(
    overlaps: Overlaps, segment_count: int, method: str, min_similarity: float
) -> IntArray:
    """Return each segment's cluster, numbered in the order of the clusters' first segments.

    `method` is "single", "complete", "average" or "spectral". The linkages stop below
    `min_similarity`, so none merges segments that single linkage keeps apart. Its clusters, the
    connected components, are therefore found first, and each is then split as a dense matrix.
    """
    is_edge = overlaps.similarity >= (0 if method == "spectral" else min_similarity)
    label = _find_connected_components(
        overlaps.segment[is_edge], overlaps.other[is_edge], segment_count
    )
    if method != "single":
        _split_clusters(label, overlaps, method, min_similarity)
    return renumber_clusters(label)


def renumber_clusters(label: IntArray) -> IntArray:
    """Return `label` with consecutive values, in the order of their first occurrences."""
    _, first_index, inverse = np.unique(label, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_index))[inverse]


def compute_linkage(similarity: FloatArray, method: str) -> FloatArray:
    """Return SciPy's linkage matrix for the distances `1 - similarity`, a square matrix."""
    from scipy.cluster import hierarchy

    condensed_distances = 1 - similarity[np.triu_indices(len(similarity), 1)]
    linkage: FloatArray = hierarchy.linkage(condensed_distances, method)
    return linkage


def _find_connected_components(first: IntArray, second: IntArray, node_count: int) -> IntArray:
    """Label the nodes by hooking and pointer jumping. Each edge is listed in both directions.

    Importing SciPy's implementation would take a fifth of the time of a small bag.
    """
    label = np.arange(node_count)
    while (label[first] != label[second]).any():
        np.minimum.at(label, label[first], label[second])
        while (label != label[label]).any():
            label = label[label]
    return np.unique(label, return_inverse=True)[1]


def _split_clusters(
    label: IntArray, overlaps: Overlaps, method: str, min_similarity: float
) -> None:
    """Split each cluster of `label` by `method`, in place."""
    is_internal = label[overlaps.segment] == label[overlaps.other]
    cluster_rows = split_by_label(np.where(is_internal, label[overlaps.segment], -1))
    for members, rows in zip(split_by_label(label), cluster_rows, strict=False):
        if not 1 < len(members) <= MAX_DENSE_SEGMENT_COUNT:
            continue
        first = np.searchsorted(members, overlaps.segment[rows])
        second = np.searchsorted(members, overlaps.other[rows])
        similarity = np.eye(len(members))
        similarity[first, second] = overlaps.similarity[rows]
        if method == "spectral":
            subcluster = _cluster_spectrally(similarity)
        else:
            subcluster = _cut_dendrogram(similarity, method, min_similarity)
        label[members] = label.max() + 1 + subcluster


def _cut_dendrogram(similarity: FloatArray, method: str, min_similarity: float) -> IntArray:
    from scipy.cluster.hierarchy import fcluster

    label: IntArray = fcluster(compute_linkage(similarity, method), 1 - min_similarity, "distance")
    return label


def _cluster_spectrally(similarity: FloatArray) -> IntArray:
    """Cluster by the normalized Laplacian (Ng et al., 2002), with the count from its eigengap."""
    from scipy.linalg import eigh, qr

    scale = similarity.sum(1) ** -0.5
    eigenvalues, eigenvectors = eigh(np.eye(len(scale)) - scale[:, None] * similarity * scale)
    gaps = np.diff(eigenvalues, append=max(eigenvalues[-1], MIN_LAST_EIGENVALUE))
    cluster_count = int(gaps.argmax()) + 1
    embedding = eigenvectors[:, :cluster_count]
    points = embedding / np.linalg.norm(embedding, axis=1, keepdims=True)
    # Column-pivoted QR selects the most dissimilar points as centers, without a random start.
    _, pivots = qr(points.T, mode="r", pivoting=True)
    centers = points[pivots[:cluster_count]]
    label: IntArray = (points @ centers.T).argmax(1)
    return label
