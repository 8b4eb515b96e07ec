"""Resolution of a user's local path or URI to a `StoragePath`.

Other packages import the path types from here.
"""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.fs as fs

from distjig.core.errors import InputError
from distjig.core.redaction import is_uri, redact_uri
from distjig.storage.io_errors import describe_error, translate_write_errors
from distjig.storage.local_path import FileFingerprint, StoragePath
from distjig.storage.remote_path import RemoteStoragePath

__all__ = [
    "FileFingerprint",
    "PathLike",
    "StoragePath",
    "describe_error",
    "escape_invalid_utf8",
    "expand_local_path",
    "resolve_path",
    "translate_write_errors",
]

PathLike = str | os.PathLike[str]


def expand_local_path(path: PathLike) -> Path:
    """Return `path` with `~` expanded. Raise InputError if it is a URI."""
    if is_uri(text := os.fspath(path)):
        raise InputError(
            f"{escape_invalid_utf8(text)} is a URI, which is not supported here. Use a local path."
        )
    # `Path.expanduser` raises for a name such as "~draft" if there is no such user.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def resolve_path(path: PathLike | StoragePath) -> StoragePath:
    """Return the absolute `StoragePath` of a local path, or of any URI that PyArrow supports."""
    if isinstance(path, StoragePath):
        return path
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path is needed, not this {type(path).__name__}.")
    text = os.fspath(path)
    display_name = escape_invalid_utf8(text)
    if not is_uri(text):
        # Unlike `Path.resolve`, this does not raise for a loop of symbolic links.
        real_path = os.path.realpath(expand_local_path(text))
        return StoragePath(Path(real_path).as_posix(), display_name)
    try:
        filesystem, filesystem_path = fs.FileSystem.from_uri(text)
    except (pa.ArrowException, OSError, ImportError, ValueError) as error:
        # A malformed URI may contain whitespace, so its end in the message cannot be inferred.
        error.args = (str(error).replace(text, display_name),)
        raise InputError(f"Cannot open {display_name}: {describe_error(error)}.") from None
    if isinstance(filesystem, fs.LocalFileSystem):
        return StoragePath(filesystem_path.rstrip("/"), display_name)
    return RemoteStoragePath(filesystem_path.rstrip("/"), display_name, filesystem)


def escape_invalid_utf8(name: str) -> str:
    """Return a file name as valid text, or a URI without its credentials and query.

    Bytes that are not UTF-8 are escaped, so that names stay distinct.
    """
    if is_uri(name):
        name = redact_uri(name)
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
