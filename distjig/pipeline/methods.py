"""Each method as its list of stages."""

from distjig.clustering.sources import SourceClusters
from distjig.pipeline import (
    clustering_stages,
    compatibility_stages,
    frame_stages,
    merge_stages,
    pin_stages,
    postprocess_stages,
    refinement_stages,
    sparse_stages,
    stitching_stages,
)
from distjig.pipeline.frame_stages import has_rectangular_sources, needs_frames
from distjig.pipeline.records import (
    Assembly,
    Components,
    FinalComponents,
    FramedLayout,
    MatchCalibration,
    Segmentation,
    SegmentClusters,
)
from distjig.pipeline.sparse_stages import is_sparse
from distjig.pipeline.stage import Method, Stage
from distjig.stitching.mini_assemblies import MiniAssemblies
from distjig.stitching.overlap import Overlaps

_COMPATIBILITY = [
    Stage("measure_selection", compatibility_stages.run_measure_selection),
    Stage("descriptor_extraction", compatibility_stages.run_descriptor_extraction),
    Stage(compatibility_stages.CANDIDATE_SEARCH, compatibility_stages.run_candidate_search),
]
_SEGMENT_EXTRACTION = Stage("segment_extraction", stitching_stages.run_segment_extraction)
_POSTPROCESSING = [
    Stage(
        "unusable_piece_removal",
        postprocess_stages.run_unusable_piece_removal,
        condition=postprocess_stages.has_unusable_pieces,
    ),
    Stage(
        "border_alignment",
        postprocess_stages.run_border_alignment,
        condition=postprocess_stages.needs_border_alignment,
    ),
    Stage("confidence", postprocess_stages.run_confidence),
    Stage("pin_verification", pin_stages.run_pin_verification, condition=pin_stages.has_pins),
    Stage(
        "sheet_check", postprocess_stages.run_sheet_check, condition=postprocess_stages.has_sheets
    ),
]

DEFAULT_METHOD: Method = {
    "compatibility": [
        *_COMPATIBILITY,
        Stage(
            compatibility_stages.UPRIGHT_SEARCH,
            compatibility_stages.run_upright_search,
            condition=compatibility_stages.needs_upright_search,
        ),
        Stage("sparsity_detection", sparse_stages.run_sparsity_detection),
    ],
    "segmentation": [
        Stage("initial_merge", merge_stages.run_initial_merge, Components),
        Stage("segment_merge", merge_stages.run_segment_merge, Segmentation),
        _SEGMENT_EXTRACTION,
    ],
    "stitching": [
        Stage("mini_assemblies", stitching_stages.run_mini_assemblies, MiniAssemblies),
        Stage("overlap", stitching_stages.run_confirmed_overlap, Overlaps),
        Stage("proposal_merge", merge_stages.run_proposal_merge, Components),
        Stage("second_merge", merge_stages.run_second_merge, Components),
        Stage("final_merge", merge_stages.run_final_merge, FinalComponents),
    ],
    "clustering": [
        Stage(
            "component_graph", frame_stages.build_component_graph, condition=has_rectangular_sources
        ),
        Stage(
            "source_clustering",
            clustering_stages.run_source_clustering,
            SourceClusters,
            has_rectangular_sources,
        ),
        Stage("segment_labeling", clustering_stages.run_segment_labeling, SegmentClusters),
    ],
    "assembly": [
        Stage(
            "component_output",
            frame_stages.run_component_output,
            condition=lambda context: not has_rectangular_sources(context),
        ),
        Stage(
            "match_calibration", sparse_stages.run_match_calibration, MatchCalibration, is_sparse
        ),
        Stage("fragment_assembly", sparse_stages.run_fragment_assembly, Assembly, is_sparse),
        Stage("frame_selection", frame_stages.run_frame_selection, FramedLayout, needs_frames),
        Stage(
            "component_placement",
            refinement_stages.run_component_placement,
            FramedLayout,
            refinement_stages.needs_component_placement,
        ),
        Stage("frame_filling", refinement_stages.run_frame_filling, FramedLayout, needs_frames),
        Stage(
            "rectangle_search",
            refinement_stages.run_rectangle_search,
            FramedLayout,
            refinement_stages.needs_rectangle_search,
        ),
        Stage("source_assignment", frame_stages.run_source_assignment, Assembly, needs_frames),
        Stage("orientation", postprocess_stages.run_orientation, Assembly),
        Stage("pin_alignment", pin_stages.run_pin_alignment, Assembly, pin_stages.has_pins),
        *_POSTPROCESSING,
        Stage(
            "confidence_calibration", sparse_stages.run_confidence_calibration, condition=is_sparse
        ),
    ],
}


def get_method(name: str) -> Method:
    """Return the stages of the method `name`: "default", "paper" or "paikin-tal"."""
    if name == "default":
        return DEFAULT_METHOD
    # Imported here, so that the default method does not load the baselines' kernels.
    from distjig.pipeline import published_stages

    if name == "paper":
        run_segmentation = published_stages.run_greedy_segmentation
    else:
        run_segmentation = published_stages.run_singleton_segmentation
    return {
        "compatibility": _COMPATIBILITY,
        "segmentation": [
            Stage("best_buddies", published_stages.run_best_buddies),
            Stage("greedy_segmentation", run_segmentation, Segmentation),
            _SEGMENT_EXTRACTION,
        ],
        "stitching": [
            Stage("mini_assemblies", published_stages.run_greedy_mini_assemblies, MiniAssemblies),
            Stage("overlap", published_stages.run_overlap, Overlaps),
        ],
        "clustering": [
            Stage("segment_clustering", clustering_stages.run_segment_clustering, SegmentClusters)
        ],
        "assembly": [
            Stage("greedy_assembly", published_stages.run_greedy_assembly, Assembly),
            *_POSTPROCESSING,
        ],
    }
