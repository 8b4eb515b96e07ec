"""An on-disk cache of compiled kernels, invalidated by any source that a kernel depends on.

It extends Numba's cache, which detects edits only in the kernel's own file, and which initializes
the entire compiler to load an entry.
"""

import enum
import hashlib
import numbers
import pickle
import re
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

MAX_FILES_PER_KERNEL = 64  # one for each combination of argument types and processor
_HEADER_BYTES = hashlib.sha256().digest_size
# A module that has one of these global names can contribute code to a kernel.
_COMPILER_NAMES = {
    "jit_kernel",
    "jit_helper",
    "jit_inline",
    "mark_jitable",
    "intrinsic",
    "overload",
    "register_jitable",
    "cgutils",
    "numba",
}


def enable_disk_cache(dispatcher: Any) -> None:
    """Attach the cache to a Numba `dispatcher`, unless no cache directory is writable."""
    configured_directory = numba.config.CACHE_DIR
    try:
        dispatcher._cache = _KernelCache(dispatcher.py_func)
    except RuntimeError:  # neither the installation nor the home directory is writable
        with suppress(RuntimeError, OSError):
            numba.config.CACHE_DIR = _create_private_directory()
            dispatcher._cache = _KernelCache(dispatcher.py_func)
    finally:
        numba.config.CACHE_DIR = configured_directory


