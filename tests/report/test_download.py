"""The report's Save button downloads the entire image, under a name that no result file has."""

import numpy as np
import pytest
from browser import needs_browser, open_page
from helpers import OTTERS, crop_photo, make_shuffled_sheet
from PIL import Image
from scans import make_page_strips

import distjig
from distjig.report import atlas

pytestmark = needs_browser
IMAGE = crop_photo(OTTERS, 12, 18)[:335, :503]  # odd lengths put the center between pixels


def make_sheet_with_border(_):
    return make_shuffled_sheet(IMAGE, 40, 40)


def make_sheet_with_partial_tiles(_):
    sheet = make_shuffled_sheet(IMAGE, 40, 40)
    sheet[320:, :480] = make_shuffled_sheet(IMAGE[320:, :480], 15, 40)
    sheet[:320, 480:] = make_shuffled_sheet(IMAGE[:320, 480:], 40, 23)
    return sheet


def write_partial_tiles_with_hole(directory):
    directory.mkdir()
    for top in range(0, 335, 60):
        for left in range(0, 503, 60):
            if (top, left) != (120, 180):
                tile = IMAGE[top : top + 60, left : left + 60]
                Image.fromarray(tile).save(directory / f"{top}-{left}.png")
    return directory


def write_shreds(directory):
    directory.mkdir()
    for index, strip in enumerate(make_page_strips(1, True)):
        Image.fromarray(strip).save(directory / f"{index}.png")
    return directory


def download_image(page):
    with page.expect_download() as download:
        page.click("#save")
    return download.value.suggested_filename, read_rgba(download.value.path())


def read_rgba(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGBA"))


@pytest.mark.parametrize(
    "make_input",
    [
        make_sheet_with_border,
        make_sheet_with_partial_tiles,
        write_partial_tiles_with_hole,
        write_shreds,
    ],
)
def test_save_downloads_the_entire_image(tmp_path, monkeypatch, make_input):
    monkeypatch.setattr(atlas, "MAX_LOSSLESS_PIXELS", atlas.MAX_IMAGE_PIXELS)
    solution = distjig.solve(make_input(tmp_path / "input"), tmp_path / "out", rotate=False)
    distjig.write_report(tmp_path / "out")
    expected = read_rgba(tmp_path / "out" / "puzzle-000.png")
    cell_size = solution.bag.height, solution.bag.width
    assert expected.shape[:2] != tuple(solution.layout.compute_shapes()[0] * cell_size)
    assert expected[..., 3].all() == (make_input is not write_partial_tiles_with_hole)
    with open_page(tmp_path / "out" / "report.html", "desktop") as page:
        name, actual = download_image(page)
        assert name == "puzzle-000-preview.png"
        assert np.array_equal(actual, expected)
        page.click("#rotate")
        name, actual = download_image(page)
        assert name == "puzzle-000-preview-rotated-90.png"
        assert np.array_equal(actual, np.rot90(expected, -1))


def test_downscaled_preview_includes_the_border(tmp_path, monkeypatch):
    monkeypatch.setattr(atlas, "MAX_SIDE_PIXELS", 400)
    distjig.solve(make_shuffled_sheet(IMAGE, 40, 40), tmp_path)
    distjig.write_report(tmp_path)
    with open_page(tmp_path / "report.html", "desktop") as page:
        name, actual = download_image(page)
    assert name == "puzzle-000-preview.png"
    assert actual.shape[1] <= 400
    expected = Image.fromarray(IMAGE).resize(actual.shape[1::-1], Image.Resampling.BOX)
    assert np.array_equal(actual[..., :3], expected)
