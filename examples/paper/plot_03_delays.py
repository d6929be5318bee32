"""
Two readings unfold the curve (figure 3)
========================================

The hidden state moves at constant speed, and only the height :math:`y` is recorded. One reading cannot tell
the rising branch from the falling one. Two consecutive readings trace a copy of the whole curve.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from skmanifoldot import ArcLength, CumulativeTransport1D, DelayEmbedder
from skmanifoldot.datasets import make_fold

histories, x = make_fold(10_000, length=2, step=0.2, random_state=0)
known = np.where(np.arange(len(x)) < 5, x, np.nan)

unfold = make_pipeline(
    DelayEmbedder(1, layout="histories"), ArcLength(), CumulativeTransport1D(increasing="auto")
)
recovered = unfold.fit_transform(histories, known)[:, 0]
print(f"RMS error of the hidden state: {np.sqrt(np.mean((recovered - x) ** 2)):.4f}")

earlier, later = histories.T
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
left.scatter(x, later, c=x, s=4, rasterized=True)
left.set(title="The hidden curve", xlabel="$x$", ylabel="$y_{n+1}$")
middle.hist(later, bins=60, density=True, orientation="horizontal", color="0.6")
middle.set(title="What one reading shows", xlabel="density")
points = right.scatter(earlier, later, c=recovered, s=4, rasterized=True)
right.set(title="What two readings show", xlabel="$y_n$")
figure.colorbar(points, label="recovered $x$")
plt.show()
