"""
Forecast the temperature of the sea
===================================

One month's temperature does not say whether the sea is warming or cooling. A few months together do.
The gain comes from those delays: neighbours among the raw windows forecast better here than neighbours in
diffusion coordinates, which serve to draw the state. Each model is tuned on the years before 1995, and
tested on the rest. The data are NOAA's monthly means for the eastern Pacific, which come with statsmodels.
"""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from statsmodels.datasets import elnino

from skmanifoldot import DelayEmbedder, DiffusionMap
from skmanifoldot.plotting import EmbeddingDisplay

readings = elnino.load_pandas().data.drop(columns="YEAR").to_numpy().ravel()
series = pd.Series(readings, pd.date_range("1950", periods=len(readings), freq="MS"), name="°C")
now, later = series.iloc[:-3].to_frame(), series.shift(-3).dropna()
past = now.index < "1995"

windows = {"delayembedder__n_delays": [1, 3, 6]}
candidates = {
    "one month alone": (KNeighborsRegressor(), {}),
    "raw delays": (make_pipeline(DelayEmbedder(), KNeighborsRegressor()), windows),
    "diffusion coordinates": (
        make_pipeline(DelayEmbedder(), DiffusionMap(3), KNeighborsRegressor()),
        windows | {"diffusionmap__epsilon_factor": [1, 4]},
    ),
}
searches, forecasts = {}, {}
for name, (model, grid) in candidates.items():
    searches[name] = GridSearchCV(model, grid, cv=TimeSeriesSplit(2)).fit(now[past], later[past])
    # Predicting on the whole series gives the first test months their real past.
    forecasts[name] = searches[name].predict(now)[~past]
    print(f"R² three months ahead, from {name + ':':23}{r2_score(later[~past], forecasts[name]):.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[1, 2], layout="constrained")
unfolding = searches["diffusion coordinates"].best_estimator_[:-1]
EmbeddingDisplay.from_estimator(unfolding, now, color=later, ax=left)
left.set_title("The state, by what follows it")
months = now.index[~past].shift(3)
right.plot(months, later[~past], color="0.7", linewidth=4, label="observed")
for (name, forecast), style in zip(forecasts.items(), [":C3", "-C0", "--C1"], strict=True):
    right.plot(months, forecast, style, label=name)
right.set(title="Forecasts three months ahead", ylim=(18.5, 30.5))
right.legend(frameon=False, ncols=4, columnspacing=1)
plt.show()
