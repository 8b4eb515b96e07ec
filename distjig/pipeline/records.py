"""The records that stages pass to later stages."""

from typing import NamedTuple

import numpy as np

from distjig.clustering.boundaries import BoundaryEstimate
from distjig.core.arrays import IntArray
from distjig.core.layout import Layout
from distjig.search.store import BestMatches, CompatibilityStore


class SearchResult(NamedTuple):
    """The sharded descriptors and candidates, and the driver's summary of the candidates."""

    store: CompatibilityStore
    best_matches: BestMatches


class UnrestrictedMatches(NamedTuple):
    """The best matches under every allowed rotation, which an upright search does not supersede."""

    best_matches: BestMatches


class Sparsity(NamedTuple):
    """Whether most pieces of the source images are missing from the bag."""

    is_sparse: bool


class MatchCalibration(NamedTuple):
    """The calibration of match probabilities in a sparse bag."""

    even_margin: float  # the softmax margin, in nats, at which a match is as likely true as false


class Components(NamedTuple):
    """The rigid components of the whole bag, as in `AssemblyState`."""

    neighbor_side: IntArray  # (side_count,)
    poses: IntArray  # (piece_count, 4)


class Segmentation(NamedTuple):
    """The reliable components, of which the large ones are the segments."""

    components: Components
    confident_neighbor_side: IntArray  # (side_count,): the matches that stitching takes as given
    partition_index: IntArray  # (piece_count,); no match connects two partitions


class Segments(NamedTuple):
    """The segments as the puzzles of a layout."""

    layout: Layout


class SegmentClusters(NamedTuple):
    """The cluster of each segment, numbered in the order of the clusters' first segments."""

    cluster: IntArray  # (segment_count,)


class FinalComponents(NamedTuple):
    """The components after the last merge, with an estimate of which sides are image borders."""

    components: Components
    boundary: BoundaryEstimate


class FramedLayout(NamedTuple):
    """A layout in which puzzle `i` is the content of frame `i`."""

    layout: Layout
    frame_shapes: IntArray  # (frame_count, 2): rows and columns
    frame_index: IntArray  # (piece_count,): the frame of each piece's likely source, or -1
    missing_fraction: float = 0.0  # estimated fraction of the source pieces that the bag lacks
    secondary_source_logit: float = 0.0  # summed over all sources except the largest


class Assembly(NamedTuple):
    """The puzzles, and the source of each piece."""

    layout: Layout
    source: IntArray  # (piece_count,), or -1 if unknown

    @classmethod
    def from_labels(cls, layout: Layout, source: IntArray) -> Assembly:
        """Number the labels `source` in the order of their first puzzles.

        A label that no puzzle has becomes -1.
        """
        placed = np.flatnonzero(layout.puzzle >= 0)
        puzzle_label = np.empty(len(layout.count_pieces()), np.int64)
        puzzle_label[layout.puzzle[placed]] = source[placed]
        labels, first_puzzle = np.unique(puzzle_label, return_index=True)
        source_number = np.full(source.max() + 2, -1, np.int32)
        source_number[labels[np.argsort(first_puzzle)]] = np.arange(len(labels))
        return cls(layout, source_number[source])
