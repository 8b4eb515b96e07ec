"""The driver's choice of the rotation that makes each puzzle upright."""

import numpy as np

from distjig.assembly.partitioning import pack_into_partitions
from distjig.core.geometry import reduce_per_piece
from distjig.core.layout import Layout
from distjig.execution.engine import Engine
from distjig.inputs.pieces import PieceSet
from distjig.postprocess.orientation_logits import predict_puzzle_rotations
from distjig.postprocess.orientation_votes import count_rotation_votes, detect_upright_input
from distjig.search.store import BestMatches

# Best-match probability that one side of a voting piece must exceed. A textureless piece fits in
# every rotation, so its rotation carries no information.
MIN_VOTER_PROBABILITY = 0.5
# Fixed cost of each distinct puzzle shape, in pieces. Puzzles of one shape are batched.
PIECES_PER_SHAPE_OVERHEAD = 2000


def orient_puzzles(
    engine: Engine,
    pieces: PieceSet,
    layout: Layout,
    best_matches: BestMatches,
    rotation_step: int,
    shape: tuple[int, int] | None,
) -> Layout:
    """Return `layout` with each puzzle rotated upright.

    A puzzle whose input pieces were not rotated keeps their orientation. The orientation network
    decides for the others, among the rotations that agree with `shape` (rows, columns), if given.
    """
    if rotation_step == 4 or layout.puzzle.max() < 0:
        return layout
    is_voter = reduce_per_piece(np.maximum, best_matches.probability) > MIN_VOTER_PROBABILITY
    votes = count_rotation_votes(layout, is_voter, rotation_step)
    is_upright = detect_upright_input(votes)

    sizes = layout.count_pieces()
    _, size_index, puzzles_per_size = np.unique(sizes, return_inverse=True, return_counts=True)
    overhead = PIECES_PER_SHAPE_OVERHEAD // puzzles_per_size[size_index]
    partitions = pack_into_partitions(
        np.where(is_upright[layout.puzzle], -1, layout.puzzle),
        work=np.where(is_upright, 0, sizes + overhead),
    )
    jobs = ((pieces, indices, layout.take_pieces(indices), rotation_step) for indices in partitions)
    logits = np.zeros(votes.shape, np.float32)
    for puzzles, puzzle_logits in engine.map_tasks(predict_puzzle_rotations, jobs):
        logits[puzzles] = puzzle_logits

    if shape and rotation_step == 1:
        row_count, col_count = layout.compute_shapes().T
        agreement = np.sign(col_count - row_count) * np.sign(shape[1] - shape[0])
        logits[agreement > 0, 1::2] = -np.inf
        logits[agreement < 0, 0::2] = -np.inf
    rotation_index = np.where(is_upright, votes.argmax(1), logits.argmax(1))
    return layout.rotate_puzzles(rotation_step * rotation_index)
