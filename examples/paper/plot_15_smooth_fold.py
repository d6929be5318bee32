"""
A smooth map without histories (figure 15)
==========================================

From the two densities alone, one fold removes the kink of the monotone map. The result has the right
distribution and a continuous slope. It is nearer to the true map, but it is not that map.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmanifoldot import CumulativeTransport1D, FoldedTransport1D, pushforward_density
from skmanifoldot.datasets import fold

x = (np.arange(100_000)[:, None] + 0.5) / 100_000
y = fold(x)
folded = FoldedTransport1D(target=y, source="uniform").fit(x)
monotone = CumulativeTransport1D(target=y, source="uniform").fit(x)

print(f"Jump b = {folded.jump_:.4f}, against the true 0.5")
print(f"Densities {folded.density_below_:.4f} and {folded.density_above_:.4f}, against 1/3 and 1")
print(f"Junction β = {folded.junction_:.4f}, against {1 - np.sqrt(3) / 2:.4f}")
print(f"Fold γ = {folded.fold_:.4f}, against {1 - 1 / np.sqrt(3):.4f}")
for name, model in (("folded", folded), ("monotone", monotone)):
    print(f"RMS error of the {name} map: {np.sqrt(np.mean((model.transform(x) - y) ** 2)):.3f}")

figure, (left, right) = plt.subplots(
    1, 2, figsize=(10, 4.4), sharey=True, width_ratios=[1, 2], layout="constrained"
)
for label, start, stop in ((r"$\rho_1$", 0, 0.4999), (r"$\rho_2$", 0.5001, 0.995)):
    heights = np.linspace(start, stop, 200)
    left.fill_betweenx(heights, pushforward_density(fold, "uniform", heights), alpha=0.6, lw=0, label=label)
left.set(title="The target", xlabel="density", ylabel="$y$", xlim=(0, 8))
left.legend(frameon=False, loc="lower right")

right.plot(x, y, color="black", label="true")
right.plot(x, monotone.transform(x), color="C3", label="monotone, with a kink")
right.plot(x, folded.transform(x), color="C2", lw=2.5, label="folded, $C^1$")
right.vlines([folded.junction_, folded.fold_], 0, [folded.jump_, 1], color="0.6", ls=":")
right.set_xticks([0, folded.junction_, folded.fold_, 1], ["0", r"$\beta$", r"$\gamma$", "1"])
right.set(title="Three maps that give it", xlabel="$x$")
right.legend(frameon=False, loc="lower right")
plt.show()
