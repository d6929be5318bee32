"""
Many folds (figure 5)
=====================

Each fold leaves a pole in the histogram. The recipe stays the same: delays, a diffusion map, and transport
of its first coordinate to the uniform density.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from skmanifoldot import CumulativeTransport1D, DelayEmbedder, DiffusionMap, find_singularities
from skmanifoldot.datasets import make_many_folds
from skmanifoldot.plotting import EmbeddingDisplay

histories, x = make_many_folds(30_000, random_state=0)
y = histories[:, -1]
print(find_singularities(y))

embed = make_pipeline(DelayEmbedder(layout="histories"), PCA(), DiffusionMap(2, drop_harmonics=False))
first = embed.fit_transform(histories)[:, :1]
known = np.where(np.arange(len(x)) < 5, x, np.nan)
recovered = CumulativeTransport1D(increasing="auto").fit_transform(first, known)[:, 0]
print(f"RMS error of the hidden state: {np.sqrt(np.mean((recovered - x) ** 2)):.4f}")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
left.scatter(x, y, c=x, s=4, rasterized=True)
left.set(title="The hidden curve", xlabel="$x$", ylabel="$y$")
slices, colors = [y[(20 * x).astype(int) == k] for k in range(20)], plt.cm.viridis(np.linspace(0, 1, 20))
middle.hist(
    slices, 90, stacked=True, density=True, color=colors, orientation="horizontal", histtype="stepfilled"
)
middle.set(title="The histogram, by origin", xlabel="density", ylim=left.get_ylim())
EmbeddingDisplay.from_estimator(embed, histories, color=x, colorbar=False, s=8, ax=right)
right.set(title="The diffusion map of the delays", xlabel=r"$\phi_1$", ylabel=r"$\phi_2$")
plt.show()
