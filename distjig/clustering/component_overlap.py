"""Aggregation of the mini-assemblies' overlaps between the components of the final merge.

Segments that overlap have mostly become one component by then. The remaining overlaps connect parts
of an image that could not be merged rigidly, for example because one of them is partly misplaced.
"""

import numpy as np

from distjig.assembly.agglomeration import EdgeList
from distjig.clustering.linkage import cluster_segments
from distjig.config.options import PaperConstants
from distjig.core.arrays import BoolArray, IntArray
from distjig.core.geometry import get_piece
from distjig.stitching.mini_assemblies import CONFIDENT_BELIEF, MiniAssemblies
from distjig.stitching.overlap import Overlaps, compute_overlaps, pack_pairs

# One false match lets a mini-assembly continue in another image, so an overlap counts only if the
# mini-assemblies connect its two components by this many confident matches.
MIN_CONNECTING_MATCHES = 3


def build_overlap_edges(
    mini_assemblies: MiniAssemblies, label: IntArray, method: str, constants: PaperConstants
) -> EdgeList:
    """Return the edges within the clusters of overlapping components, weighted by similarity.

    `label`, of shape (piece_count,), numbers the components in descending order of size. Those of
    at least `smallest_segment` pieces are clustered by `method`, down to `least_similarity`.
    """
    segment_count = int((np.bincount(label) >= constants.smallest_segment).sum())
    segment = np.where(label < segment_count, label, -1)
    overlaps = compute_overlaps(mini_assemblies, segment, np.ones(len(mini_assemblies.piece), bool))
    is_confirmed = _find_confirmed_overlaps(overlaps, mini_assemblies, segment)
    overlaps = Overlaps(*(column[is_confirmed] for column in overlaps))
    cluster = cluster_segments(overlaps, segment_count, method, constants.least_similarity)
    first, second, _, similarity = overlaps
    is_edge = (first < second) & (cluster[first] == cluster[second])
    is_edge &= similarity >= constants.least_similarity
    return EdgeList(
        first[is_edge].astype(np.int32),
        second[is_edge].astype(np.int32),
        similarity[is_edge].astype(np.float32),
    )


def _find_confirmed_overlaps(
    overlaps: Overlaps, mini_assemblies: MiniAssemblies, segment: IntArray
) -> BoolArray:
    """Return whether `MIN_CONNECTING_MATCHES` confident matches connect each row's segments."""
    is_confident = (mini_assemblies.side >= 0) & (mini_assemblies.belief > CONFIDENT_BELIEF)
    first = segment[get_piece(mini_assemblies.side[is_confident])]
    second = segment[get_piece(mini_assemblies.parent_side[is_confident])]
    is_crossing = (first != second) & (first >= 0) & (second >= 0)
    first = first[is_crossing]
    second = second[is_crossing]
    keys = np.append(pack_pairs(first, second), pack_pairs(second, first))
    pair_keys, match_count = np.unique(keys, return_counts=True)
    confirmed_keys = pair_keys[match_count >= MIN_CONNECTING_MATCHES]
    return np.isin(pack_pairs(overlaps.segment, overlaps.other), confirmed_keys)
