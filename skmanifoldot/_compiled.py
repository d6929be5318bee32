"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit
from numba.extending import is_jitted


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function on first use, release the GIL in it, and keep the machine code on disk."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            # numba names its cache after the function, and by itself watches only the function's own file.
            function.__qualname__ += f"_{_fingerprint(function)}"
            return njit(cache=True, nogil=True, **options)(function)
        except (RuntimeError, OSError):
            # numba refuses to cache when neither the package's folder nor the user's cache is writable.
            return njit(nogil=True, **options)(function)

    return decorate


def _fingerprint(function: Callable[..., Any]) -> str:
    """Digest the source that can end up in a kernel: its file, and the kernels and numbers imported there.

    The name of an imported kernel ends in its own fingerprint.
    """
    digest = sha256(Path(function.__code__.co_filename).read_bytes())
    for value in list(function.__globals__.values()):
        if is_jitted(value) or isinstance(value, int | float):
            digest.update(getattr(value, "__qualname__", repr(value)).encode())
    return digest.hexdigest()[:8]
