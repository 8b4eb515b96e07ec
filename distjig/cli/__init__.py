"""The command-line entry point: process setup, SIGINT handling, error messages and exit statuses.

The commands only parse arguments, call the Python API and print summaries.
"""

import gc
import io
import os
import signal
import sys
from contextlib import suppress

from distjig.core.errors import INTERRUPTED_EXIT_STATUS, DistjigError, InputError, is_disk_full
from distjig.execution.process_setup import configure_process

_FAILURE_EXIT_STATUS = 1
_INPUT_ERROR_EXIT_STATUS = 2
_SIGINT_RESEND_DELAY_SECONDS = 0.01


def main() -> None:
    """Run the command in `sys.argv`, and report expected errors without a traceback."""
    received_signals = _install_sigint_handler()
    try:
        _run_command()
    except BaseException as error:
        # An interrupted import may fail with any type of exception.
        if received_signals or getattr(error, "code", None) == INTERRUPTED_EXIT_STATUS:
            print("distjig: interrupted.", file=sys.stderr, flush=True)
            os._exit(INTERRUPTED_EXIT_STATUS)  # does not wait for threads that run a kernel
        if not isinstance(error, DistjigError | MemoryError | OSError):
            gc.freeze()  # shortens the final collection; a normal SystemExit passes here too
            raise
        from distjig.core.terminal import escape_control_characters

        print(f"distjig: {escape_control_characters(_format_error(error))}", file=sys.stderr)
        is_input_error = isinstance(error, InputError) and not is_disk_full(error)
        sys.exit(_INPUT_ERROR_EXIT_STATUS if is_input_error else _FAILURE_EXIT_STATUS)


def _format_error(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory."
    if isinstance(error, OSError) and is_disk_full(error):
        target = error.filename or "the output"
        return f"Cannot write {target}: {error.strerror}. Fix that, and run again."
    return str(error)


def _install_sigint_handler() -> list[int]:
    """Return a list to which each SIGINT is appended before KeyboardInterrupt is raised.

    Python discards an exception in a finalizer or callback, so the signal is then sent again.
    """
    received_signals: list[int] = []

    def handle_sigint(signal_number: int, frame: object) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    def handle_unraisable(event: sys.UnraisableHookArgs) -> None:
        if event.exc_type is KeyboardInterrupt:
            from threading import Timer

            Timer(_SIGINT_RESEND_DELAY_SECONDS, os.kill, (os.getpid(), signal.SIGINT)).start()
        elif not received_signals:
            sys.__unraisablehook__(event)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, handle_sigint)
        sys.unraisablehook = handle_unraisable
    return received_signals


def _run_command() -> None:
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A finished solve must not fail because the encoding lacks a character of its summary.
        sys.stdout.reconfigure(errors="replace")
    from distjig.cli.commands import app

    try:
        app()
    finally:
        _flush_stdout()


def _flush_stdout() -> None:
    """Raise a write error here, since Python would report it at shutdown with exit status 120."""
    try:
        print(end="", flush=True)
    except OSError:
        with suppress(OSError):
            sys.stdout.close()  # discards the buffer
        raise
