"""Distinguishing a failure of the machine, such as a full disk, from a failure of a batch job."""

import errno
import os
import platform

from distjig.core.errors import DISK_FULL_ERRNOS, DistjigError
from distjig.storage.journal import Record

_STATUS = "machine_failure"
_EXHAUSTION_ERRNOS = (*DISK_FULL_ERRNOS, errno.ENFILE)


class MachineError(DistjigError):
    """The machine prevented a job from running, so the job has no result to record."""


def is_exhaustion_message(message: str) -> bool:
    """Return whether the error `message` reports exhausted disk space or file handles.

    The text is tested, since Arrow and external commands do not pass on an `errno`.
    """
    return any(os.strerror(code) in message for code in _EXHAUSTION_ERRNOS)


def describe_scratch_error(error: OSError) -> str:
    """Return the message for an `error` in writing a temporary file."""
    return (
        f"Cannot write temporary files: {error.strerror or error}. "
        "Free some disk space, or set TMPDIR to another directory."
    )


def create_machine_failure(message: str) -> Record:
    """Return the record of a machine failure with the error `message`.

    A worker returns it instead of raising, since Ray adds a traceback to an exception.
    """
    return {"status": _STATUS, "error": message, "host": platform.node()}


def raise_machine_failure(record: Record) -> None:
    """Raise MachineError if `record` is from `create_machine_failure`."""
    if record["status"] == _STATUS:
        raise MachineError(
            f"The batch stopped after a failure of the machine {record['host']}: "
            f"{record['error'].rstrip('. ')}. The same command resumes the batch."
        )
