"""The page of a solution, and its interaction in a browser."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from browser import (
    SCREENS,
    is_in_viewport,
    is_within_viewport_width,
    needs_browser,
    open_page,
    wait_for_redraw,
)
from helpers import CITY, LAKE, OTTERS, TEA, crop_photo
from PIL import Image

import distjig
from distjig.report import viewer
from distjig.synthetic.mixing import build_truth_table

MARKUP_NAME = "<img src=x onerror=\"document.title='run'\"> & <!--<script>"


class Result(NamedTuple):
    bag: distjig.Bag
    solution: distjig.Solution
    directory: Path


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """The report of two images and one unrelated piece, with HTML markup in all names."""
    directory = tmp_path_factory.mktemp("report")
    images = [crop_photo(LAKE, 8, 10), crop_photo(OTTERS, 7, 9), crop_photo(CITY, 1, 1)]
    bag = distjig.mix(images, seed=1)
    (directory / "tiles").mkdir()
    for index, pixels in enumerate(bag.pixels):
        Image.fromarray(pixels).save(directory / "tiles" / f"{index} {MARKUP_NAME}.png")
    solution = distjig.solve(directory / "tiles", directory / "out")
    distjig.write_report(directory / "out", bag)
    return Result(bag, solution, directory / "out")


@pytest.fixture
def standalone_report(result, tmp_path):
    """A copy of the report without the result's other files."""
    return shutil.copyfile(result.directory / "report.html", tmp_path / "standalone.html")


def test_page_is_self_contained_and_escapes_names(standalone_report):
    html = standalone_report.read_text()
    assert "<img src=x" not in html
    assert all(uri.startswith("data:") for uri in re.findall(r' src="([^"]*)"', html))


@needs_browser
@pytest.mark.parametrize("screen", SCREENS)
def test_selected_piece_is_described_within_the_viewport(result, standalone_report, screen):
    truth = result.bag.truth
    with open_page(standalone_report, screen) as page:
        page.select_option("#overlay", label="Direct accuracy")
        page.click("#next")
        if screen == "phone":
            page.tap("#viewer")
        else:
            page.click("#viewer")
        page.mouse.move(1, 1)
        wait_for_redraw(page)
        readout = page.text_content("#readout-text")
        piece = int(re.match(r"Piece (\d+), selected", readout)[1])
        expected = "{name}\nPuzzle 0, row {row}, column {col}\nTurned {rotation}°"
        assert expected.format(**result.solution.placements.to_pylist()[piece]) in readout
        assert f"Truly picture 0, row {truth.row[piece]}, column {truth.col[piece]}" in readout
        selectors = ("h1", "#viewer", "#legends", "#readout", "#source-image")
        assert all(is_in_viewport(page, selector) for selector in selectors)
        assert "wrong rotation" in page.inner_text("#legends")
        assert is_within_viewport_width(page)
        assert page.title() != "run"


@needs_browser
def test_keys_rotate_and_save_and_wheel_scrolls_the_page(result, standalone_report):
    with open_page(standalone_report, "desktop") as page:
        page.focus("#viewer")
        for key in ("n", "t", "ArrowDown", "ArrowDown", "+"):
            page.keyboard.press(key)
        with page.expect_download() as download:
            page.keyboard.press("s")
        downloaded = np.asarray(Image.open(download.value.path()))
        assert np.array_equal(downloaded, np.rot90(result.solution.images()[0], -1))
        row_count, column_count = result.solution.layout.compute_shapes()[0]
        wait_for_redraw(page)
        expected = f"row {row_count // 2}, column {column_count // 2 + 1}"
        assert expected in page.text_content("#readout-text")
        scale = page.evaluate("view.scale")
        page.set_viewport_size({"width": 1100, "height": 700})
        page.hover("#viewer")
        page.mouse.wheel(0, 200)
        page.wait_for_function("() => scrollY > 0")
        assert page.evaluate("view.scale") == scale


@needs_browser
def test_pinch_zooms_and_single_touch_scrolls_the_page(standalone_report):
    with open_page(standalone_report, "phone") as page:
        box = page.locator("#viewer").bounding_box()
        center_x = box["x"] + box["width"] / 2
        center_y = box["y"] + box["height"] / 2
        devtools = page.context.new_cdp_session(page)

        def send_gesture(frames):
            """Each frame lists the (x, y) offsets of the touches from the viewer's center."""
            event_types = ["touchStart", *["touchMove"] * (len(frames) - 1), "touchEnd"]
            for event_type, offsets in zip(event_types, [*frames, []], strict=True):
                points = [{"x": center_x + x, "y": center_y + y} for x, y in offsets]
                event = {"type": event_type, "touchPoints": points}
                devtools.send("Input.dispatchTouchEvent", event)
                wait_for_redraw(page)

        scale = page.evaluate("view.scale")
        send_gesture([[(-x, 0), (x, 0)] for x in (20, 40, 60, 80)])
        assert page.evaluate("view.scale") > 2 * scale
        page.tap("#fit-all")
        wait_for_redraw(page)
        send_gesture([[(0, y)] for y in (0, -40, -80, -120)])
        page.wait_for_function("() => scrollY > 0")


@needs_browser
def test_large_result_has_no_selectable_pieces(result, tmp_path, monkeypatch):
    monkeypatch.setattr(viewer, "MAX_SELECTABLE_PIECES", 10)
    directory = shutil.copytree(result.directory, tmp_path / "out")
    distjig.write_report(directory, result.bag)
    with open_page(directory / "report.html", "desktop") as page:
        page.click("#next")
        page.click("#viewer")
        wait_for_redraw(page)
        assert page.text_content("#readout-text") == "Puzzle 0\n80 pieces"


def test_all_destinations_of_a_source_image_are_listed(result, tmp_path):
    truth = build_truth_table(result.bag)
    single_image_columns = {"puzzle": np.zeros(144, int), "row": np.arange(144)}
    for name, values in single_image_columns.items():
        truth = truth.set_column(truth.column_names.index(name), name, pa.array(values))
    pq.write_table(truth, tmp_path / "truth.parquet")
    directory = shutil.copytree(result.directory, tmp_path / "out")
    distjig.write_report(directory, tmp_path / "truth.parquet")
    html = (directory / "report.html").read_text()
    destinations = re.findall(r'class="destination">.*?>(.*?)</button> (\d+)', html)
    assert [name for name, _ in destinations[:2]] == ["puzzle 0", "puzzle 1"]
    assert sum(int(count) for _, count in destinations) == 144


@pytest.mark.parametrize("form", ["parquet", "tiles", "sheet"])
def test_truth_of_another_bag_is_rejected(tmp_path, form):
    bag = distjig.mix([crop_photo(TEA, 5, 6)], tmp_path / "original", form=form)
    distjig.mix([crop_photo(TEA, 5, 6)], tmp_path / "reshuffled", form=form, seed=1)
    distjig.mix([crop_photo(CITY, 5, 6)], tmp_path / "other", form=form)
    solution = distjig.solve(bag.pixels // 2, tmp_path / "out")
    assert distjig.score(tmp_path / "out", tmp_path / "original").summary["pictures"] == 1
    for truth in (tmp_path / "reshuffled", tmp_path / "other" / "truth.parquet"):
        for function in (distjig.score, distjig.write_report):
            with pytest.raises(distjig.InputError, match="another bag"):
                function(tmp_path / "out", truth)
        with pytest.raises(distjig.InputError, match="another bag"):
            distjig.score(solution, truth)


def test_directory_without_a_result_is_rejected(tmp_path):
    with pytest.raises(distjig.InputError, match="holds no result"):
        distjig.write_report(tmp_path)
