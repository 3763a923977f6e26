"""scikit-learn estimators: two regressors, a density and an imputer."""

from jmvn.estimators.gaussian_imputer import GaussianImputer
from jmvn.estimators.gaussian_regressor import GaussianRegressor
from jmvn.estimators.mixture_density import MixtureDensity
from jmvn.estimators.surface_regressor import SurfaceRegressor

__all__ = ["GaussianImputer", "GaussianRegressor", "MixtureDensity", "SurfaceRegressor"]
