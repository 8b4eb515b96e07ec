"""Runs the first stages of a solve, for scripts that need intermediate results."""

from itertools import chain

from distjig.config.options import Options
from distjig.core.arrays import PixelArray
from distjig.execution.engine import Engine
from distjig.inputs.bag import Bag
from distjig.inputs.pieces import PieceSet
from distjig.models.seam_model import read_model
from distjig.pipeline.methods import get_method
from distjig.pipeline.runner import run_stage
from distjig.pipeline.stage import SolveContext


def run_stages_through(engine: Engine, pixels: PixelArray, last_stage: str) -> SolveContext:
    """Run the default method on `pixels`, up to and including the stage named `last_stage`."""
    _, height, width, _ = pixels.shape
    pieces = PieceSet(len(pixels), (height, width), pixels.__getitem__)
    context = SolveContext(engine, Bag.from_pixels(pixels), pieces, read_model(), Options())
    stages = list(chain.from_iterable(get_method("default").values()))
    last_index = [stage.name for stage in stages].index(last_stage)
    for stage in stages[: last_index + 1]:
        if stage.condition(context):
            run_stage(context, stage)
    return context
