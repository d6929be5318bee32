"""
A closed curve (figure 6)
=========================

The hidden manifold need not be the graph of a function. Three consecutive heights along a loop give a copy
of the loop, and the diffusion map makes it a circle.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from skmanifoldot import CumulativeTransport1D, DelayEmbedder, DiffusionMap
from skmanifoldot.datasets import closed_curve, make_closed_curve
from skmanifoldot.plotting import EmbeddingDisplay

histories, s = make_closed_curve(30_000, random_state=0)
embed = make_pipeline(DelayEmbedder(layout="histories"), PCA(), DiffusionMap(2))
angle = np.arctan2(*embed.fit_transform(histories).T)
recovered = CumulativeTransport1D().fit_transform(angle[:, None])[:, 0]

# A loop has no origin and no direction, so the error is taken after the best choice of both.
offsets = [np.exp(2j * np.pi * (recovered - sign * s)) for sign in (1, -1)]
error = min(np.std(np.angle(offset / offset.mean())) for offset in offsets) / (2 * np.pi)
print(f"RMS error of the position, in turns: {error:.4f}")

across, y = closed_curve(s).T
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
left.scatter(across, y, c=s, cmap="twilight_shifted", s=6, rasterized=True)
left.set(title="The hidden loop", xlabel="$x$", ylabel="$y$")
slices = [y[(20 * s).astype(int) == k] for k in range(20)]
colors = plt.cm.twilight_shifted(np.linspace(0.025, 0.975, 20))
middle.hist(
    slices, 90, stacked=True, density=True, color=colors, orientation="horizontal", histtype="stepfilled"
)
middle.set(title="The histogram, by origin", xlabel="density", ylim=left.get_ylim())
EmbeddingDisplay.from_estimator(
    embed, histories, color=s, colorbar=False, cmap="twilight_shifted", s=8, ax=right
)
right.set(title="The diffusion map of the delays", xlabel=r"$\phi_1$", ylabel=r"$\phi_2$", aspect="equal")
plt.show()
