"""Transactional output: a result is staged and then committed, next to the user's own files."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from distjig.core.errors import DistjigError, InputError, is_disk_full
from distjig.storage.io_errors import describe_error, translate_write_errors
from distjig.storage.local_path import PARTIAL_SUFFIX
from distjig.storage.manifest import (
    PendingFile,
    list_managed_files,
    make_pending_entry,
    read_pending_files,
    write_manifest,
)
from distjig.storage.paths import PathLike, StoragePath, resolve_path

_LOCK_FILE = "claim"  # in the work directory; contains the token of the run that may commit
_STAGING_PREFIX = "result"


def list_replaced_paths(directory: StoragePath, reserved_pattern: str) -> set[str]:
    """Return the absolute paths that a result with the names of `reserved_pattern` would replace.

    They include `directory` itself if it has no other visible file.
    """
    names = _select_reserved(list_managed_files(directory), reserved_pattern)
    if not names:
        return set()
    paths = {f"{directory.path}/{name}" for name in names | set(map(_get_top_level_name, names))}
    if all(name in names or name.startswith(".") for name in directory.list_files()):
        paths.add(directory.path)
    return paths


class OutputDirectory:
    """A directory that is validated and locked on construction, until its `with` block ends.

    `reserved_pattern` matches every top-level name that the result might use. `marker_file` is
    committed last, and marks the result as complete. Replacing any existing file requires
    `overwrite`, except for the unmodified files of an interrupted commit.
    """

    def __init__(
        self,
        path: PathLike | StoragePath,
        reserved_pattern: str,
        marker_file: str,
        overwrite: bool,
    ) -> None:
        self.path = resolve_path(path)
        self._reserved_pattern = reserved_pattern
        self._marker_file = marker_file
        self._overwrite = overwrite
        self._validate_directory()
        self._initial_fingerprint = (self.path / marker_file).compute_fingerprint()
        self._is_new = self.path.is_local and not self.path.is_directory()
        self.work_directory = self._choose_work_directory()
        self._token = os.urandom(8).hex()
        self._open_lock = ExitStack()
        try:
            self.work_directory.make_directory()
            self._acquire_lock()
        except OSError as error:
            self._open_lock.close()
            error_type = DistjigError if is_disk_full(error) else InputError
            raise error_type(
                f"Cannot write to {self.path}: {describe_error(error)}. Fix that, and run again."
            ) from None

    def __enter__(self) -> OutputDirectory:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._open_lock.close()
        with suppress(OSError, InputError):  # a work directory with checkpoints is kept
            if self.work_directory.list_names() == [_LOCK_FILE] and self._has_lock():
                self.work_directory.remove_path()

    @contextmanager
    def stage_files(self) -> Iterator[StoragePath]:
        """Yield a staging directory. On success, commit its files and delete the work directory."""
        staging_directory = self.work_directory / f"{_STAGING_PREFIX}-{self._token}"
        with translate_write_errors(self.path):
            self._check_ownership()
            for name in self.work_directory.list_names():
                if name.startswith(_STAGING_PREFIX):  # of a run that was killed while it wrote
                    (self.work_directory / name).remove_path()
            staging_directory.make_directory()
            try:
                yield staging_directory
                self._commit_files(staging_directory)
            finally:
                with suppress(OSError):
                    staging_directory.remove_path()
            self._open_lock.close()
            with suppress(OSError):  # the result is complete even if the cleanup fails
                self.work_directory.remove_path()

    def _validate_directory(self) -> None:
        if not self.path.display_name:  # as from an unset shell variable
            raise InputError(
                "The output directory's name is empty. For the current directory, pass '.'."
            )
        if self.path.has_directories and self.path.is_file():
            raise InputError(f"The output path {self.path} is a file. Pass a directory.")
        managed = list_managed_files(self.path)
        unmanaged = set(self.path.list_names()) - set(map(_get_top_level_name, managed))
        self._reject_unmanaged(_select_reserved(unmanaged, self._reserved_pattern))
        replaced = _select_reserved(managed, self._reserved_pattern)
        self._check_replaceable(replaced, read_pending_files(self.path))

    def _choose_work_directory(self) -> StoragePath:
        """Return a hidden child, or a hidden sibling if one rename can create the directory."""
        name = f".distjig-work-{self._marker_file.partition('.')[0]}"
        if not self._is_new:
            return self.path / name
        local_path = Path(self.path.path)
        return resolve_path(local_path.with_name(f".{local_path.name}{name}"))

    def _check_replaceable(self, names: set[str], pending_files: set[PendingFile]) -> None:
        """Require `overwrite` if any of `names` exists and is not from an interrupted commit."""
        if self._overwrite:
            return
        pending_names = {entry[0] for entry in pending_files}
        for name in sorted(_select_existing(self.path, names)):
            if name in pending_names:
                entry = make_pending_entry(self.path, name)
                is_empty = entry[1:2] == (0,)  # as after an interrupted upload to Azure
                if is_empty or entry in pending_files:
                    continue
            raise InputError(
                f"{self.path} contains an earlier result, including {name}. "
                "Pass --overwrite to replace it, or choose another directory."
            )

    def _reject_unmanaged(self, names: set[str]) -> None:
        if names:
            raise InputError(
                f"{self.path / min(names)} was not written by distjig and would be replaced. "
                "Move it, or choose another output directory."
            )

    def _acquire_lock(self) -> None:
        """Write this run's token to the lock file.

        With file locks, the first of two runs owns the directory; without them, the last does. In
        both cases a killed run leaves nothing that blocks the next one.
        """
        lock_path = self.work_directory / _LOCK_FILE
        if lock_path.is_local:
            file = self._open_lock.enter_context(Path(lock_path.path).open("ab"))  # noqa: SIM115
            if not _try_lock(file.fileno()):
                self._open_lock.close()
                raise InputError(
                    f"Another distjig is writing to {self.path}. "
                    "Wait for it, or choose another directory."
                )
        lock_path.write_bytes(self._token.encode())

    def _has_lock(self) -> bool:
        lock_path = self.work_directory / _LOCK_FILE
        return lock_path.is_file() and lock_path.read_bytes() == self._token.encode()

    def _check_ownership(self) -> None:
        """Raise DistjigError if another run has committed a result or replaced the token."""
        fingerprint = (self.path / self._marker_file).compute_fingerprint()
        if fingerprint != self._initial_fingerprint or not self._has_lock():
            raise DistjigError(
                f"Another distjig has taken {self.path} since this one began, "
                "so this result was not saved. Run again with another directory."
            )

    def _commit_files(self, staging_directory: StoragePath) -> None:
        """Replace the previous result with the complete files of `staging_directory`."""
        self._check_ownership()
        staged = staging_directory.list_files()
        names = {name for name in staged if not name.endswith(PARTIAL_SUFFIX)}
        if self._is_new and not self.path.is_directory() and len(names) == len(staged):
            write_manifest(staging_directory, names)
            staging_directory.move_to(self.path)
            return
        managed = list_managed_files(self.path)
        self._reject_unmanaged(_select_existing(self.path, names) - managed)
        # Results of another kind stay, such as a bag next to its solution.
        replaced = _select_reserved(managed, self._reserved_pattern)
        pending_files = read_pending_files(self.path)
        self._check_replaceable(replaced, pending_files)
        pending_files |= {make_pending_entry(staging_directory, name) for name in names}
        self.path.make_directory()
        # List the old and the new files first, so that a crash leaves no file unmanaged.
        write_manifest(self.path, managed | names, pending_files)
        self._remove_files(replaced)
        self._move_files(staging_directory, names)
        kept = managed - replaced - names
        still_pending = [entry for entry in pending_files if entry[0] in kept]
        write_manifest(self.path, kept | names, still_pending)

    def _remove_files(self, names: set[str]) -> None:
        """Delete the marker file, then the rest of `names`, then their empty subdirectories."""
        for name in sorted(names, key=lambda name: name != self._marker_file):
            if (self.path / name).is_file():
                (self.path / name).remove_path()
        for subdirectory in _list_parents(names) - {""}:
            if not (self.path / subdirectory).list_names():
                (self.path / subdirectory).remove_path()

    def _move_files(self, staging_directory: StoragePath, names: set[str]) -> None:
        """Move `names` into the directory, with the marker file last."""
        for subdirectory in _list_parents(names) - {""}:
            (self.path / subdirectory).make_directory()
        for name in sorted(names, key=lambda name: name == self._marker_file):
            (staging_directory / name).move_to(self.path / name)


def _get_top_level_name(relative_path: str) -> str:
    return relative_path.partition("/")[0]


def _list_parents(relative_paths: Iterable[str]) -> set[str]:
    """Return the parent of each path, with "" for the top level."""
    return {path.rpartition("/")[0] for path in relative_paths}


def _select_reserved(relative_paths: set[str], reserved_pattern: str) -> set[str]:
    pattern = re.compile(reserved_pattern)
    return {path for path in relative_paths if pattern.fullmatch(_get_top_level_name(path))}


def _select_existing(directory: StoragePath, relative_paths: set[str]) -> set[str]:
    """Return the paths that exist in `directory`, with one listing request for each parent."""
    return relative_paths & {
        f"{parent}/{name}" if parent else name
        for parent in _list_parents(relative_paths)
        for name in (directory / parent if parent else directory).list_names()
    }


def _try_lock(file_descriptor: int) -> bool:
    """Return False if another run has locked the file; True on success or without lock support."""
    try:
        import fcntl

        fcntl.flock(file_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return not isinstance(error, BlockingIOError)
    return True
