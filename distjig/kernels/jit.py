"""The decorators that compile all kernels with Numba, and casts for use in kernels.

A kernel is called from Python, and a helper only from compiled code. Neither may allocate arrays.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import intrinsic, register_jitable

from distjig.core.jitable import pending_functions
from distjig.kernels.disk_cache import compute_source_checksum, enable_disk_cache

# Compiled code allocates nothing, so reference counting (`_nrt`) is disabled. Passing a tuple of
# arrays is then free, and threads that share an array do not contend for its atomic counter.
_BASE_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
HELPER_OPTIONS = {"no_cpython_wrapper": True, "_nrt": False}
INLINED_OPTIONS = HELPER_OPTIONS | {"forceinline": True}


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    dispatcher = _create_dispatcher(function)
    enable_disk_cache(dispatcher)
    return dispatcher


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return _create_dispatcher(function, **HELPER_OPTIONS)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that is always inlined, for inner loops.

    A call that is not inlined copies the pointer, shape and strides of every array argument.
    """
    return _create_dispatcher(function, **INLINED_OPTIONS)


def _create_dispatcher[Function: Callable[..., Any]](
    function: Function, **options: object
) -> Function:
    """Return `numba.njit(function)`, after registering the functions from `mark_jitable`."""
    compute_source_checksum(function.__module__)
    while pending_functions:
        jitable = pending_functions.pop()
        compute_source_checksum(jitable.__module__)
        register_jitable(**HELPER_OPTIONS)(jitable)
    with _enable_jit():
        return cast(Function, numba.njit(**_BASE_OPTIONS | options)(function))


@contextmanager
def _enable_jit() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT inside the block: as plain Python, kernels would overflow."""
    previous_value = numba.config.DISABLE_JIT
    numba.config.DISABLE_JIT = 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = previous_value


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Runs each compilation inside a context from `context_factory`. Compilations can nest."""

    def __init__(self, context_factory: Callable[[], AbstractContextManager[object]]) -> None:
        self._context_factory = context_factory
        self._open_contexts: list[ExitStack] = []

    def on_start(self, _: object) -> None:
        self._open_contexts.append(ExitStack())
        self._open_contexts[-1].enter_context(self._context_factory())

    def on_end(self, _: object) -> None:
        if self._open_contexts:
            self._open_contexts.pop().close()


if numba.config.DISABLE_JIT:
    event.register("numba:compile", _CompilationListener(_enable_jit))


def report_compilation(report_message: Callable[[str], None]) -> AbstractContextManager[object]:
    """Return a context in which the first cache miss explains the delay to `report_message`."""

    @cache
    def report_once() -> AbstractContextManager[None]:
        report_message(
            "Compiling for this processor. It takes some seconds, on the first run only."
        )
        return nullcontext()

    listener_context: AbstractContextManager[object]
    listener_context = event.install_listener("numba:compile", _CompilationListener(report_once))
    return listener_context


@contextmanager
def measure_compile_seconds() -> Iterator[list[float]]:
    """Yield a list that receives, on exit, the seconds spent compiling and loading kernels.

    The list stays empty if no kernel was compiled or loaded.
    """
    seconds: list[float] = []
    with event.install_timer("numba:compiler_lock", seconds.append):
        yield seconds


def as_readonly[Value](value: Value) -> Value:
    """Return a read-only view of an array, or a named tuple with read-only views of its arrays.

    Ray delivers read-only arrays, and Numba would compile a second version of a kernel for those.
    """
    result: Any = value
    if isinstance(value, np.ndarray):
        if value.flags.writeable:
            result = value.view()
            result.setflags(False)
    elif isinstance(value, tuple):
        result = type(value)(*map(as_readonly, value))
    return result  # type: ignore[no-any-return]  # calling `cast` would take a third of the time


# An intrinsic is a function whose body is written in LLVM IR. Numba first calls its typing function
# with the argument types, and receives a signature and a code generator. It then calls the
# generator with the argument values, to emit instructions inline at the call site.


def _generate_bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a `bitcast`, which changes the type of a value but none of its bits."""
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


def _infer_bitcast_to_float(typing_context: Any, bits: Any) -> Any:
    return numba.float32(numba.int32), _generate_bitcast


def _infer_bitcast_to_int(typing_context: Any, value: Any) -> Any:
    return numba.int32(numba.float32), _generate_bitcast


# Reinterpret an int32 as the float32 with the same bits, and the reverse.
bitcast_to_float: Callable[[Any], Any] = intrinsic(_infer_bitcast_to_float)
bitcast_to_int: Callable[[Any], Any] = intrinsic(_infer_bitcast_to_int)
# Gives indices and literals one type, so that a helper is compiled once and not for each type.
to_int64 = cast(Callable[[Any], int], np.int64)
