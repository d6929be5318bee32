"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function on first use, release the GIL in it, and keep the machine code on disk."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            # numba refuses to cache when neither the package's folder nor the user's cache is writable.
            return njit(nogil=True, **options)(function)

    return decorate
