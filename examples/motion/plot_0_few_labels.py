"""
Predict from twenty labels
==========================

An ECG is cheap to record, and arterial pressure is not. The windows of a generated ECG lie on a loop, which
the unlabelled rows trace. Twenty readings of the pressure, at the rows that `rows_to_label` asks for, then
fix a function on that loop. The band is 1.96 standard deviations to each side.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from skmanifoldot import DelayEmbedder, DiffusionRegressor, rows_to_label
from skmanifoldot.datasets import make_heartbeats

(today, _), (tomorrow, _) = (make_heartbeats(random_state=day) for day in range(2))
embedder = DelayEmbedder(39).fit(today[["ecg"]])
X, new = embedder.transform(today[["ecg"]]), embedder.transform(tomorrow[["ecg"]])
labels = today["pressure"][rows_to_label(X, 20)]

model = DiffusionRegressor().fit(X, labels.reindex(today.index))
trees = ExtraTreesRegressor(random_state=0).fit(X[labels.index], labels)
print(f"R² on another day: {model.score(new, tomorrow['pressure']):.2f}")
print(f"Extra trees on the same labels: {trees.score(new, tomorrow['pressure']):.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[1, 2], layout="constrained")
loop = model.embedding_.transform(X)[:, :2]
left.scatter(*loop.T, c="0.8", s=3)
dots = left.scatter(*loop[labels.index].T, c=labels, s=70, edgecolors="black")
figure.colorbar(dots, label="pressure")
left.set(title="The labels, on the manifold of the ECG", xlabel="first coordinate", ylabel="second")

steps = np.arange(200, 330)
mean, std = model.predict(new[steps], return_std=True)
right.fill_between(steps, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25, label="95% band")
right.plot(steps, mean, label="DiffusionRegressor")
right.plot(steps, trees.predict(new[steps]), ":", label="extra trees")
right.plot(steps, tomorrow["pressure"][steps], "k.", markersize=4, label="measured")
right.set(title="The pressure on another day", xlabel="step", ylim=(-0.4, 1.5))
right.legend(frameon=False, ncols=4, columnspacing=1)
plt.show()
