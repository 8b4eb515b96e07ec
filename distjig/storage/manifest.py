"""The manifest of an output directory: the managed files, which alone distjig may delete.

During a commit, the manifest also lists the pending files with their fingerprints. After a crash,
these distinguish a partly moved result from files that the user has edited since.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from distjig.core.errors import InputError
from distjig.schemas import FORMAT_VERSION
from distjig.storage.formats import open_parquet
from distjig.storage.paths import StoragePath

MANIFEST_FILE = ".distjig-files.json"
TRUTH_FILE = "truth.parquet"  # marks a directory as a bag from `mix`

# A file's relative path, followed by the fields of its fingerprint if it exists.
type PendingFile = tuple[str | int, ...]


def list_managed_files(directory: StoragePath) -> set[str]:
    """Return the relative paths of the files that distjig wrote in `directory`."""
    manifest = directory / MANIFEST_FILE
    try:
        listed_names = json.loads(manifest.read_bytes())["files"] if manifest.is_file() else []
        names = {name for name in listed_names if _is_contained_path(name)}
    except ValueError, KeyError, TypeError:
        return set()
    if "tiles" in names:  # version 0.1.0 listed only this directory, with a tile per row of truth
        names.remove("tiles")
        with suppress(InputError), open_parquet(directory / TRUTH_FILE) as truth:
            names |= {f"tiles/{piece}.png" for piece in range(truth.metadata.num_rows)}
    return names


def _is_contained_path(name: str) -> bool:
    """Return whether `name` is relative and has no empty or ".." component."""
    return not {"", ".."} & set(re.split(r"[/\\]", name))


def read_pending_files(directory: StoragePath) -> set[PendingFile]:
    """Return the files of the commits that started in `directory` and did not finish."""
    manifest = directory / MANIFEST_FILE
    try:
        entries = json.loads(manifest.read_bytes())["pending"] if manifest.is_file() else []
        return {(name, *fingerprint) for name, *fingerprint in entries}
    except ValueError, KeyError, TypeError:
        return set()


def make_pending_entry(directory: StoragePath, name: str) -> PendingFile:
    """Return `name` and the fields of the file's fingerprint that a move preserves."""
    if (fingerprint := (directory / name).compute_fingerprint()) is None:
        return (name,)
    size, modification_time, checksum = fingerprint
    # A remote move may be a copy, which has a new modification time.
    return name, size, modification_time if directory.is_local else 0, checksum


def write_manifest(
    directory: StoragePath, names: set[str], pending_files: Iterable[PendingFile] = ()
) -> None:
    """Atomically replace the manifest of `directory`."""
    content = {"format_version": FORMAT_VERSION, "files": sorted(names)}
    if entries := list(pending_files):
        content["pending"] = entries
    (directory / MANIFEST_FILE).write_atomically(json.dumps(content).encode())
