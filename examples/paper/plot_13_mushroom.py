r"""
Measure or geometry: the mushroom (figures 13 and 14)
=====================================================

The mushroom map bends the unit square. Optimal transport back to the square restores the distribution, but
not the points: by the polar factorisation, a map that preserves measure is left over. The Mahalanobis
diffusion map leaves only an orthogonal one.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import orthogonal_procrustes

from skmanifoldot import DiffusionMap, MahalanobisDiffusionMap, polar_factorization
from skmanifoldot.datasets import make_mushroom

y, x = make_mushroom(4000, random_state=0)
_, transported = polar_factorization(x, y)

# The derivative of the map turns a round hidden covariance into the one that is seen.
derivative = np.eye(2) + 3 * x[:, None, :] ** 2 * [[0, 1], [-1, 0]]
phi = DiffusionMap().fit_transform(x)
psi = DiffusionMap().fit_transform(transported)
phi_m = MahalanobisDiffusionMap().fit_transform(y, covariances=derivative @ derivative.mT)

for name, found in (("Mahalanobis", phi_m), ("Wasserstein", psi)):
    turned = found @ orthogonal_procrustes(found, phi)[0]
    print(f"{name}: RMS error after the best orthogonal map {np.sqrt(np.mean((turned - phi) ** 2)):.3f}")

# %%
# Each point keeps the colour of its hidden place on a chequerboard.

across, up = np.floor(4 * x).astype(int).T
board = plt.cm.tab20(2 * across + (across + up) % 2)
panels = {
    "Hidden points $x$": x,
    r"Transported back, $\tilde x$": transported,
    "Readings $y = S(x)$": y,
    r"Diffusion map $\phi(x)$": phi,
    r"Diffusion map $\psi(\tilde x)$": psi,
    r"Mahalanobis map $\phi^M(y)$": phi_m,
}
figure, axes = plt.subplots(2, 3, figsize=(11, 7.4), layout="constrained")
for ax, (title, points) in zip(axes.flat, panels.items(), strict=True):
    ax.scatter(*points.T, c=board, s=14, linewidths=0)
    ax.set(title=title, aspect="equal")

# %%
# Over the coordinates :math:`\phi`, an orthogonal map has straight, evenly spaced contours.

figure, axes = plt.subplots(1, 4, figsize=(13, 4), sharey=True, layout="constrained")
titles = r"$\phi^M_1$", r"$\phi^M_2$", r"$\psi_1$", r"$\psi_2$"
for ax, title, values in zip(axes, titles, np.c_[phi_m, psi].T, strict=True):
    ax.tricontourf(*phi.T, values, levels=12, cmap="RdBu")
    ax.set(title=title, xlabel=r"$\phi_1$", aspect="equal")
axes[0].set_ylabel(r"$\phi_2$")
plt.show()
