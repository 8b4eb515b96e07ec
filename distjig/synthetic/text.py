"""The fonts, the words and the typesetting of all generated text."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.random import Generator
from PIL import ImageDraw, ImageFont

from distjig.synthetic.effects import Color
from distjig.synthetic.sampling import sample_item

type Box = tuple[int, int, int, int]  # left, top, right, bottom

_DEFAULT_FONT_NAME = re.compile(r"DejaVu(Sans|Serif|SansMono)\b|STIXGeneral")
_STYLED_FONT_NAME = re.compile("Ita|Obl|Bol")
_CJK_IDEOGRAPHS = range(0x4E00, 0xA000)
_CHINESE_TEXT_LENGTH = 9000  # characters


@cache
def list_default_fonts() -> list[Path]:
    """Return Matplotlib's text fonts. Regular ones occur five times, so they are sampled more."""
    import matplotlib

    files = sorted(Path(matplotlib.get_data_path(), "fonts", "ttf").glob("*.ttf"))
    fonts = [path for path in files if _DEFAULT_FONT_NAME.match(path.name)]
    return fonts + 4 * [path for path in fonts if not _STYLED_FONT_NAME.search(path.name)]


def draw_text(
    draw: ImageDraw.ImageDraw,
    box: Box,
    fonts: Sequence[Path],
    font_size: int,
    color: int | str | Color,
    rng: Generator,
    *,
    line_spacing: float | None = None,
    extra_spaces: int = 0,
    is_uppercase: bool = False,
    is_underlined: bool = False,
) -> None:
    """Fill `box` with left-aligned paragraphs in one of `fonts`.

    `line_spacing` is a multiple of `font_size`, and random by default. `extra_spaces` are inserted
    after each word.
    """
    left, top, right, bottom = box
    font_path = sample_item(fonts, rng)
    font = ImageFont.truetype(font_path, font_size, layout_engine=ImageFont.Layout.BASIC)
    words = _list_words(font_path)
    line_pitch = font_size * (line_spacing or rng.uniform(1.1, 1.9))
    word_index = int(rng.integers(len(words)))
    for line_top in np.arange(top, bottom - font_size, line_pitch).astype(int):
        is_last_of_paragraph = rng.random() < 0.12
        free_width = (right - left) * (rng.random() if is_last_of_paragraph else 1)
        line = "     " if rng.random() < 0.1 else ""
        free_width -= font.getlength(line)
        while True:
            word = words[word_index % len(words)] + " " * extra_spaces
            word = word.upper() if is_uppercase else word
            word_index += 1
            free_width -= font.getlength(word)
            if free_width <= 0:
                break
            line += word
        draw.text((left, line_top), line, color, font)
        if is_underlined:
            rule_y = line_top + 1.08 * font_size
            draw.line([left, rule_y, right, rule_y], color, max(1, font_size // 14))


@cache
def _list_words(font_path: Path) -> list[str]:
    """Return random common Chinese characters if the font has them, else Python's manual."""
    from fontTools.ttLib import TTFont

    with TTFont(font_path, fontNumber=0, lazy=True) as font:
        ideographs = [chr(code) for code in font.getBestCmap() or () if code in _CJK_IDEOGRAPHS]
    # Level 1 of GB 2312 holds the 3,755 most common characters.
    common = [char for char in ideographs if b"\xb0" <= char.encode("gb2312", "ignore") < b"\xd8"]
    if common:
        punctuation = ["，", "。"] * (len(common) // 20)
        return list(np.random.default_rng(0).choice(common + punctuation, _CHINESE_TEXT_LENGTH))
    return _list_english_words()


@cache
def _list_english_words() -> list[str]:
    return [f"{word} " for word in " ".join(topics.values()).split() if word[0].isalnum()]
