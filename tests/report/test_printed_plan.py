"""The plan that a solution's report prints."""

import re

from browser import needs_browser, open_page
from helpers import OTTERS, crop_photo

import distjig
from distjig.inputs.bag import Bag

# Evaluates to the name, row, column and rotation that are printed for each tile.
READ_TILES_SCRIPT = """[...document.querySelectorAll("#plan td:has(canvas)")].map((tile) => [
    tile.querySelector("span").textContent, tile.parentNode.firstChild.textContent,
    tile.closest("table").rows[0].cells[tile.cellIndex].textContent,
    tile.querySelector("b").textContent.slice(2)])"""


@needs_browser
def test_plan_lists_every_placement_and_each_section_fits_one_page(tmp_path):
    pixels = distjig.mix([crop_photo(OTTERS, 7, 9)], seed=1).pixels
    names = [f"crate/<i>IMG_20240101_{index:06}.jpg" for index in range(len(pixels))]
    solution = distjig.solve(Bag.from_pixels(pixels, names=names), tmp_path)
    distjig.write_report(tmp_path)
    with open_page(tmp_path / "report.html", "desktop") as page:
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("#plan").is_hidden()
        tiles = page.evaluate(READ_TILES_SCRIPT)
        section_count = page.locator("#plan section").count()
        page.emulate_media(media="print")
        assert not page.locator("button:visible, select:visible").count()
        pdfs = [page.pdf(format=paper_format) for paper_format in ("A4", "Letter")]
    expected_tiles = [
        [
            row["name"].removeprefix("crate/"),
            str(row["row"]),
            str(row["col"]),
            f"{row['rotation']}°",
        ]
        for row in solution.placements.to_pylist()
    ]
    assert sorted(tiles) == sorted(expected_tiles)
    page_counts = [len(re.findall(rb"/Type /Page\b", pdf)) for pdf in pdfs]
    assert page_counts == [section_count, section_count]
