"""
The density along the unfolded curve (figure 4)
===============================================

A delay lifts the folded curve out of its plane. Over the arclength of the lifted curve the density is
continuous, although its shadow on the :math:`y` axis has a jump and a pole.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmanifoldot import ArcLength, pushforward_density
from skmanifoldot.datasets import fold, make_fold

histories, x = make_fold(100_000, length=2, step=0.2, random_state=0)
curve = ArcLength().fit(histories)
density, edges = np.histogram(curve.transform(histories), bins=60, density=True)

grid = np.linspace(0, 1, 400)
lifted = np.c_[fold(grid - 0.2), fold(grid)]
s = curve.transform(lifted)[:, 0]
estimate = np.interp(s, (edges[1:] + edges[:-1]) / 2, density)

# Equation (9): the density is the inverse of the speed along the curve.
speed = np.linalg.norm(np.gradient(lifted, grid, axis=0), axis=1)
print(f"Length {curve.length_:.4f}, against the true {np.trapezoid(speed, grid):.4f}")
print(f"Mean relative error of the density along it: {np.mean(np.abs(estimate * speed - 1)):.3f}")

# %%
# On the right, each density stands on its own axis.

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 5), subplot_kw={"projection": "3d"}, layout="constrained"
)
floor = np.full_like(grid, lifted.min())
left.plot(grid, fold(grid), floor, color="0.5", label="$(x, T(x))$")
left.plot(0 * grid, fold(grid), lifted[:, 0], color="C3", label="the delay embedding")
left.scatter(grid, fold(grid), lifted[:, 0], c=s, s=10, depthshade=False)
left.set(title="Lifted by one delay", xlabel="$x$", ylabel="$y = T(x)$", zlabel=r"$T(x - \tau)$")

y = grid[:-3]
for across, along, height, color, label in (
    (grid, 0 * grid, np.ones_like(grid), "C0", "over $x$"),
    (0 * y, y, pushforward_density(fold, "uniform", y), "C3", "over $y$"),
    (grid, fold(grid), estimate, "C2", "over the arclength"),
):
    right.plot(across, along, height, color=color, label=label)
    right.plot_surface(
        np.array([across] * 2),
        np.array([along] * 2),
        np.array([0 * height, height]),
        color=color,
        alpha=0.3,
        shade=False,
        lw=0,
        ccount=400,
        antialiased=False,
    )
right.set(title="Three densities", xlabel="$x$", ylabel="$y$", zlabel="density")
for ax in (left, right):
    ax.view_init(24, -40)
    ax.set_box_aspect(None, zoom=0.9)
    ax.legend(frameon=False, loc="upper left")
plt.show()
