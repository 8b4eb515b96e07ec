"""A decorator for Python functions that kernels may also call. It does not import Numba."""

from collections.abc import Callable
from typing import Any

# `distjig.kernels.jit` registers these with Numba when it decorates its next function.
pending_functions: list[Callable[..., Any]] = []


def mark_jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `function` unchanged, and queue it for Numba's `register_jitable`."""
    pending_functions.append(function)
    return function
