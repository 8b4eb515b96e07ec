"""A user-supplied compatibility measure: a score table, or a function of the pieces."""

import hashlib
import os
import runpy
import site
import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distjig.config.local_modules import (
    LocalModules,
    ModuleSource,
    PortableFunction,
    collect_sources,
    list_imports,
    parse_nodes,
)
from distjig.core.arrays import Array
from distjig.core.errors import InputError
from distjig.storage.paths import escape_invalid_utf8, expand_local_path

MEASURE_SUFFIXES = (".npy", ".py")
FUNCTION_NAME = "measure"
# Source that imports only these libraries, and uses none of these names, can read no data.
_PURE_LIBRARIES = {"__future__", "collections", "dataclasses", "functools", "itertools", "math"}
_PURE_LIBRARIES |= {"numpy", "operator", "typing"}
_INPUT_NAMES = {"open", "input", "eval", "exec", "getattr", "__import__", "__builtins__"}
_INPUT_NAMES |= {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"}
_INPUT_NAMES |= {"npyio", "ctypeslib", "f2py", "*"}  # a star import can load unlisted submodules


class CustomMeasure:
    """A score table or a function, with a digest for checkpoint keys.

    `repr` contains `digest`, which covers all of the measure's code and data or else is random, so
    a stale checkpoint never matches.
    """

    def __init__(
        self, name: str, implementation: Array | Callable[[Array], Any], digest: str
    ) -> None:
        self.name = escape_invalid_utf8(name)
        self.implementation = implementation
        self._digest = digest

    def __repr__(self) -> str:
        return f"CustomMeasure({self._digest})"

    def __deepcopy__(self, memo: object) -> CustomMeasure:
        return self  # immutable, and a score table can be large


def is_measure_file(measure: object) -> bool:
    """Return whether the argument `measure` is a file path."""
    return isinstance(measure, os.PathLike) or (
        isinstance(measure, str) and measure.lower().endswith(MEASURE_SUFFIXES)
    )


def read_measure(measure: Any) -> CustomMeasure | str | None:
    """Load a path, function or array as a `CustomMeasure`. Return a name or None unchanged."""
    if is_measure_file(measure):
        path = expand_local_path(measure)
        if not path.is_file():
            display_name = escape_invalid_utf8(str(path))
            raise InputError(f"There is no file {display_name}, passed as `measure` (--measure).")
        return _load_script(path) if path.suffix.lower() == ".py" else _load_score_table(path)
    if measure is None or isinstance(measure, str):
        return measure
    if callable(measure):
        return _wrap_function(measure)
    table = np.ascontiguousarray(to_numeric_array(measure, "`measure`"))
    digest = f"{table.dtype.str} {table.shape} {hashlib.sha256(table.data).hexdigest()}"
    return CustomMeasure("table", table, digest)


def to_numeric_array(values: Any, description: str) -> Array:
    """Return `values` as a boolean, integer or float array. `description` names it in errors."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{description} is no array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{description} is no array of numbers: its dtype is {array.dtype}.")
    return array


def _wrap_function(function: Callable[[Array], Any]) -> CustomMeasure:
    name = getattr(function, "__name__", "function")
    digest = os.urandom(16).hex()  # the state that a function object depends on cannot be hashed
    if modules := _find_local_modules(function):
        function = PortableFunction(function, modules, digest)
    return CustomMeasure(name, function, digest)


def _load_score_table(path: Path) -> CustomMeasure:
    """Memory-map the `.npy` file at `path`."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    try:
        table = np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is not an array saved by numpy.save: {error}") from None
    return CustomMeasure(path.name, to_numeric_array(table, str(path)), digest)


def _load_script(path: Path) -> CustomMeasure:
    """Run the Python file at `path`, and wrap its function `FUNCTION_NAME`."""
    script = ModuleSource("", str(path), path.read_bytes())
    directory = path.resolve().parent
    modules = LocalModules(str(directory), collect_sources(directory, [*list_imports(script)]))
    digest = _compute_source_digest([script, *modules.sources])
    with modules.install_modules():
        function = runpy.run_path(str(path)).get(FUNCTION_NAME)
    if not callable(function):
        raise InputError(f"{path} must define a function {FUNCTION_NAME}(pieces).")
    return CustomMeasure(path.name, PortableFunction(function, modules, digest), digest)


def _compute_source_digest(sources: list[ModuleSource]) -> str:
    """Return a hash of `sources`, or a random digest if they could depend on any other data."""
    pure_modules = _PURE_LIBRARIES | {source.name for source in sources}
    for source in sources:
        imports = [name.split(".") for name in list_imports(source)]
        names = {part for parts in imports for part in parts}
        for node in parse_nodes(source.content):
            names |= {getattr(node, "id", ""), getattr(node, "attr", "")}
        if names & _INPUT_NAMES or any(parts[0] not in pure_modules for parts in imports):
            return os.urandom(16).hex()
    contents = [(source.name, source.content) for source in sources]
    return hashlib.sha256(repr((np.__version__, contents)).encode()).hexdigest()


def _find_local_modules(function: Callable[[Array], Any]) -> LocalModules | None:
    """Return the module that defines `function` and its local imports, unless it is installed."""
    definition = function.func if isinstance(function, partial) else function
    module = sys.modules.get(getattr(definition, "__module__", ""))
    if module is None or not (file_name := getattr(module, "__file__", None)):
        return None
    path = Path(file_name).resolve()
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    is_installed = any(path.is_relative_to(Path(library).resolve()) for library in libraries)
    if is_installed or path.suffix != ".py" or not path.is_file():
        return None
    name = module.__spec__.name if module.__spec__ else path.stem
    depth = name.count(".") + (path.name == "__init__.py")
    directory = path.parents[min(depth, len(path.parents) - 1)]
    names = [name, *list_imports(ModuleSource(name, str(path), path.read_bytes()))]
    modules = LocalModules(str(directory), collect_sources(directory, names))
    modules.capture_imported_modules()
    return modules
