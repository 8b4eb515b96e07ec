"""How the report presents the placement columns `mirrored` and `duplicate_of`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from browser import needs_browser, open_page, wait_for_redraw
from helpers import OTTERS, crop_photo

import distjig
from distjig.core.layout import Layout
from distjig.inputs.bag import Bag, draw_montage
from distjig.report.atlas import Atlas, draw_bag_montage


def write_report_with_copy(directory):
    """Report 30 placed pieces that are marked as mirrored, and piece 30 as a copy of piece 7."""
    pixels = distjig.mix([crop_photo(OTTERS, 5, 6)], rotate=False).pixels
    names = [f"{index}.png" for index in range(31)]
    solution = distjig.solve(Bag.from_pixels(pixels, names=names[:30]), rotate=False)
    layout = solution.layout.take_pieces(np.append(np.arange(30), 7))
    layout.puzzle[30] = -1
    solution.layout = layout
    solution.bag = Bag.from_pixels(np.concatenate([pixels, pixels[7:8]]), names=names)
    for name in ("buddies", "segments"):
        solution.tables[name] = solution.tables[name].take([*range(30), 7])
    solution.tables["placements"] = pa.table(
        {
            "piece": range(31),
            "name": names,
            **layout.to_columns(),
            "confidence": [1.0] * 30 + [None],
            "source": [0] * 31,
        }
    )
    solution.save(directory)
    placements = solution.placements.append_column("mirrored", [[True] * 30 + [False]])
    placements = placements.append_column("duplicate_of", [[None] * 30 + [7]])
    pq.write_table(placements, directory / "placements.parquet")
    distjig.write_report(directory)


@needs_browser
def test_readout_and_plan_mark_mirrored_pieces_and_copies(tmp_path):
    write_report_with_copy(tmp_path)
    with open_page(tmp_path / "report.html", "desktop") as page:
        page.focus("#viewer")
        page.keyboard.press("ArrowDown")
        wait_for_redraw(page)
        assert "Mirrored left to right, then turned 0°" in page.text_content("#readout-text")
        page.click("button[data-puzzle=unplaced]")
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("ArrowLeft")
        wait_for_redraw(page)
        expected = "Piece 30, selected: 30.png\nA copy of piece 7: 7.png"
        assert page.text_content("#readout-text") == expected
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("#plan b").all_text_contents() == ["mirror ↑ 0°"] * 30 + [""]
        assert "first mirror the tile" in page.locator("#plan header").first.text_content()
        assert page.locator("#plan span").last.text_content() == "30.png, a copy of 7.png"


def test_bag_montage_undoes_rotation_and_then_mirroring():
    pieces = np.random.default_rng(0).integers(256, size=(3, 8, 8, 4), dtype=np.uint8)
    layout = Layout(*np.array([[0, 0, -1], [0, 0, 0], [0, 1, 0], [1, 1, 0]]))
    drawn = [np.rot90(pieces[0, :, ::-1], -1), np.rot90(pieces[1], -1), pieces[2]]
    atlas = Atlas(np.array([[0, 1, 2]]), np.hstack(drawn), [], {})
    montage, piece_count = draw_bag_montage(atlas, layout, np.array([True, False, True]))
    assert piece_count == 3
    assert np.array_equal(montage, draw_montage(pieces[..., :3]))
