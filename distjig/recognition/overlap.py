"""Recognition of overlapping patches from their pixels."""

from dataclasses import replace

from distjig.core.text import InformationalRemark
from distjig.execution.engine import Engine
from distjig.inputs.pieces import PieceSet
from distjig.recognition.overlap_cropping import crop_to_strides
from distjig.recognition.overlap_registration import estimate_variable_overlap
from distjig.recognition.overlap_strides import collect_stride_votes, select_strides


def detect_overlap(engine: Engine, pieces: PieceSet) -> PieceSet:
    """Return `pieces` with their `overlap`, or unchanged if they do not overlap.

    With a constant overlap, they are cropped so that neighbors abut. With a variable one they stay
    uncropped, for `build_registration_measure`.
    """
    if pieces.are_shreds or pieces.count == 1:
        return pieces
    votes = collect_stride_votes(engine, pieces)
    if votes and (strides := select_strides(votes)):
        return crop_to_strides(_record_overlap(pieces, strides), strides)
    if variable := estimate_variable_overlap(engine, pieces):
        return replace(_record_overlap(pieces, variable.strides), overlap_jitter=variable.jitter)
    return pieces


def _record_overlap(pieces: PieceSet, strides: tuple[int, int]) -> PieceSet:
    """Return `pieces` with the `overlap` of the input's pieces, which include the margin."""
    overlap_y, overlap_x = (
        size + 2 * pieces.margin - stride if stride < size else 0
        for size, stride in zip(pieces.size, strides, strict=True)
    )
    # The digest is part of the checkpoint key.
    digest = pieces.digest and f"{pieces.digest}-{overlap_x}x{overlap_y}"
    return replace(pieces, overlap=(overlap_x, overlap_y), digest=digest)


def describe_overlap(pieces: PieceSet) -> list[str]:
    """Return the summary's sentence about the overlap, if there is one."""
    overlap_x, overlap_y = pieces.overlap
    if not (overlap_x or overlap_y):
        return []
    qualifier = "about " if pieces.overlap_jitter else ""
    remark = f"Adjacent pieces overlap by {qualifier}{overlap_x} px in x and {overlap_y} px in y."
    return [InformationalRemark(remark)]
