"""The parts of `run.json` that describe the input, the options and the environment."""

import platform
import sys
from typing import Any

import distjig
from distjig import schemas
from distjig.config.options import Options
from distjig.execution.engine import Engine
from distjig.inputs.bag import Bag
from distjig.storage.paths import escape_invalid_utf8


def describe_run(bag: Bag, options: Options, engine: Engine) -> dict[str, Any]:
    """Return the JSON-serializable entries of `run.json` that do not depend on the result."""
    input_values = bag.source, len(bag), bag.height, bag.width, list(bag.profile.notes)
    versions = {"distjig": distjig.__version__, "python": platform.python_version()}
    for library in ("numpy", "numba", "pyarrow", "ray"):
        if library in sys.modules:
            versions[library] = sys.modules[library].__version__
    return {
        "format_version": schemas.FORMAT_VERSION,
        "input": dict(zip(schemas.INPUT_KEYS, input_values, strict=True)),
        "options": _describe_options(options),
        "versions": versions,
        "engine": engine.name,
        "workers": engine.workers,
    }


def _describe_options(options: Options) -> dict[str, Any]:
    return {key: getattr(options, key) for key in schemas.OPTION_KEYS} | {
        "puzzles": options.puzzles and int(options.puzzles),
        "seed": int(options.seed),
        "measure": options.measure_name,
        "model": options.model and escape_invalid_utf8(options.model.name),
        "constants": {name: getattr(options.constants, name) for name in schemas.CONSTANT_TYPES},
    }
