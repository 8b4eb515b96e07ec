"""Every column, key and layer name that appears in users' files, as literals.

Writers take their names from here, never from the fields of internal classes, so that renaming a
field cannot change a file format. `docs/formats.md` describes the meanings.
"""

FORMAT_VERSION = 1

# The output of `solve`.
CELL_COLUMNS = ("puzzle", "row", "col", "rotation")
MIRRORED_COLUMN = "mirrored"  # optional in pins, in a truth and in placements to score
SIDE_NAMES = ("top", "right", "bottom", "left")
PLACEMENTS_COLUMNS = (
    "piece",
    "name",
    *CELL_COLUMNS,
    "confidence",
    "source",
    "mirrored",
    "duplicate_of",
)
PUZZLES_COLUMNS = (
    "puzzle",
    "pieces",
    "rows",
    "cols",
    "holes",
    "confidence",
    "doubtful",
    "source",
    "fragment",
)
BUDDIES_COLUMNS = ("piece", *SIDE_NAMES)
SEGMENTS_COLUMNS = ("piece", "segment", "row", "col", "rotation", "stitching")
OVERLAPS_COLUMNS = ("segment", "other", "overlap", "similarity")
CLUSTERS_COLUMNS = ("segment", "pieces", "cluster")
CANDIDATES_COLUMNS = ("side", "partner", "score")
OUTLINES_COLUMNS = ("piece", "file", "x", "y")

# `run.json`.
STAGE_GROUPS = ("compatibility", "segmentation", "stitching", "clustering", "assembly")
TIMING_KEYS = ("seconds", "driver_seconds", "work_seconds", "chain_seconds")
INPUT_KEYS = ("source", "pieces", "height", "width", "notes")
OPTION_KEYS = (
    "rotate",
    "puzzles",
    "shape",
    "seed",
    "method",
    "measure",
    "model",
    "clustering",
    "stitching",
    "constants",
    "candidates",
)
RUN_KEYS = (
    "format_version",
    "input",
    "options",
    "versions",
    "engine",
    "workers",
    "condition",
    "margin",
    "overlap",
    "resumed",
    "stages",
    "substages",
    "total",
    "counts",
    "remarks",
    "informational_remarks",
)

# The names of `--constant`, which are also keys of `run.json` and columns of a batch.
CONSTANT_TYPES: dict[str, type] = {
    "smallest_segment": int,
    "segment_share": float,
    "stitching_cell": int,
    "stitching_depth": int,
    "mini_assembly": int,
    "least_similarity": float,
    "new_board": float,
}

# The output of `mix`, and its degradations, which are also keys of a suite and columns of a batch.
PIECES_COLUMNS = ("piece", "name", "pixels")
TRUTH_COLUMNS = ("piece", "name", *CELL_COLUMNS, "picture", MIRRORED_COLUMN)
DEGRADATION_TYPES: dict[str, type] = {
    "drop": float,
    "erode": int,
    "jitter": bool,
    "exposure": float,
    "noise": float,
    "sheet_jpeg": int,
    "tile_jpeg": int,
    "table": bool,
    "mirror": bool,
    "overlap": int,
    "duplicates": float,
    "normalize": bool,
}

# `inputs.parquet` of `solve --each`.
INPUTS_COLUMN_TYPES: dict[str, type] = {
    "input": str,
    "path": str,
    "status": str,
    "error": str,
    "pieces": int,
    "puzzles": int,
    "leftovers": int,
    "doubtful": bool,
    "remarks": str,
    "from_earlier_run": bool,
}

# The output of `bench`. Both of its Parquet tables have the run's identity and all its settings.
BAG_SETTING_TYPES: dict[str, type] = {
    "piece_size": str,
    "fit": str,
    "rotate": bool,
    **DEGRADATION_TYPES,
    "hide_size": bool,
    "least_pieces": int,
}
METHOD_SETTING_TYPES: dict[str, type] = {
    "algorithm": str,
    "measure": str,
    "model": str,
    "command": str,
    "clustering": str,
    "stitching": bool,
    "give_count": bool,
    "give_shape": bool,
    **CONSTANT_TYPES,
}
_RUN_IDENTITY_TYPES: dict[str, type] = {
    "bag": int,
    "group": str,
    "method": str,
    "pictures": int,
    "status": str,
}
_RUN_SETTING_TYPES: dict[str, type] = {
    "group_name": str,
    "method_name": str,
    **BAG_SETTING_TYPES,
    **METHOD_SETTING_TYPES,
}
BAGS_COLUMN_TYPES: dict[str, type] = {
    **_RUN_IDENTITY_TYPES,
    "error": str,
    "seed": int,
    "pieces": int,
    "puzzles": int,
    "count_error": int,
    "leftovers": int,
    "direct": float,
    "edas": float,
    "sedas": float,
    "enas": float,
    "perfect": float,
    "neighbour": float,
    "precision": float,
    "buddy_density": float,
    "wrong_interior_buddies": int,
    "wrong_border_buddies": int,
    "seconds": float,
    "seconds_compatibility": float,
    "seconds_segmentation": float,
    "seconds_stitching": float,
    "seconds_clustering": float,
    "seconds_assembly": float,
    "gigabytes": float,
    "versions": str,
    **_RUN_SETTING_TYPES,
}
PICTURES_COLUMN_TYPES: dict[str, type] = {
    **_RUN_IDENTITY_TYPES,
    "picture": str,
    "pieces": int,
    "puzzle": int,
    "direct": float,
    "edas": float,
    "sedas": float,
    "enas": float,
    "perfect": bool,
    **_RUN_SETTING_TYPES,
}
BATCH_KEYS = ("format_version", "engine", "workers", "seconds", "suite", "data", "metric")

# A model file has an array "CONDITION/LAYER" for each of its conditions and each of these layers.
SEAM_CONDITIONS = (
    "clean",
    "jpeg",
    "worn",
    "noisy",
    "drawn",
    "eroded",
    "mixed",
    "uneven",
    "gapped",
    "slipped",
    "rough",
)
SEAM_LAYERS = (
    "enter",
    "skip",
    "context",
    "mix0",
    "mix1",
    "mix2",
    "offset0",
    "offset1",
    "offset2",
    "return0",
    "return1",
    "return2",
    "local",
    "whole",
    "tails",
    "key",
)
