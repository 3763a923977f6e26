"""Plots of models. Each function returns a matplotlib figure, created through pyplot."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need matplotlib. Install it: pip install matplotlib") from error

from jmvn.plots.chain_traces import traces
from jmvn.plots.effect_intervals import effects
from jmvn.plots.mean_densities import prior_posterior
from jmvn.plots.model_checks import predicted_observed, residuals, sensitivity
from jmvn.plots.pair_contours import pairs
from jmvn.plots.prediction_band import prediction
from jmvn.plots.response_contours import contour, region

__all__ = [
    "contour",
    "effects",
    "pairs",
    "predicted_observed",
    "prediction",
    "prior_posterior",
    "region",
    "residuals",
    "sensitivity",
    "traces",
]
