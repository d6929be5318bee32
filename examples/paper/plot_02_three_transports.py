"""
Folded, monotone and unfolded transport (figure 2)
==================================================

The fold stacks two branches into one density. The monotone map reaches the same density from other places.
Along the arclength of the delay embedding nothing is stacked: the density is continuous, and transport
gives back the hidden state.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from skmanifoldot import ArcLength, CumulativeTransport1D, DelayEmbedder, find_singularities
from skmanifoldot.datasets import make_fold

histories, x = make_fold(30_000, step=0.2, random_state=0)
y = histories[:, -1:]
monotone = CumulativeTransport1D(target=y).fit_transform(x[:, None])
arclength = make_pipeline(DelayEmbedder(1, layout="histories"), ArcLength()).fit_transform(histories)

# Five known states tell which end is which.
known = np.where(np.arange(len(x)) < 5, x, np.nan)
for name, values in (("the reading", y), ("the arclength", arclength)):
    recovered = CumulativeTransport1D(increasing="auto").fit_transform(values, known)[:, 0]
    error = np.sqrt(np.mean((recovered - x) ** 2))
    print(f"From {name}: RMS error of x {error:.4f}, {len(find_singularities(values))} singularities")

# %%
# Colour shows where in :math:`x` the mass came from.

figure, axes = plt.subplots(1, 6, figsize=(13, 3.8), width_ratios=[3, 1.3] * 3, layout="constrained")
colors = plt.cm.viridis(np.linspace(0, 1, 20))
panels = {"Folded: $y = T(x)$": y, "Monotone: $y = W(x)$": monotone, "Unfolded: arclength $s(x)$": arclength}
for (title, values), (left, right) in zip(panels.items(), axes.reshape(3, 2), strict=True):
    left.scatter(x, values, c=x, s=3, rasterized=True)
    left.set(title=title, xlabel="$x$")
    slices = [values[(20 * x).astype(int) == k, 0] for k in range(20)]
    right.hist(slices, bins=50, stacked=True, color=colors, orientation="horizontal", histtype="stepfilled")
    right.set(ylim=left.get_ylim())
    right.set_axis_off()
plt.show()
