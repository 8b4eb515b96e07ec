"""Parallel extraction of pieces from images, for the readers of photographs and shreds."""

from collections.abc import Callable
from typing import NamedTuple

from distjig.core.arrays import FloatArray, PixelArray
from distjig.execution.limits import get_core_count
from distjig.execution.threads import start_thread_engine
from distjig.inputs.decoding import ImageFile
from distjig.inputs.origins import Origin


class Detection(NamedTuple):
    """One piece of an image. `outline` is that of its `Origin`."""

    pixels: PixelArray
    outline: FloatArray | None
    is_usable: bool = True  # False for a region or file that must stay unplaced

    def map_outline(self, transform: Callable[[FloatArray], FloatArray]) -> Detection:
        """Return a copy with `transform` applied to the outline, if there is one."""
        return self if self.outline is None else self._replace(outline=transform(self.outline))


class ImageExtraction(NamedTuple):
    """The result for one image."""

    detections: list[Detection]  # the usable ones first
    icc_profile: bytes | None


class ExtractedPieces(NamedTuple):
    """The result for all images. The first four lists have one item per piece."""

    pieces: list[PixelArray]
    names: list[str]
    origins: list[Origin]
    icc_profiles: list[bytes | None]
    unusable_pieces: list[int]  # indices into the other lists


def extract_pieces[Parameters](
    files: list[ImageFile],
    extract_image: Callable[[ImageFile, Parameters], ImageExtraction],
    parameters: Parameters,
) -> ExtractedPieces:
    """Run `extract_image(file, parameters)` on threads, and concatenate the results in order."""
    extracted = ExtractedPieces([], [], [], [], [])
    with start_thread_engine(get_core_count()) as engine:
        results = engine.map_tasks(extract_image, ((file, parameters) for file in files))
        for file, (detections, icc_profile) in zip(files, results, strict=True):
            extracted.names.extend(_make_piece_names(file.name, detections))
            for detection in detections:
                if not detection.is_usable:
                    extracted.unusable_pieces.append(len(extracted.pieces))
                extracted.pieces.append(detection.pixels)
                extracted.origins.append(Origin(file.name, detection.outline))
                extracted.icc_profiles.append(icc_profile)
    return extracted


def _make_piece_names(file_name: str, detections: list[Detection]) -> list[str]:
    """Return one name per detection. Usable pieces' names do not depend on the unusable ones."""
    if len(detections) == 1:
        return [file_name]
    usable_count = sum(detection.is_usable for detection in detections)
    names = [f"{file_name}:t{index}" for index in range(usable_count)]
    leftovers = [f"{file_name}:leftover{index}" for index in range(len(detections) - usable_count)]
    return ([file_name] if usable_count == 1 else names) + leftovers
