"""The name of each input column of each model, in the order that its weights expect."""

from distjig.models import seam_network, seam_windows, shred_network

# From `seam_windows.extract_side_windows`, for one window.
SEAM_FEATURES = (
    *(
        f"{channel}_line{line}_position{position}"
        for channel in ("y", "cb", "cr")
        for line in range(seam_windows.LINE_COUNT)
        for position in range(seam_windows.WINDOW_LENGTH)
    ),
    *("edge_y", "edge_cb", "edge_cr"),
    *("log_luma_contrast", "log_chroma_contrast"),
    *("inverse_luma_contrast", "inverse_chroma_contrast"),
    "constant",
)

# From `degradation_classifier.compute_texture_features`, then `compute_match_features`.
_DIFFERENCES = (
    *(f"normal_difference{line}" for line in range(8)),
    *(f"tangential_difference{line}" for line in (0, 1, 4)),
    *(f"tangential_second_difference{line}" for line in (0, 1, 4)),
)
DEGRADATION_SIDE_FEATURES = (
    *(f"{plane}_{name}" for plane in ("luma", "chroma") for name in _DIFFERENCES),
    *("luma_mean_difference", "chroma_mean_difference", "flat_fraction"),
    *(
        f"{name}{feature}"
        for name in ("log_variance", "log_residual", "mean_residual", "mean_magnitude")
        for feature in range(seam_network.LOCAL_FEATURES + seam_network.GLOBAL_FEATURES)
    ),
    *("first_score", "second_score", "fourth_score", "is_best_buddy", "closes_loop"),
)
# From `degradation_classifier.compute_bag_features`.
DEGRADATION_BAG_FEATURES = (
    *("log_piece_count", "log_side_length", "is_rotated", "is_whole_bag"),
    *("is_jpeg", "log_jpeg_step"),
)

# From `source_features.SourceFeatures`. The model "large_source" lacks the features of size.
_SOURCE_SIZE_FEATURES = (
    *("log_size", "size_affinity_interaction", "target_size_over_bag"),
    *("size_over_bystander", "merged_size_over_bystander"),
    *("size_distance", "target_size_distance", "merged_size_distance"),
)
LARGE_SOURCE_FEATURES = (
    *("size_over_main_component", "size_over_box_area", "target_affinity", "total_affinity"),
    *("target_best_buddies", "total_best_buddies", "size_over_target"),
    *("merged_size_over_capacity", "free_capacity"),
    *("border_ratio", "target_border_ratio", "merged_border_ratio"),
    *("root_missing_fraction", "bag_fill_fraction", "small_component_fraction"),
    *("min_closed_fraction", "second_closed_fraction", "mean_closed_fraction"),
    *("min_straight_fraction", "mean_straight_fraction", "fill_fraction", "core_fraction"),
    *("pending_match_density", "missing_neighbor_density"),
    *("component_size", "elongation", "size_over_largest"),
    *("target_min_closed_fraction", "target_mean_closed_fraction"),
    *("target_fill_fraction", "target_pending_match_density"),
)
SOURCE_FEATURES = (*_SOURCE_SIZE_FEATURES, *LARGE_SOURCE_FEATURES)

# From `confidence_features.compute_side_features`.
CONFIDENCE_FEATURES = (
    "is_matched",
    # Zero for an unmatched side.
    *("saturated_margin", "margin", "min_one_sided_margin", "score", "normalized_score"),
    *("min_loop_margin", "max_loop_margin", "min_other_margins", "max_other_margins"),
    *("is_within_component", "smaller_component_size"),
    *("connection_total_margin", "connection_mean_margin"),
    # Zero for a matched side.
    *("best_candidate_regret", "best_candidate_score", "is_on_border"),
    *("border_mean_regret", "border_occupancy"),
    # Of the side's piece, puzzle and bag.
    *("piece_total_margin", "component_size", "component_fraction", "largest_component_fraction"),
    *("puzzle_mean_margin", "puzzle_hole_fraction", "puzzle_size", "unplaced_fraction"),
    # Zero for a matched side.
    *("background_score", "side_length_ratio"),
)

# From `orientation_network.normalize_views`, for one pixel.
ORIENTATION_CHANNELS = ("standardized_luma", "luma", "blue_difference", "red_difference")
# From `orientation_logits.compute_orientation_features`.
ORIENTATION_FEATURES = ("is_landscape", *(f"mean_logit_zoom{zoom}" for zoom in (1, 2, 4, 10)))

# From `line_features.stack_feature_windows`: nine adjacent edges, then the entire axis.
_LINE_STATISTICS = (
    *("luma_step", "chroma_step", "smoothed_luma_step", "mean_absolute_step", "mean_signed_step"),
    *("step_curvature", "wide_luma_step", "near_peak", "far_peak"),
    *("max_section_peak", "min_section_peak", "gradient_change", "texture_change", "texture"),
    *("mean_luma_deviation", "max_luma_deviation", "chroma_deviation"),
)
SHEET_LINE_FEATURES = (
    *(
        f"{name}{offset:+d}"
        for offset in range(-4, 5)
        for name in (*_LINE_STATISTICS, "is_on_jpeg_block", "is_interior")
    ),
    *(f"{summary}_{name}" for summary in ("median", "high", "block") for name in _LINE_STATISTICS),
    *("log_sample_count", "log_line_length"),
)

# From `grid_ranking.compute_pair_features`: each axis's hypothesis, then their comparison.
_AXIS_FEATURES = (
    *("relative_score", "score", "span_score", "log_tile_count", "has_one_tile", "has_two_tiles"),
    *("log_pitch", "has_fractional_pitch", "has_jpeg_block_pitch", "has_gutter", "log_gutter"),
    *("has_remainder", "relative_remainder", "has_border_before", "has_border_after"),
    *("has_lines_before", "has_lines_after", "is_centered"),
    *("relative_lines_before", "relative_lines_after", "mean_cut_logit"),
    *("cut_fraction_above_0", "cut_fraction_above_4", "cut_fraction_above_9"),
    *("min_cut_logit", "max_cut_logit"),
    *("max_missed_logit", "log_missed_count", "log_strong_missed_count"),
    *("first_tile_background_fraction", "last_tile_background_fraction"),
)
SHEET_GRID_FEATURES = (
    *(f"{axis}_axis_{name}" for axis in ("first", "second") for name in _AXIS_FEATURES),
    *("has_equal_sizes", "has_similar_sizes", "has_equal_gutters", "has_similar_gutters"),
    "has_equal_tile_counts",
)

# The ink of the rows of an edge that make one position of the first layer.
SHRED_FEATURES = tuple(
    f"ink_row{row}_column{column}"
    for row in range(shred_network.STRIDE)
    for column in range(shred_network.DEPTH)
)
