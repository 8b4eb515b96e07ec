"""Synthetic scans of shredded pages."""

import numpy as np

from distjig.synthetic.pages import render_document
from distjig.synthetic.shreds import shred_page
from distjig.synthetic.text import list_default_fonts

STRIPS_PER_PAGE = 6
STRIP_WIDTH = 85  # px


def make_page_strips(seed, is_ragged):
    """Return the scanned strips of one page of text, from left to right."""
    rng = np.random.default_rng(seed)
    text = render_document(
        (STRIPS_PER_PAGE * STRIP_WIDTH - 90, 3100), list_default_fonts(), [], rng
    )
    gray_page = np.pad(text, [(200, 200), (45, 45)], constant_values=255)
    return shred_page(gray_page, STRIP_WIDTH, is_ragged, rng)
