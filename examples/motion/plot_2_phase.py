"""
The phase of the seasons and of the sun
=======================================

The weekly CO₂ at Mauna Loa has a yearly cycle under a trend ten times its size. The sunspot cycle varies in
both length and height. `Phase` finds each from the raw readings, with no calendar.
"""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2, sunspots

from skmanifoldot import Phase

recordings = {
    "weeks": co2.load_pandas().data,
    "years": sunspots.load_pandas().data.set_index("YEAR").set_axis(["sunspots"], axis=1),
}
grid = np.linspace(0, 1, 200)
figure, rows = plt.subplots(2, 2, figsize=(12, 6), width_ratios=[2, 1], layout="constrained")
for (unit, series), (left, right) in zip(recordings.items(), rows, strict=True):
    model = Phase().fit(series)
    left.plot(series, color="0.8", zorder=0)
    left.scatter(series.index, series, c=model.transform(series), cmap="twilight", s=8)
    left.set(title="Coloured by phase", ylabel=series.columns[0])
    right.plot(grid, model.inverse_transform(grid))
    right.set(title=f"The mean waveform, of {model.period_:.1f} {unit}", xlabel="phase")
plt.show()
