"""Reconstruct every source image from a mixed bag of jigsaw tiles.

>>> solution = distjig.solve(pieces)
>>> solution.placements, solution.images(), solution.save("out")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from distjig.core.errors import DistjigError, InputError

if TYPE_CHECKING:
    from distjig.each.solve_each import Solutions, solve_each
    from distjig.evaluation.bench import bench
    from distjig.evaluation.scoring import Score, score
    from distjig.inputs.bag import Bag
    from distjig.inputs.loading import load
    from distjig.outputs.solution import Solution
    from distjig.render_results import render
    from distjig.report.writing import write_report
    from distjig.solver import solve
    from distjig.synthetic.mixing import mix
    from distjig.training.train import train

__version__ = "0.3.0"
__all__ = [
    "Bag",
    "DistjigError",
    "InputError",
    "Score",
    "Solution",
    "Solutions",
    "bench",
    "load",
    "mix",
    "render",
    "score",
    "solve",
    "solve_each",
    "train",
    "write_report",
]

# The module of each public name. It is imported on first use (PEP 562), so that `distjig --help`
# does not import NumPy.
_LAZY_IMPORTS = {
    "Bag": "inputs.bag",
    "load": "inputs.loading",
    "mix": "synthetic.mixing",
    "bench": "evaluation.bench",
    "Score": "evaluation.scoring",
    "score": "evaluation.scoring",
    "write_report": "report.writing",
    "Solution": "outputs.solution",
    "solve": "solver",
    "render": "render_results",
    "Solutions": "each.solve_each",
    "solve_each": "each.solve_each",
    "train": "training.train",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module 'distjig' has no attribute {name!r}")
        return getattr(import_module(f"distjig.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