def _create_private_directory() -> str:
    """Return a temporary directory that only this user can write to, since entries are code."""
    with tempfile.NamedTemporaryFile() as probe:  # Windows has no `os.getuid`
        user_id = Path(probe.name).stat().st_uid
    directory = Path(tempfile.gettempdir(), f"distjig-kernels-{user_id}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != user_id or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(directory)
    return str(directory)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """The cache of one kernel. Its methods override those of Numba's class."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._module_name = function.__module__
        # Numba's file name has the line number, so each edit that moves a kernel would add files.
        name = re.sub(r"-\d+(?=\.py\w+$)", "", self._impl.filename_base)
        self._cache_file = _EntryFiles(self._cache_path, name)

    def load_overload(self, argument_types: Any, context: Any) -> Any:
        # Cached code needs only the runtime. Numba's full initialization takes 0.2 s longer.
        rtsys.initialize(context)
        try:
            compiled = self._load_overload(argument_types, context)
        except Exception:  # an unreadable entry is a cache miss
            return None
        if compiled and tuple(compiled.signature.args) == tuple(argument_types):
            return compiled
        return None

    def save_overload(self, argument_types: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk
            super().save_overload(argument_types, compiled)

    def _index_key(self, argument_types: Any, codegen: Any) -> _EntryKey:
        """Return the key, which covers the modules of `argument_types` too.

        An `@overload` can select its implementation by the class of a named tuple.
        """
        signature, processor, (bytecode, closure) = super()._index_key(str(argument_types), codegen)
        module_names = frozenset([self._module_name, *_list_type_modules(argument_types)])
        checksum = _compute_dependency_checksum(module_names)
        line_number = self._py_func.__code__.co_firstlineno
        return _EntryKey(
            variant=repr((signature, sorted(module_names), processor, closure)),
            revision=repr((numba.__version__, checksum, bytecode, line_number)),
        )


class _EntryKey(NamedTuple):
    """The key of one compiled version of a kernel."""

    variant: str  # selects the file: entries that differ in it are valid at the same time
    revision: str  # a new revision replaces the variant's file


class _EntryFiles(IndexDataCacheFile):  # type: ignore[misc]
    """One atomically replaced file for each variant, with a hash of the key in its header.

    Numba writes an index and a numbered data file separately. After a failed or concurrent write,
    that index points to the code of another key.
    """

    def __init__(self, directory: str, name: str) -> None:
        super().__init__(directory, name, source_stamp=None)
        self._prefix = f"{name}."

    def load(self, key: _EntryKey) -> Any:
        content = self._get_path(key).read_bytes()
        header = content[:_HEADER_BYTES]
        payload = memoryview(content)[_HEADER_BYTES:]
        return pickle.loads(payload) if header == _compute_header(key, payload) else None

    def save(self, key: _EntryKey, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(str(self._get_path(key))) as stream:
            stream.write(_compute_header(key, payload) + payload)
        self._remove_oldest(keep_count=MAX_FILES_PER_KERNEL)

    def flush(self) -> None:
        self._remove_oldest(keep_count=0)

    def _get_path(self, key: _EntryKey) -> Path:
        digest = hashlib.sha256(key.variant.encode()).hexdigest()[:16]
        return Path(self._cache_path, f"{self._prefix}{digest}.nbc")

    def _remove_oldest(self, keep_count: int) -> None:
        """Keep the `keep_count` newest files, counting temporary files of killed processes."""
        paths = Path(self._cache_path).glob(f"{self._prefix}*")
        for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns)[keep_count:]:
            path.unlink(missing_ok=True)


def _compute_header(key: _EntryKey, payload: bytes | memoryview) -> bytes:
    return hashlib.sha256(repr((*key, zlib.crc32(payload))).encode()).digest()


def _list_type_modules(numba_types: Any) -> Iterator[str]:
    """Yield the module name of each named tuple class in `numba_types`, recursively."""
    for numba_type in numba_types:
        if isinstance(numba_type, numba.types.BaseNamedTuple):
            yield numba_type.instance_class.__module__
        if isinstance(numba_type, numba.types.BaseTuple):
            yield from _list_type_modules(numba_type)


@cache
def _compute_dependency_checksum(module_names: frozenset[str]) -> int:
    """Return a checksum of the source and constants of the modules and all their dependencies."""
    visited = set(module_names)
    pending = list(module_names)
    while pending:
        unvisited = _find_dependencies(pending.pop()) - visited
        visited |= unvisited
        pending += unvisited
    checksums = [
        (compute_source_checksum(name), _compute_constants_checksum(name))
        for name in sorted(visited)
    ]
    return zlib.crc32(repr(checksums).encode())


@cache
def _find_dependencies(module_name: str) -> set[str]:
    """Return the modules that `module_name` imports as modules, or takes compilable code from.

    Only modules of distjig and of the same top-level package are considered.
    """
    packages = ("distjig", module_name.partition(".")[0])
    dependencies = set()
    for value in vars(sys.modules[module_name]).values():
        is_module = isinstance(value, ModuleType)
        origin = value.__name__ if is_module else getattr(value, "__module__", None)
        if not isinstance(origin, str) or origin.partition(".")[0] not in packages:
            continue
        if is_module or _COMPILER_NAMES & vars(sys.modules[origin]).keys():
            dependencies.add(origin)
    return dependencies


@cache
def compute_source_checksum(module_name: str) -> int:
    """Return the CRC-32 of a module's source file, or 0 if it has none.

    Call it while the module is being imported. The cached value then describes the loaded code,
    even if the file is edited before a kernel is compiled.
    """
    file_name = getattr(sys.modules[module_name], "__file__", None)
    if file_name and Path(file_name).is_file():
        return zlib.crc32(Path(file_name).read_bytes())
    return 0


@cache
def _compute_constants_checksum(module_name: str) -> int:
    """Return a checksum of a module's globals, imported or not, which Numba compiles in."""
    constants = [
        (name, description)
        for name, value in vars(sys.modules[module_name]).items()
        if not name.startswith("__") and (description := _describe_constant(value)) is not None
    ]
    return zlib.crc32(repr(constants).encode())


def _describe_constant(value: object) -> object:
    """Return an object whose `repr` identifies `value`, or None if `value` is not a constant."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, tuple | enum.EnumType):
        return getattr(value, "_fields", ()), [_describe_constant(item) for item in value]
    if isinstance(value, numbers.Number | np.generic | enum.Enum | str):
        return value
    return getattr(value, "_fields", None) if isinstance(value, type) else None
