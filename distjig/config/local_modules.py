"""The modules next to a user's script, and a function that is pickled together with them.

Worker processes do not have the script's directory on `sys.path`, and other nodes may lack it.
"""

import ast
import importlib.util
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

_import_lock = threading.RLock()


class ModuleSource(NamedTuple):
    """The absolute name, file path and source code of a module."""

    name: str
    path: str  # of `__init__.py` for a package, even if a namespace package has no such file
    content: bytes


def parse_nodes(content: bytes) -> list[ast.AST]:
    """Return all AST nodes of `content`, or none if it is invalid, which its import will report."""
    with suppress(SyntaxError, ValueError):
        return list(ast.walk(ast.parse(content)))
    return []


def list_imports(source: ModuleSource) -> Iterator[str]:
    """Yield the absolute names in all import statements, including those inside functions."""
    is_package = Path(source.path).name == "__init__.py"
    package = source.name if is_package else source.name.rpartition(".")[0]
    for node in parse_nodes(source.content):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def collect_sources(directory: Path, names: list[str]) -> tuple[ModuleSource, ...]:
    """Read the modules in `directory` that `names` refer to, and those they import in turn."""
    sources: dict[str, ModuleSource] = {}
    pending = list(names)
    while pending:
        parts = pending.pop().split(".")
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            if name not in sources:
                if (source := _read_source(directory, name)) is None:
                    break
                sources[name] = source
                pending += list_imports(source)
    return tuple(sorted(sources.values()))


def _read_source(directory: Path, name: str) -> ModuleSource | None:
    """Return None unless importing `name` with `directory` first on `sys.path` finds it there."""
    if name == "distjig" or name in sys.builtin_module_names:
        return None
    base = directory.joinpath(*name.split("."))
    for path in (base / "__init__.py", base.with_suffix(".py")):
        if path.is_file():
            loaded_path = getattr(sys.modules.get(name), "__file__", path)
            if not loaded_path or Path(loaded_path).resolve() != path.resolve():
                return None
            return ModuleSource(name, str(path), path.read_bytes())
    if not base.is_dir():
        return None
    # A regular module anywhere on `sys.path` takes precedence over a namespace package.
    installed = None if "." in name else importlib.util.find_spec(name)
    if installed and installed.origin:
        return None
    return ModuleSource(name, str(base / "__init__.py"), b"")


class LocalModules(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """An import hook for `sources`.

    They are in `sys.modules` only inside `install_modules`, so two scripts never share a module.
    """

    def __init__(self, directory: str, sources: tuple[ModuleSource, ...]) -> None:
        self.directory = directory
        self.sources = sources
        self.modules: dict[str, ModuleType] = {}
        self._paths = {source.name: source.path for source in sources}
        self._contents = {source.path: source.content for source in sources}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in self._paths else None

    def get_filename(self, name: str) -> str:
        return self._paths[name]

    def get_data(self, path: str) -> bytes:
        return self._contents[path] if path in self._contents else Path(path).read_bytes()

    def capture_imported_modules(self) -> None:
        """Keep the module objects that are in `sys.modules`, so that their state is preserved."""
        self.modules = {name: sys.modules[name] for name in self._paths if name in sys.modules}

    @contextmanager
    def install_modules(self) -> Iterator[None]:
        """Make the modules importable inside the block, and restore `sys.modules` after it."""
        with _import_lock:
            shadowed = {name: sys.modules[name] for name in self._paths if name in sys.modules}
            self._replace_modules(self.modules)
            sys.meta_path.insert(0, self)
            sys.path.insert(0, self.directory)  # for extension modules and computed names
            try:
                yield
            finally:
                sys.path.remove(self.directory)
                sys.meta_path.remove(self)
                self.capture_imported_modules()
                self._replace_modules(shadowed)

    def _replace_modules(self, modules: dict[str, ModuleType]) -> None:
        sys.modules.update(modules)
        for name in self._paths.keys() - modules.keys():
            sys.modules.pop(name, None)


class PortableFunction:
    """A function whose local modules can be imported in any process that unpickles it.

    A worker imports them once for each `digest`.
    """

    def __init__(self, function: Callable[..., Any], modules: LocalModules, digest: str) -> None:
        self._function = function
        self._modules = modules
        self._digest = digest

    def __call__(self, *arguments: Any) -> Any:
        with self._modules.install_modules():
            return self._function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        with self._modules.install_modules():
            payload = cloudpickle.dumps(self._function)
        arguments = (payload, self._modules.directory, self._modules.sources, self._digest)
        return _load_function, arguments


def _load_function(
    payload: bytes, directory: str, sources: tuple[ModuleSource, ...], digest: str
) -> PortableFunction:
    modules = _get_worker_modules(directory, sources, digest)
    with modules.install_modules():
        return PortableFunction(pickle.loads(payload), modules, digest)


@lru_cache(maxsize=4)
def _get_worker_modules(
    directory: str, sources: tuple[ModuleSource, ...], digest: str
) -> LocalModules:
    """Return one shared instance for each `digest`, which is only a part of the cache key."""
    return LocalModules(directory, sources)
