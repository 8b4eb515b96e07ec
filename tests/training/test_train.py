"""`distjig.train`, for the seam model alone and for all models."""

import shutil

import numpy as np
import pytest
from helpers import LAKE, OTTERS, crop_photo, run_cli

import distjig
from distjig.core.progress import Progress
from distjig.models import registry
from distjig.models.layers import run_binary_classifier
from distjig.models.manifest import MODELS
from distjig.models.registry import get_weights_path, read_weights, use_weights_directory
from distjig.models.seam_model import DEGRADATIONS, read_model


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)  # beside other tests, more threads only wait for each other
    return torch


@pytest.fixture
def frequent_saves(torch, monkeypatch):
    monkeypatch.setattr("distjig.training.checkpoint.SAVE_INTERVAL_SECONDS", 0)


class StepCounter(Progress):
    """Counts the steps of each stage, and interrupts after `stop_step` steps of `stop_stage`."""

    def __init__(self, stop_stage=None, stop_step=None):
        self.stop_point = (stop_stage, stop_step)
        self.step_counts = {}

    def begin_stage(self, stage, total=None):
        self.stage = stage
        self.step_counts.setdefault(stage, 0)

    def advance_steps(self, steps=1):
        self.step_counts[self.stage] += steps
        if (self.stage, self.step_counts[self.stage]) == self.stop_point:
            raise KeyboardInterrupt


def test_model_trained_from_scratch_solves_a_bag(torch, tmp_path, bag):
    images = [crop_photo(LAKE, 14, 20), crop_photo(OTTERS, 14, 20)]
    path = distjig.train(images, tmp_path / "model.npz", steps=50, from_scratch=True)
    assert distjig.score(distjig.solve(bag.pixels, model=path), bag).summary["neighbour"] > 0.9
    with pytest.raises(distjig.InputError, match="--overwrite"):
        distjig.train(images, path)


def test_resumed_training_gives_the_weights_of_an_uninterrupted_one(frequent_saves, tmp_path):
    path = tmp_path / "model.npz"
    options = {"steps": 3, "damage_steps": 1, "from_scratch": True}
    with pytest.raises(KeyboardInterrupt):
        counter = StepCounter("training on clean pieces", 2)
        distjig.train(crop_photo(LAKE), path, **options, progress=counter)
    with pytest.raises(distjig.InputError, match="other pictures or options"):
        distjig.train(crop_photo(OTTERS), path, **options)
    counter = StepCounter()
    distjig.train(crop_photo(LAKE), path, **options, progress=counter)
    assert sum(counter.step_counts.values()) == 11
    assert list(tmp_path.iterdir()) == [path]
    assert set(read_model(path).networks) == set(DEGRADATIONS)
    expected = distjig.train(crop_photo(LAKE), tmp_path / "expected.npz", **options)
    np.testing.assert_equal(read_weights(path), read_weights(expected))


def test_overwrite_replaces_only_a_model_file(npy):
    with pytest.raises(distjig.InputError, match="not a seam model"):
        distjig.train(crop_photo(LAKE), npy, overwrite=True)


def test_fonts_are_validated_before_training(tmp_path):
    with pytest.raises(distjig.InputError, match="must be a directory with"):
        distjig.train(crop_photo(LAKE), tmp_path / "model.npz", fonts=tmp_path)
    (tmp_path / "broken.ttf").write_text("no font")
    with pytest.raises(distjig.InputError, match="cannot be read as a font"):
        distjig.train(crop_photo(LAKE), tmp_path / "model.npz", fonts=tmp_path)


@pytest.mark.parametrize("is_clean", [True, False])
def test_untrained_networks_stay_as_shipped(torch, tmp_path, is_clean):
    options = {"steps": int(is_clean), "damage_steps": int(not is_clean)}
    path = distjig.train(crop_photo(LAKE), tmp_path / "model.npz", **options)
    shipped = read_model().to_arrays()
    trained = read_model(path).to_arrays()
    changed = {name.split("/")[0] for name in shipped if (shipped[name] != trained[name]).any()}
    assert changed == {"clean"} if is_clean else changed and "clean" not in changed


