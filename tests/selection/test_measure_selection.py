"""Detection of a bag's degradation, and selection of the network for it."""

from pathlib import Path

import matplotlib
import numpy as np
import pytest
from helpers import LAKE, OTTERS, crop_photo
from PIL import Image

import distjig
from distjig.models.seam_model import SeamModel, prune_mixture, read_model, write_model
from distjig.selection import measure_selection, probes
from distjig.synthetic.drawings import DrawingGenerator

FONT_PATH = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def detect_degradation(bag, **options):
    return distjig.solve(bag.pixels, **options).run["condition"]


def solve_and_score(bag):
    """Return the detected degradation and the neighbor accuracy."""
    solution = distjig.solve(bag.pixels)
    return solution.run["condition"], distjig.score(solution, bag).summary["neighbour"]


def test_wide_erosion_is_detected_in_nine_pieces():
    image = np.asarray(Image.fromarray(crop_photo(OTTERS, 14, 14)).resize((225, 225)))
    bag = distjig.mix(image, piece_size=75, erode=5, jitter=True, rotate=False)
    assert detect_degradation(bag, rotate=False) == "worn"


def test_uneven_exposure_is_detected():
    degradation, accuracy = solve_and_score(distjig.mix(crop_photo(OTTERS, 12, 14), exposure=0.2))
    assert degradation == "uneven"
    assert accuracy > 0.95


def test_page_of_text_is_detected():
    generator = DrawingGenerator([FONT_PATH], [], np.random.default_rng(3))
    page = np.asarray(generator.draw_page())[:448, :560]
    assert detect_degradation(distjig.mix(page, piece_size=56)) == "drawn"


@pytest.mark.parametrize(("piece_size", "row_count"), [(8, 3), (16, 4), (56, 6)])
def test_overconfident_network_is_not_selected_for_a_clean_bag(piece_size, row_count):
    bag = distjig.mix(crop_photo(LAKE, row_count, row_count + 1), piece_size=piece_size)
    assert detect_degradation(bag) == "clean"


def test_two_simultaneous_degradations_are_detected():
    bag = distjig.mix(crop_photo(OTTERS, 12, 14), erode=1, noise=4)
    degradation, accuracy = solve_and_score(bag)
    assert degradation in ("mixed", "worn", "noisy")
    # The shipped networks cannot reach 0.9 here. Measured neighbor accuracy: 0.78 (0.73 to 0.78
    # over four shuffles); 0.75 if the classifier predicts only "worn", 0.72 for "noisy", 0.68 for
    # "mixed" and 0.64 for "clean". The bound therefore fails if the degradation is not detected.
    assert accuracy > 0.7


def test_degradation_is_detected_from_samples_of_a_larger_bag(monkeypatch):
    monkeypatch.setattr(probes, "MAX_UNSAMPLED_PIECES", 100)
    monkeypatch.setattr(probes, "SAMPLE_SIZE_RANGE", (100, 200))
    images = [crop_photo(OTTERS, 12, 14), crop_photo(LAKE, 12, 14)]
    assert detect_degradation(distjig.mix(images)) == "clean"
    assert detect_degradation(distjig.mix(images, exposure=0.2)) == "uneven"


def test_classifier_uses_jpeg_quantization_tables(tmp_path, monkeypatch):
    jpeg_features = []

    def record_features(side_features, bag_features):
        jpeg_features.append(bag_features[-1])
        return {"clean": 1}

    monkeypatch.setattr(measure_selection, "predict_degradation_mixture", record_features)
    for name, quality in [("a.png", 0), ("b.jpg", 95), ("c.jpg", 60)]:
        Image.fromarray(crop_photo(LAKE, 3, 3)).save(tmp_path / name, quality=quality)
        distjig.solve(tmp_path / name, piece_size=28)
    assert 0 == jpeg_features[0] < jpeg_features[1] < jpeg_features[2]


def test_pruning_keeps_the_mixed_network_only_for_two_kinds_of_degradation():
    assert prune_mixture({"jpeg": 0.7, "mixed": 0.25, "noisy": 0.05}) == {"jpeg": 1}
    assert set(prune_mixture({"worn": 0.4, "eroded": 0.4, "mixed": 0.2})) == {"worn", "eroded"}
    mixture = {"worn": 0.4, "noisy": 0.3, "mixed": 0.3}
    assert set(prune_mixture(mixture)) == set(mixture)


def test_loop_counts_override_a_wrong_classification(monkeypatch):
    monkeypatch.setattr(
        measure_selection, "predict_degradation_mixture", lambda *_: {"clean": 0.0, "gapped": 1.0}
    )
    assert detect_degradation(distjig.mix(crop_photo(LAKE, 14, 20))) == "clean"


def test_model_with_fewer_networks_uses_the_most_similar_one(tmp_path):
    shipped = read_model()
    path = tmp_path / "model.npz"
    networks = {name: shipped[name] for name in ("clean", "worn", "noisy", "jpeg")}
    write_model(SeamModel(networks), path)
    bag = distjig.mix(crop_photo(OTTERS, 6, 7, 56), piece_size=56, erode=4)
    assert read_model(path).restrict_mixture({"slipped": 0.6, "jpeg": 0.4}) == {"worn": 1}
    assert detect_degradation(bag, model=path) == "worn"
