"""Each model's purpose, recipe, dependencies, training data and input features.

The shipped weight files come from earlier runs of these recipes, on the data that is named here.
Those runs differed in details of the generated data and of the optimization, and in their random
draws, so a recipe gives a model of the same kind and does not reproduce a file bit for bit.
"""

from graphlib import TopologicalSorter
from typing import NamedTuple

from distjig.models import feature_names


class Dataset(NamedTuple):
    """Images, fonts or text that a shipped model was trained on."""

    description: str
    credit: str
    license: str


class ModelSpec(NamedTuple):
    """The description of one weight file."""

    purpose: str
    recipe: str  # "module:function"; the function returns the arrays of the weight file
    dependencies: tuple[str, ...]  # the models that the recipe runs to compute its features
    shipped_data: tuple[Dataset, ...]
    features: dict[str, tuple[str, ...]]  # the column names of each input


KODAK = Dataset("24 photographs of PhotoCD PCD0992", "Kodak", "released for unrestricted use")
CLIC = Dataset("34 photographs, scaled down", "CLIC 2025", "Unsplash License")
PYTHON_MANUAL = Dataset(
    "English text from `pydoc_data`", "Python Software Foundation", "PSF License"
)
DRAWING_FONTS = Dataset(
    "Fonts of generated pages and drawings",
    "Noto Sans and Serif CJK, Liberation, DejaVu, AR PL SungtiL GB and KaitiM GB",
    "SIL Open Font License, Bitstream Vera License, Arphic Public License",
)
SOURCE_WALLPAPERS = Dataset(
    "24 high-resolution wallpapers",
    "the contributors to Debian 12's mate-backgrounds, lxqt-themes, lomiri-wallpapers-20.04 and "
    "plasma-workspace-wallpapers",
    "GPL, LGPL and Creative Commons licenses",
)
ORIENTATION_WALLPAPERS = Dataset(
    "65 wallpapers of AOSC, Budgie, Deepin, elementary, Lomiri, Plasma and Pop!_OS, among them the "
    "demo images and the openly licensed images of the million-piece benchmark",
    "under CC BY, CC BY-SA or the GPL: Aitzol Berasategi, Bolly, Dmitri Popov, Ian Hex, Jakub "
    "Mede, Maciej Wiklo, Martin Klapetek, Mogician Yang, Peter Nerlich, Risto Saukonpää, Sander "
    'Klootwijk, Trevor "Freespace" and Yichen',
    "CC0, CC BY, CC BY-SA, GPL, Unsplash License, Pexels License",
)
DEBIAN_PHOTOS = Dataset(
    "244 photographs of Debian 12's gcompris-qt-data, and 31 of mate-backgrounds and tuxpaint-data",
    "the authors in each package's copyright file",
    "mostly CC BY, CC BY-SA, GPL and public domain",
)
ORIENTATION_FONTS = Dataset(
    "Fonts of 180 generated pages",
    "DejaVu, Liberation, WenQuanYi Micro Hei, AR PL SungtiL GB",
    "open font licenses; see each Debian package's copyright file",
)
SHEET_FONT = Dataset(
    "The font of generated pages", "Aileron, as bundled with Pillow", "see its publisher's terms"
)
SHRED_FONTS = Dataset(
    "Fonts of 400 generated pages",
    "DejaVu, STIX and BaKoMa Computer Modern, as bundled with Matplotlib, and Liberation",
    "Bitstream Vera License, SIL Open Font License (DejaVu, STIX and Liberation)",
)

_PHOTOS = (KODAK, CLIC)
_PHOTOS_AND_DRAWINGS = (*_PHOTOS, DRAWING_FONTS, PYTHON_MANUAL)

MODELS = {
    "seam": ModelSpec(
        purpose="The descriptors of sides, with one network for each degradation",
        recipe="distjig.training.recipes.seam:train_seam_model",
        dependencies=(),
        shipped_data=_PHOTOS_AND_DRAWINGS,
        features={"window": feature_names.SEAM_FEATURES},
    ),
    "degradation": ModelSpec(
        purpose="The mixture of seam networks that suits a bag",
        recipe="distjig.training.recipes.degradation:train_degradation_model",
        dependencies=("seam",),
        shipped_data=_PHOTOS_AND_DRAWINGS,
        features={
            "side": feature_names.DEGRADATION_SIDE_FEATURES,
            "bag": feature_names.DEGRADATION_BAG_FEATURES,
        },
    ),
    "source": ModelSpec(
        purpose="Whether a cluster of components is a source image or a part of another",
        recipe="distjig.training.recipes.source:train_source_model",
        dependencies=("seam", "degradation"),
        shipped_data=(*_PHOTOS_AND_DRAWINGS, SOURCE_WALLPAPERS),
        features={"cluster": feature_names.SOURCE_FEATURES},
    ),
    "large_source": ModelSpec(
        purpose="The same for clusters of more than 1,000 pieces",
        recipe="distjig.training.recipes.source:train_large_source_model",
        dependencies=("seam", "degradation"),
        shipped_data=(*_PHOTOS_AND_DRAWINGS, SOURCE_WALLPAPERS),
        features={"cluster": feature_names.LARGE_SOURCE_FEATURES},
    ),
    "orientation": ModelSpec(
        purpose="Which rotation of a puzzle is upright",
        recipe="distjig.training.recipes.orientation:train_orientation_model",
        dependencies=(),
        shipped_data=(
            *_PHOTOS,
            ORIENTATION_WALLPAPERS,
            DEBIAN_PHOTOS,
            ORIENTATION_FONTS,
            PYTHON_MANUAL,
        ),
        features={
            "pixel": feature_names.ORIENTATION_CHANNELS,
            "rotation": feature_names.ORIENTATION_FEATURES,
        },
    ),
    "confidence": ModelSpec(
        purpose="Whether a side of the result is correct",
        recipe="distjig.training.recipes.confidence:train_confidence_model",
        dependencies=("seam", "degradation", "source", "large_source", "orientation"),
        shipped_data=_PHOTOS_AND_DRAWINGS,
        features={"side": feature_names.CONFIDENCE_FEATURES},
    ),
    "sheet_lines": ModelSpec(
        purpose="Whether a line of an image is a seam, the edge of a tile, or background",
        recipe="distjig.training.recipes.sheets:train_line_model",
        dependencies=(),
        shipped_data=(*_PHOTOS, SHEET_FONT),
        features={"edge": feature_names.SHEET_LINE_FEATURES},
    ),
    "sheet_grids": ModelSpec(
        purpose="The ranking of a sheet's candidate grids",
        recipe="distjig.training.recipes.sheets:train_grid_model",
        dependencies=("sheet_lines",),
        shipped_data=(*_PHOTOS, SHEET_FONT),
        features={"grid": feature_names.SHEET_GRID_FEATURES},
    ),
    "shred": ModelSpec(
        purpose="The descriptors of the edges of shredded paper",
        recipe="distjig.training.recipes.shred:train_shred_model",
        dependencies=(),
        shipped_data=(*_PHOTOS, SHRED_FONTS, PYTHON_MANUAL),
        features={"position": feature_names.SHRED_FEATURES},
    ),
}


def list_training_order() -> list[str]:
    """Return the names of all models, each after its dependencies."""
    graph = {name: spec.dependencies for name, spec in MODELS.items()}
    return list(TopologicalSorter(graph).static_order())
