"""One BLAS thread while this package runs its own.

The products here are small or already spread over Python threads. BLAS's pool then only competes for the
cores, and its idle threads spin: a fit takes up to twice as long.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

# The limit holds for the whole process, so the first caller sets it and the last one lifts it.
_lock, _limit, _n_callers = Lock(), ExitStack(), 0
_controller = cache(ThreadpoolController)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _n_callers
    with _lock:
        if not _n_callers:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _n_callers += 1
    try:
        yield
    finally:
        with _lock:
            _n_callers -= 1
            if not _n_callers:
                _limit.close()
