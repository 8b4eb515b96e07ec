"""Temporary directories that are removed even if the process that created them is killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

_PREFIX = "distjig-scratch-"
_LOCK_FILE = ".lock"  # locked for as long as the directory's owner runs


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a new temporary directory, and remove it afterwards.

    If this process is killed, loky's resource tracker removes the directory. If the tracker is
    killed too, the next call on the same machine removes it.
    """
    from loky.backend import resource_tracker

    remove_orphaned_scratch_directories()
    with ExitStack() as stack:
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX))
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        resource_tracker.register(str(directory), "folder")
        stack.callback(resource_tracker.unregister, str(directory), "folder")
        # The file gets its final name only once locked, so no other process can lock it first.
        pending_path = directory / f"{_LOCK_FILE}.pending"
        if _acquire_lock(stack.enter_context(pending_path.open("wb"))):
            pending_path.rename(directory / _LOCK_FILE)
        yield directory


def remove_orphaned_scratch_directories() -> None:
    """Remove this user's scratch directories whose owning process has ended."""
    with suppress(OSError):
        for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError), (directory / _LOCK_FILE).open("r+b") as lock_file:
                if _acquire_lock(lock_file):
                    shutil.rmtree(directory, ignore_errors=True)


def _acquire_lock(file: IO[bytes]) -> bool:
    """Lock `file`. Return False if it is locked already, or if the file system has no locks."""
    with suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
