"""
On a line, measure fixes metric (figure 10)
===========================================

An invertible map :math:`S` moves evenly spaced points to uneven ones, which are even again in the metric
that :math:`S` carries along. In one dimension, undoing the change of measure and undoing the change of
metric both give back :math:`x`.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmanifoldot import CumulativeTransport1D, MahalanobisDiffusionMap
from skmanifoldot.plotting import TransportDisplay


def warp(x):
    return x + 0.12 * np.sin(2 * np.pi * x)


x = (np.arange(3000)[:, None] + 0.5) / 3000
y = warp(x)
by_measure = CumulativeTransport1D().fit_transform(y)

# A hidden step of unit variance is stretched by the slope of the map.
variances = np.gradient(y[:, 0], x[:, 0])[:, None, None] ** 2
flat = MahalanobisDiffusionMap(1, coordinates="isometric").fit_transform(y, covariances=variances)
by_metric = 0.5 + (flat - flat.mean()) * np.sign(flat[-1] - flat[0])

for name, recovered in (("measure", by_measure), ("metric", by_metric)):
    print(f"RMS error of x from the {name}: {np.sqrt(np.mean((recovered - x) ** 2)):.5f}")

ax = TransportDisplay(x, y, line=True).plot(bins=50, color="black", lw=2).ax_
marks = np.linspace(0, 1, 21)
ax.vlines(marks, 0, warp(marks), color="0.85", lw=0.8, zorder=0)
ax.hlines(warp(marks), 0, marks, color="0.85", lw=0.8, zorder=0)
ax.plot(np.r_[marks, 0 * marks], np.r_[0 * marks, warp(marks)], "o", color="C3", ms=4)
ax.set(xlabel="$x$, even in the metric $g$", ylabel="$S(x)$, even in the metric $S_* g$")
plt.show()
