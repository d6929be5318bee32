r"""
From a marginal density to a joint one (figure 8)
=================================================

Now only :math:`\beta_2` is read, while the state moves in :math:`x`. Two readings fill an area, so the state
has more than one dimension, and they overlap. Three readings give a surface, and with it a joint density.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from skmanifoldot import DelayEmbedder, intrinsic_dimension
from skmanifoldot.datasets import make_cusp
from skmanifoldot.plotting import EmbeddingDisplay

histories, state = make_cusp(20_000, random_state=0)
x, beta1 = state.T
print(f"Intrinsic dimension of the histories: {intrinsic_dimension(histories):.2f}, against the true 2")
for n_delays in range(3):
    neighbours = make_pipeline(DelayEmbedder(n_delays, layout="histories"), KNeighborsRegressor())
    error = np.sqrt(np.mean((cross_val_predict(neighbours, histories, state, cv=2) - state) ** 2))
    print(f"RMS error of the state from the neighbours, with {n_delays} delays: {error:.3f}")

figure = plt.figure(figsize=(10, 8.5), layout="constrained")
ax = figure.add_subplot(221, title="One reading", xlabel=r"$\beta_2$", ylabel="density")
ax.hist(histories[:, 1], bins=101, density=True, color="0.6")

ax = figure.add_subplot(222, projection="3d", title="The hidden surface")
ax.scatter(beta1, histories[:, 1], x, c=x, s=2, depthshade=False, rasterized=True)
ax.set(xlabel=r"$\beta_1$", ylabel=r"$\beta_2$", zlabel="$x$")
ax.view_init(16, -12)

ax = figure.add_subplot(
    223, title="Two readings overlap", xlabel=r"$[\beta_2]_n$", ylabel=r"$[\beta_2]_{n+1}$"
)
ax.scatter(histories[:, 1], histories[:, 2], c=x, s=2, linewidths=0, rasterized=True)

ax = figure.add_subplot(224, projection="3d", title="Principal components of three readings")
embed = make_pipeline(DelayEmbedder(2, layout="histories"), PCA()).fit(histories)
EmbeddingDisplay.from_estimator(
    embed, histories, color=x, components=(0, 1, 2), colorbar=False, s=3, depthshade=False, ax=ax
)
plt.show()
