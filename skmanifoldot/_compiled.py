"""The one way in which this package compiles a loop.

Kernels come from the public `njit`. Two additions that rely on numba's internals are skipped if they fail.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit
from numba.extending import is_jitted


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function on first use, release the GIL in it, and keep the machine code on disk."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            # numba names the cache after the function, and by itself watches only the function's own file.
            function.__qualname__ += f"_{_fingerprint(function)}"
            kernel: Any = njit(nogil=True, cache=True, **options)(function)
            # The cache only saves time, so a full disk or a damaged file counts as a miss.
            for name in ("load_overload", "save_overload"):
                setattr(kernel._cache, name, _ignoring_errors(getattr(kernel._cache, name)))
        except Exception:
            # No folder is writable, or this numba keeps its cache in another way.
            kernel = njit(nogil=True, **options)(function)
        with suppress(Exception):
            kernel.__class__ = _interruptible(kernel.__class__)
        return kernel

    return decorate


def _ignoring_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        with suppress(Exception):
            return method(*arguments, **named)

    return call


@cache
def _interruptible(dispatcher: Any) -> type:
    """Return a subclass of numba's dispatcher in which Ctrl-C comes out as itself."""

    class Kernel(dispatcher):
        def __call__(self, *arguments: Any, **named: Any) -> Any:
            try:
                return super().__call__(*arguments, **named)
            except SystemError as error:
                # numba runs Python code to return an array. A signal that waited for the kernel is raised
                # there, and comes out wrapped in one SystemError or more.
                cause: BaseException = error
                while isinstance(cause, SystemError) and cause.__cause__ is not None:
                    cause = cause.__cause__
                raise cause from None

    return Kernel


def _fingerprint(function: Callable[..., Any]) -> str:
    """Digest the source that can end up in a kernel: its file, and the kernels and numbers imported there.

    The name of an imported kernel ends in its own fingerprint.
    """
    digest = sha256(Path(function.__code__.co_filename).read_bytes())
    for value in list(function.__globals__.values()):
        if is_jitted(value) or isinstance(value, int | float):
            digest.update(getattr(value, "__qualname__", repr(value)).encode())
    return digest.hexdigest()[:8]
