"""Generated bags, solved up to a stage of the default method, whose results are training data."""

from collections.abc import Callable
from itertools import chain

from numpy.random import Generator

from distjig.config.options import Options
from distjig.core.layout import Layout
from distjig.core.progress import Progress
from distjig.execution.startup import start_engine
from distjig.inputs.bag import Bag
from distjig.inputs.pieces import PieceSet
from distjig.models.seam_model import read_model
from distjig.pipeline.ingestion import run_with_pieces
from distjig.pipeline.methods import DEFAULT_METHOD
from distjig.pipeline.runner import run_stage
from distjig.pipeline.stage import SolveContext
from distjig.pipeline.timing import StageTimer
from distjig.synthetic.bags import LabeledBag, generate_bag, generate_printed_bag
from distjig.training.context import TrainingContext
from distjig.training.loop import Examples

BAG_COUNT = 900
PRINTED_BAG_INTERVAL = 10
HUGE_BAG_INTERVAL = 15


def generate_training_bag(context: TrainingContext, index: int, rng: Generator) -> LabeledBag:
    """Return the bag number `index`."""
    if index % PRINTED_BAG_INTERVAL == 0:
        return generate_printed_bag(context.fonts, rng)
    is_huge = (index + 1) % HUGE_BAG_INTERVAL == 0
    return generate_bag(context.photos, context.fonts, is_huge, rng)


def list_stage_names() -> list[str]:
    """Return the names of the default method's stages, in order."""
    return [stage.name for stage in chain(*DEFAULT_METHOD.values())]


def extract_examples(
    labeled_bag: LabeledBag,
    last_stage: str,
    extract: Callable[[SolveContext, Layout], list[Examples]],
) -> list[Examples]:
    """Run the stages up to and including `last_stage`, and return `extract(context, truth)`.

    The stages use the models of the registry's active directory, and do not see the truth.
    """
    stages = list(chain(*DEFAULT_METHOD.values()))[: list_stage_names().index(last_stage) + 1]
    bag = Bag.from_pixels(labeled_bag.pixels)
    options = Options(rotate=labeled_bag.is_rotated)
    with start_engine("local", None, None) as engine:

        def solve_pieces(pieces: PieceSet) -> list[Examples]:
            context = SolveContext(engine, bag, pieces, read_model(), options)
            for stage in stages:
                if stage.condition(context):
                    run_stage(context, stage)
            return extract(context, labeled_bag.truth)

        return run_with_pieces(engine, bag, False, StageTimer(engine, Progress()), solve_pieces)