def test_all_rejects_damage_steps(tmp_path):
    result = run_cli("train", "--all", "photos", "-o", tmp_path / "out", "--damage-steps", 1)
    assert result.returncode == 2
    assert "(--damage-steps) must be 0 with `all_models` (--all)" in result.stderr


def test_all_does_not_replace_files_that_it_did_not_write(tmp_path):
    shutil.copy(get_weights_path("source"), tmp_path)
    with pytest.raises(distjig.InputError, match="not written by distjig"):
        distjig.train(crop_photo(LAKE), tmp_path, all_models=True, overwrite=True)


def describe_arrays(path):
    return {name: (values.shape, values.dtype) for name, values in read_weights(path).items()}


@pytest.mark.slow
def test_all_models_train_resume_and_solve(frequent_saves, tmp_path, bag, monkeypatch):
    directory = tmp_path / "weights"
    images = [crop_photo(LAKE, 14, 20), crop_photo(OTTERS, 14, 20)]
    loaded_paths = []

    def record_path(path):
        loaded_paths.append(path)
        return read_weights(path)

    def train_all(counter=None, **options):
        distjig.train(images, directory, all_models=True, steps=2, progress=counter, **options)

    # Two steps from random weights would give no matches for the later recipes to learn from.
    clean_network = read_model()["clean"]
    monkeypatch.setattr("distjig.training.recipes.seam.initialize_network", lambda _: clean_network)
    monkeypatch.setattr(registry, "read_weights", record_path)
    counters = [
        StepCounter("generating degradation examples", 1),
        StepCounter("training source", 1),
        StepCounter(),
    ]
    for counter in counters[:2]:
        with pytest.raises(KeyboardInterrupt):
            train_all(counter)
    assert not directory.exists()
    with pytest.raises(distjig.InputError, match="other pictures or options"):
        train_all(seed=1, overwrite=True)
    train_all(counters[2])

    # Each step of each stage ran exactly once, and no recipe loaded a shipped model.
    stages = set().union(*(counter.step_counts for counter in counters))
    for stage in stages:
        assert sum(counter.step_counts.get(stage, 0) for counter in counters) == 2, stage
    assert {path.stem for path in loaded_paths} == {
        name for spec in MODELS.values() for name in spec.dependencies
    }
    assert all(path.is_relative_to(tmp_path) for path in loaded_paths)
    assert list(tmp_path.iterdir()) == [directory]
    for name in MODELS:
        path = get_weights_path(name, directory)
        assert describe_arrays(path) == describe_arrays(get_weights_path(name))
        assert all(np.isfinite(values).all() for values in read_weights(path).values())
    with pytest.raises(distjig.InputError, match="--overwrite"):
        train_all()

    with use_weights_directory(directory):
        solution = distjig.solve(bag.pixels)
    assert directory / "confidence.npz" in loaded_paths
    assert distjig.score(solution, bag).summary["neighbour"] > 0.5


def test_classifier_without_examples_predicts_even_odds(torch, tmp_path):
    from distjig.training.binary_classifier import fit_binary_classifier
    from distjig.training.checkpoint import TrainingCheckpoint
    from distjig.training.context import TrainingContext
    from distjig.training.loop import collect_examples

    context = TrainingContext([], [], 0, Progress(), TrainingCheckpoint(tmp_path / "state", ""))
    examples = collect_examples(context, "examples", 2, lambda *_: [{"label": np.zeros(0)}])
    weights = fit_binary_classifier(context, "source", examples, 16, 1e-4)
    assert run_binary_classifier(np, weights, np.ones((1, 39))) == [0]


def test_orientation_recipe_weights_only_the_informative_zoom_level(torch):
    from distjig.training.recipes.orientation import fit_combination

    features = np.random.default_rng(0).normal(size=(400, 4, 5))
    features[:, 0, 2] += 2
    combination = fit_combination(features, np.full(400, 1 / 400))
    assert combination["zoom_weights"][1] > 1.5
    assert 0 < np.delete(combination["zoom_weights"], 1).min() <= 0.3
    assert abs(combination["landscape_logit"]) < 0.3
