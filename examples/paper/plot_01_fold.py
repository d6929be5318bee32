"""
Two maps, one density (figure 1)
================================

A smooth cubic folds the unit interval, and gives its image a jump and a pole. Optimal transport between
the two densities finds another map: it costs less, has a kink, and is wrong point by point.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmanifoldot import CumulativeTransport1D, pushforward_density
from skmanifoldot.datasets import fold, make_fold
from skmanifoldot.plotting import TransportDisplay

readings, state = make_fold(100_000, length=1, random_state=0)
x = state[:, None]
monotone = CumulativeTransport1D(target=readings).fit(x)

print(f"Cost of the true map:      {np.mean((readings - x) ** 2):.4f} (exactly 0.1548)")
print(f"Cost of the monotone map:  {monotone.cost_:.4f} (exactly 0.0744)")
print(f"RMS error of the monotone map: {np.sqrt(np.mean((monotone.transform(x) - readings) ** 2)):.3f}")

# %%
# The display marks the singularities that it finds in the sample. Equation (6) gives the exact density.

display = TransportDisplay.from_estimator(monotone, x, color="C3", lw=2, label="optimal transport")
print(display.target_singularities_)

grid = np.linspace(0, 1, 400)
display.ax_.plot(grid, fold(grid), color="black", lw=2, label="true map")
display.target_ax_.plot(pushforward_density(fold, "uniform", grid[:-2]), grid[:-2], color="black", lw=1)
display.ax_.set(xlabel="$x$", ylabel="$y$")
display.ax_.legend(loc="lower right", frameon=False)
plt.show()
