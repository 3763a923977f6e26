"""Choose process settings that meet a specification, from 24 simulated runs of a reactor."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jmvn

rng = np.random.default_rng(0)
temp, time = rng.uniform(160, 180, 24), rng.uniform(4, 8, 24)
runs = pd.DataFrame({"temp": temp, "time": time})
runs["yield"] = 90 + 0.3 * (temp - 170) + 1.6 * (time - 6) + rng.normal(0, 1.2, 24)
runs["impurity"] = 0.48 + 0.012 * (temp - 170) + 0.02 * (time - 6) + rng.normal(0, 0.04, 24)

model = jmvn.fit(runs)
spec = {"yield": (90, None), "impurity": (None, 0.5)}
best = model.optimize(spec, over=["temp", "time"])
print(f"Best: {best.settings}, in spec with probability {best.probability.value:.2f}")

temps, times = np.meshgrid(*np.linspace(runs.min(), runs.max(), 16).T[:2])
chances = model.probability(spec, {"temp": temps.ravel(), "time": times.ravel()}).value
figure, axes = plt.subplots(layout="constrained")
filled = axes.contourf(temps, times, chances.reshape(temps.shape), np.linspace(0, 1, 11))
axes.plot(temp, time, "w.", label="runs")
axes.plot(*best.settings.values(), "r*", markersize=16, clip_on=False, label="best")
axes.set(xlabel="temp", ylabel="time", title="Yield at least 90, impurity at most 0.5")
axes.legend(loc="lower left", facecolor="lightgray")
figure.colorbar(filled, label="probability that a new run meets the spec")
figure.savefig("settings.png")
assert best.probability.value >= chances.max() - 1e-3
