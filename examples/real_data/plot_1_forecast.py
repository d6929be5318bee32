"""
Forecast the temperature of the sea
===================================

One month's temperature does not say whether the sea is warming or cooling. A few months together do.
A search chooses how many, and the width of the kernel, on the years before 1995, and the forecast is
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

search = GridSearchCV(
    make_pipeline(DelayEmbedder(), DiffusionMap(3), KNeighborsRegressor()),
    {"delayembedder__n_delays": [1, 3, 6], "diffusionmap__epsilon_factor": [1, 4]},
    cv=TimeSeriesSplit(2),
).fit(now[past], later[past])

# Predicting on the whole series gives the first test months their real past.
forecast = search.predict(now)[~past]
plain = KNeighborsRegressor().fit(now[past], later[past]).predict(now[~past])
print(search.best_params_)
print(f"R² three months ahead, from the unfolded state: {r2_score(later[~past], forecast):.2f}")
print(f"R² three months ahead, from one month alone:    {r2_score(later[~past], plain):.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[1, 2], layout="constrained")
EmbeddingDisplay.from_estimator(search.best_estimator_[:-1], now, color=later, ax=left)
left.set_title("The state, by what follows it")
months = now.index[~past].shift(3)
right.plot(months, later[~past], color="0.7", linewidth=4, label="observed")
right.plot(months, forecast, label="from the unfolded state")
right.plot(months, plain, ":", color="tab:red", label="from one month alone")
right.set(title="Forecasts three months ahead", ylim=(18.5, 30.5))
right.legend(frameon=False, ncols=3)
plt.show()
