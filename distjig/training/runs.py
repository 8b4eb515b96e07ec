"""The two kinds of training run: a seam model file, and a directory with all models."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from distjig.core.progress import Progress
from distjig.models.manifest import MODELS, list_training_order
from distjig.models.registry import get_weights_path, use_weights_directory, write_weights
from distjig.models.seam_model import CLEAN, FALLBACK_NETWORKS, read_model, write_model
from distjig.pipeline.checkpoints import compute_checkpoint_key
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import translate_write_errors
from distjig.training.checkpoint import TrainingCheckpoint, build_other_run_error
from distjig.training.context import TrainingContext, select_device
from distjig.training.recipes.seam import fit_networks, initialize_network

_RUN_PREFIX = "training-"  # followed by the run's key, in the output's work directory


class RunInputs(NamedTuple):
    """The data of a run."""

    photos: Sequence[Image.Image]
    fonts: Sequence[Path]
    seed: int

    def compute_key(self, *settings: object) -> str:
        """Return a hash of the build, these inputs and further `settings`."""
        thumbnails = [np.asarray(photo.reduce(8)) for photo in self.photos]
        font_names = [font.name for font in self.fonts]
        return compute_checkpoint_key((self.seed, font_names, *settings), thumbnails)


def train_seam_file(
    inputs: RunInputs,
    path: Path,
    steps: int,
    damage_steps: int,
    from_scratch: bool,
    progress: Progress,
) -> None:
    """Train the seam model on the CPU, and write it to `path`. See `distjig.train`."""
    key = inputs.compute_key(steps, damage_steps, from_scratch)
    checkpoint = TrainingCheckpoint(path.with_name(f"{path.name}.unfinished"), key)
    context = TrainingContext(*inputs, progress, checkpoint)
    if from_scratch:
        networks = {CLEAN: initialize_network(inputs.seed)}
    else:
        shipped_model = read_model()
        networks = {name: shipped_model[name] for name in shipped_model.networks}
    model = fit_networks(context, networks, steps, damage_steps * len(FALLBACK_NETWORKS))
    write_model(model, path)
    checkpoint.path.unlink(missing_ok=True)


def train_all_models(
    inputs: RunInputs, output: OutputDirectory, max_steps: int | None, progress: Progress
) -> None:
    """Run each recipe with the new weights of its dependencies, and commit all files together."""
    key = inputs.compute_key(max_steps)
    run_directory = _open_run_directory(output, key)
    device = select_device()
    progress.report_message(f"Training {len(MODELS)} models on the device {device}.")
    with use_weights_directory(run_directory):
        for name in list_training_order():
            if get_weights_path(name).exists():
                progress.report_message(f"{name}: restored from an earlier run.")
                continue
            checkpoint = TrainingCheckpoint(run_directory / f"{name}.unfinished", key)
            context = TrainingContext(*inputs, progress, checkpoint, device, max_steps)
            run_recipe = pkgutil.resolve_name(MODELS[name].recipe)
            write_weights(run_recipe(context), get_weights_path(name))
    with output.stage_files() as staging_directory:
        for name in MODELS:
            path = get_weights_path(name, run_directory)
            (staging_directory / path.name).write_bytes(path.read_bytes())


def _open_run_directory(output: OutputDirectory, key: str) -> Path:
    """Return the directory of this run's progress. Another run's progress is never deleted."""
    work_directory = Path(output.work_directory.path)
    run_directory = work_directory / f"{_RUN_PREFIX}{key}"
    for directory in work_directory.glob(f"{_RUN_PREFIX}*"):
        if directory != run_directory and any(directory.iterdir()):
            raise build_other_run_error(directory)
    with translate_write_errors(output.work_directory):
        run_directory.mkdir(exist_ok=True)
    return run_directory
