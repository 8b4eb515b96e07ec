"""Translation of I/O exceptions into messages that contain no credentials."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from distjig.core.errors import DistjigError, InputError
from distjig.core.redaction import redact_exception


def describe_error(error: BaseException) -> str:
    """Return the cause of an I/O error on one line. Also redacts `error`, which stays chained."""
    redact_exception(error)
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return " ".join(str(error).split()).rstrip(".: ")


@contextmanager
def sanitize_errors() -> Iterator[None]:
    """Redact exceptions in the block. Arrow's can contain a URL with an Azure SAS token."""
    try:
        yield
    except Exception as error:
        redact_exception(error)
        raise


@contextmanager
def translate_access_errors(path: object) -> Iterator[None]:
    """Raise InputError, with `str(path)`, if a lookup or a listing in the block fails."""
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"Cannot reach {path}: {describe_error(error)}.") from None


@contextmanager
def translate_write_errors(path: object) -> Iterator[None]:
    """Raise DistjigError, with `str(path)`, for an OSError in the block, such as a full disk."""
    try:
        yield
    except OSError as error:
        raise DistjigError(
            f"Cannot write {path}: {describe_error(error)}. Fix that, and run again."
        ) from None
