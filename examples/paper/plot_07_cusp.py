r"""
A line of poles: the cusp (figure 7)
====================================

The surface :math:`\beta_2 = x^3 - \beta_1 x` folds over the plane of its parameters, and the density there
is infinite along both folds. One step in :math:`\beta_1` unfolds it, although :math:`x` is never read.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from skmanifoldot import DelayEmbedder, find_singularities, pushforward_density
from skmanifoldot.datasets import cusp, make_cusp
from skmanifoldot.plotting import EmbeddingDisplay

histories, state = make_cusp(20_000, moving="beta1", length=2, random_state=0)
x, beta1 = state.T
embed = make_pipeline(DelayEmbedder(1, layout="histories"), PCA(3))

# Where a surface is unfolded, neighbours on it share their hidden state.
for name, rows in (("one reading", histories[:, -1]), ("two readings", embed.fit_transform(histories))):
    guess = cross_val_predict(KNeighborsRegressor(), rows, x, cv=2)
    print(f"RMS error of x from the neighbours in {name}: {np.sqrt(np.mean((guess - x) ** 2)):.3f}")


def cut(x):
    return cusp(np.c_[x, np.full_like(x, 2 / 3)])


section = cut(np.random.default_rng(0).uniform(-1, 1, 50_000))
poles = find_singularities(section)["location"]
print(f"Poles for β₁ = 2/3: {poles.round(4).tolist()}, against the true ±{2 * (2 / 9) ** 1.5:.4f}")

# %%

figure = plt.figure(figsize=(10, 8.5), layout="constrained")
ax = figure.add_subplot(221, title="The density of the parameters", xlabel=r"$\beta_1$", ylabel=r"$\beta_2$")
dense = make_cusp(1_000_000, moving="beta1", length=1, random_state=1)[0][:, 0]
ax.hist2d(
    *dense.T,
    bins=160,
    range=[(-1, 1), (-0.8, 0.8)],
    cmap="YlOrRd",
    norm="log",
    vmin=10,
    cmin=1,
    rasterized=True,
)
ax.axvline(2 / 3, color="C2")

ax = figure.add_subplot(222, projection="3d", title="The hidden surface")
ax.scatter(beta1, cusp(state), x, c=x, s=2, depthshade=False, rasterized=True)
folds = np.linspace(-1, 1, 200) / np.sqrt(3)
ax.plot(3 * folds**2, -2 * folds**3, folds, color="black", zorder=5)
ax.set(xlabel=r"$\beta_1$", ylabel=r"$\beta_2$", zlabel="$x$")
ax.view_init(16, -12)

ax = figure.add_subplot(223, title=r"The cut at $\beta_1 = 2/3$", xlabel=r"$\beta_2$", ylim=(0, 9))
ax.hist(section, bins=100, density=True, color="C2", alpha=0.5, label="sample")
grid = np.linspace(-1 / 3, 1 / 3, 2000)
ax.plot(grid, pushforward_density(cut, stats.uniform(-1, 2), grid), color="black", lw=1, label="equation (6)")
ax.legend(frameon=False, loc="upper center")

ax = figure.add_subplot(224, projection="3d", title="Principal components of two readings")
EmbeddingDisplay.from_estimator(
    embed, histories, color=x, components=(0, 1, 2), colorbar=False, s=3, depthshade=False, ax=ax
)
plt.show()
