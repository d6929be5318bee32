r"""
The cusp's own coordinates (figure 9)
=====================================

Bursts of nearby states show how the readings stretch the hidden square. A diffusion map that undoes the
stretch returns cosines of :math:`x` and :math:`\beta_1`, from histories of one number. A square has two equal
eigenvalues, so the pair comes back turned by some angle.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from skmanifoldot import DelayEmbedder, MahalanobisDiffusionMap
from skmanifoldot.datasets import make_cusp_bursts

histories, state, bursts = make_cusp_bursts(4000, 20, random_state=0)
embed = make_pipeline(DelayEmbedder(layout="histories"), PCA(), MahalanobisDiffusionMap())
embed.fit(histories, mahalanobisdiffusionmap__bursts=bursts)

state, phi = state[::20], embed.transform(histories[::20])
cosines = np.sqrt(2) * np.sin(np.pi * state / 2)
phi = phi @ orthogonal_procrustes(phi, cosines)[0]
print(f"RMS error against the cosines, turned back: {np.sqrt(np.mean((phi - cosines) ** 2)):.3f}")

figure, axes = plt.subplots(1, 4, figsize=(13, 3.8), layout="constrained")
hidden, found = ("$x$", r"$\beta_1$"), (r"$\phi^M_1$", r"$\phi^M_2$")
for k in range(2):
    axes[k].scatter(*phi.T, c=state[:, k], s=7, linewidths=0)
    axes[k].set(title=f"Coloured by {hidden[k]}", xlabel=found[0], ylabel=found[1], aspect="equal")
    axes[2 + k].scatter(*state.T, c=phi[:, k], s=7, linewidths=0, cmap="magma")
    axes[2 + k].set(title=f"Coloured by {found[k]}", xlabel=hidden[0], ylabel=hidden[1], aspect="equal")
plt.show()
