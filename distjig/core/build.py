"""The fingerprint of the installed package, for checkpoint keys and the check of Ray nodes."""

import hashlib
import os
import zlib
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]
BUILD_SUFFIXES = (".py", ".npz", ".html", ".css", ".js")  # code, weights and report templates


@cache
def compute_build_fingerprint() -> str:
    """Return 16 hexadecimal digits that change with any code or weight file of the package."""
    return hash_build_files(PACKAGE_DIRECTORY)


def hash_build_files(package_directory: Path) -> str:
    """Hash relative paths and contents, so that a checkout and its wheel have the same digest."""
    checksums = []
    for directory, subdirectories, file_names in os.walk(package_directory):
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith((".", "__pycache__"))
        ]
        prefix = Path(directory).relative_to(package_directory).as_posix()
        for name in file_names:
            if name.endswith(BUILD_SUFFIXES) and not name.startswith("."):
                checksums.append((prefix, name, zlib.crc32(Path(directory, name).read_bytes())))
    return hashlib.sha256(repr(sorted(checksums)).encode()).hexdigest()[:16]
