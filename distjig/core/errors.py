"""The exceptions that the command line prints as one message, without a traceback."""

import errno

from distjig.core.redaction import redact_text

INTERRUPTED_EXIT_STATUS = 130  # the exit status after Ctrl-C
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DistjigError(Exception):
    """A failure such as a full disk or an unreachable cluster. Exit status 1.

    Credentials in URIs are removed from the message.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact_text(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(DistjigError, ValueError):
    """An input or an option is invalid. Exit status 2."""


def is_disk_full(error: BaseException | None) -> bool:
    """Return whether a full disk, a quota or a file size limit is in the chain of `error`."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
            return True
        error = error.__context__
    return False
