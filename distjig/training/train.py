"""`distjig.train`: validate the arguments, read the images, and start a training run."""

import importlib.util
from pathlib import Path

from PIL import Image, ImageFont

from distjig.config.options import check_number
from distjig.core.errors import DistjigError, InputError, is_disk_full
from distjig.core.progress import Progress
from distjig.core.terminal import open_progress
from distjig.execution.memory import require_memory
from distjig.models.manifest import MODELS
from distjig.models.seam_model import read_model
from distjig.storage.output_directory import OutputDirectory
from distjig.storage.paths import PathLike, expand_local_path
from distjig.synthetic.source_images import ImageInputs, read_source_images
from distjig.synthetic.text import list_default_fonts

DEFAULT_STEPS = 1000  # of the seam model alone
MIN_IMAGE_SIZE = 64  # pixels
FONT_SUFFIXES = (".ttf", ".otf", ".ttc")
_WEIGHT_FILES = rf"({'|'.join(MODELS)})\.npz"


def train(
    pictures: ImageInputs,
    out: PathLike,
    *,
    steps: int | None = None,
    damage_steps: int = 0,
    fonts: PathLike | None = None,
    from_scratch: bool = False,
    all_models: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool | Progress | None = None,
) -> Path:
    """Fit the seam model to `pictures`, for `solve(model=out)`, or train all models. Return `out`.

    Progress is saved every 30 seconds, and the same call resumes an interrupted run.

    Parameters
    ----------
    out
        The model file or, with `all_models`, the directory of the weight files.
    steps
        The batches of undamaged pieces for the network "clean"; 1000 by default. With
        `all_models`, an upper bound on each recipe's steps and on its generated bags or pages.
    damage_steps
        The batches of degraded pieces for each other network. With 0 they stay as shipped.
    fonts
        A directory of fonts. If given, some degraded batches are cut from generated pages and
        drawings. With `all_models` there always are such batches, by default in Matplotlib's fonts.
    from_scratch
        Whether to start from random weights, and keep nothing of the shipped model.
    all_models
        Whether to train every model of the package from scratch, on a GPU if PyTorch sees one.
        The `pictures` must then be upright.
    """
    check_number("--damage-steps", damage_steps, 0, whole=True)
    if steps is not None:
        can_skip_clean = damage_steps and not from_scratch
        check_number("--steps", steps, 0 if can_skip_clean else 1, whole=True)
    check_number("--seed", seed, 0, whole=True)
    path = expand_local_path(out)
    if all_models:
        if damage_steps:
            raise InputError(
                f"`damage_steps` (--damage-steps) must be 0 with `all_models` (--all); got "
                f"{damage_steps}. Use `steps` (--steps) to bound every recipe."
            )
        with OutputDirectory(path, _WEIGHT_FILES, "seam.npz", overwrite) as directory:
            photos = _read_photos(pictures)
            font_files = _list_fonts(fonts) or list_default_fonts()
            _require_pytorch()
            from distjig.training.runs import RunInputs, train_all_models

            with open_progress(progress) as reporter:
                train_all_models(RunInputs(photos, font_files, seed), directory, steps, reporter)
        return path
    _prepare_model_path(path, overwrite)
    photos = _read_photos(pictures)
    font_files = _list_fonts(fonts)
    _require_pytorch()
    from distjig.training.runs import RunInputs, train_seam_file

    inputs = RunInputs(photos, font_files, seed)
    steps = DEFAULT_STEPS if steps is None else steps
    with open_progress(progress) as reporter:
        train_seam_file(inputs, path, steps, damage_steps, from_scratch, reporter)
    return path


def _require_pytorch() -> None:
    """Raise unless PyTorch is installed. It is imported only after the arguments are checked."""
    if importlib.util.find_spec("torch") is None:
        raise DistjigError("Training needs PyTorch. Install it with `pip install torch`.")


def _list_fonts(directory: PathLike | None) -> list[Path]:
    if directory is None:
        return []
    files = sorted(expand_local_path(directory).rglob("*"))
    fonts = [file for file in files if file.suffix.lower() in FONT_SUFFIXES]
    if not fonts:
        raise InputError(
            f"`fonts` (--fonts) must be a directory with .ttf, .otf or .ttc files; got {directory}."
        )
    for font in fonts:
        try:
            ImageFont.truetype(font)
        except OSError:
            raise InputError(f"{font} cannot be read as a font. Remove it.") from None
    return fonts


def _prepare_model_path(path: Path, overwrite: bool) -> None:
    """Check that the model file `path` may be written, and create its directory."""
    if path.exists():
        if not overwrite:
            raise InputError(f"{path} exists. Pass --overwrite to replace it.")
        read_model(path)  # only a model file may be replaced
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        error_type = DistjigError if is_disk_full(error) else InputError
        raise error_type(f"Cannot write {path}: {error.strerror}.") from None


def _read_photos(pictures: ImageInputs) -> list[Image.Image]:
    photos = []
    required_bytes = 0
    for name, pixels in read_source_images(pictures):
        height, width, _ = pixels.shape
        if min(height, width) < MIN_IMAGE_SIZE:
            raise InputError(
                f"{name} is too small to train on: {width} × {height} px. Each side must have at "
                f"least {MIN_IMAGE_SIZE} px."
            )
        required_bytes += 2 * pixels.size
        require_memory(required_bytes, "Holding the pictures", "Train on fewer or smaller ones.")
        photos.append(Image.fromarray(pixels))
    return photos
