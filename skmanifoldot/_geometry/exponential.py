"""An exponential that numba can vectorise. The C library's is a call, and keeps a loop scalar."""

import numpy as np

from skmanifoldot._compiled import compiled


@compiled(fastmath={"contract", "nnan", "nsz"})
def exp(x: float) -> float:
    """Return e**x to 13 digits for x <= 700. Below -700 it stays at e**-700."""
    x = x if x > -700.0 else -700.0
    twos = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - twos * 0.6931471805599453
    # Taylor's series to degree 11 suffices, as |r| <= log(2) / 2.
    tail = 1 / 720 + r * (
        1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800))))
    )
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))
    return series * np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)
