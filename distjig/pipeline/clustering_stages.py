"""The stages of the hierarchical clustering, which runs on the driver and decides the sources."""

import numpy as np

from distjig.assembly.state import COMPONENT
from distjig.clustering.linkage import cluster_segments, renumber_clusters
from distjig.clustering.sources import (
    OVERLAP_LOG_ODDS,
    ComponentGraph,
    SourceClusters,
    predict_source_logits,
)
from distjig.core.arrays import IntArray
from distjig.core.grouping import find_majority_by_label
from distjig.pipeline.frame_stages import has_rectangular_sources
from distjig.pipeline.records import FinalComponents, SegmentClusters, Segments
from distjig.pipeline.stage import SolveContext
from distjig.stitching.overlap import Overlaps


def run_source_clustering(context: SolveContext) -> SourceClusters:
    """Cluster the components into sources."""
    graph = context.get_result(ComponentGraph)
    return graph.cluster_sources(predict_source_logits, OVERLAP_LOG_ODDS)


def label_source_clusters(context: SolveContext) -> IntArray:
    """Return a label for the source cluster of each piece, shape (piece_count,).

    A component is a cluster by itself if it has no source, or if the sources are no rectangles.
    """
    if not has_rectangular_sources(context):
        return context.get_result(FinalComponents).components.poses[:, COMPONENT]
    component = context.get_result(ComponentGraph).label
    main_component = context.get_result(SourceClusters).main_component[component]
    return np.where(main_component >= 0, main_component, component)


def run_segment_labeling(context: SolveContext) -> SegmentClusters:
    """Give each segment the cluster that has most of its pieces."""
    piece_cluster = label_source_clusters(context)
    segments = context.get_result(Segments).layout
    segment_count = len(segments.count_pieces())
    cluster = find_majority_by_label(segments.puzzle, piece_cluster, segment_count)
    return SegmentClusters(renumber_clusters(cluster[:segment_count]))


def run_segment_clustering(context: SolveContext) -> SegmentClusters:
    """Cluster the segments by the similarity of their overlaps alone, as the paper does."""
    options = context.options
    segment_count = len(context.get_result(Segments).layout.count_pieces())
    cluster = cluster_segments(
        context.get_result(Overlaps),
        segment_count,
        options.clustering,
        options.constants.least_similarity,
    )
    return SegmentClusters(cluster)


def get_piece_clusters(context: SolveContext) -> IntArray:
    """Return the cluster of each piece's segment, or -1 for a piece in no segment."""
    segment = context.get_result(Segments).layout.puzzle
    return np.append(context.get_result(SegmentClusters).cluster, -1)[segment]
