"""
Calibrate one measurement to another, without pairs
===================================================

If one quantity rises with another, their two distributions are enough to find the curve between them.
Here the radius of cell nuclei is known for one half of the patients and their area for the other half,
so no patient has both. The data are the Wisconsin breast cancer measurements that come with scikit-learn.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import mean_absolute_percentage_error
from sklearn.model_selection import train_test_split

from skmanifoldot import CumulativeTransport1D
from skmanifoldot.plotting import TransportDisplay

patients = load_breast_cancer(as_frame=True).frame
first, second = train_test_split(patients, test_size=0.5, stratify=patients["target"], random_state=0)
radius, area = first[["mean radius"]], first["mean area"]

calibration = CumulativeTransport1D(target=second["mean area"]).fit(radius)
calibrated = calibration.transform(radius)[:, 0]
rescaled = radius.iloc[:, 0] * second["mean area"].mean() / radius.iloc[:, 0].mean()
print(f"Mean error of the area, by transport:        {mean_absolute_percentage_error(area, calibrated):.1%}")
print(f"Mean error of the area, by a constant factor: {mean_absolute_percentage_error(area, rescaled):.1%}")

display = TransportDisplay.from_estimator(calibration, radius)
display.ax_.scatter(radius, area, s=8, color="tab:orange", label="true pairs, not used in the fit")
display.ax_.set(xlabel="mean radius", ylabel="mean area")
display.ax_.legend(frameon=False)
plt.show()
