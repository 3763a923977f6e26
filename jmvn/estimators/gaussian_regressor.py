"""`GaussianRegressor`."""

from typing import Any, Self

import jax
import numpy as np
from jax import Array
from sklearn.base import (
    MultiOutputMixin,
    RegressorMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from jmvn.distributions.conditioning import conditional_where
from jmvn.distributions.mixture import Mixture
from jmvn.distributions.moments import Moments, compute_mixture_moments
from jmvn.estimators.base import JointEstimator, validate_regression_data


class GaussianRegressor(MultiOutputMixin, RegressorMixin, JointEstimator):
    """Predict y from X by conditioning a joint model of both.

    Args:
        n_components: the number of Gaussians. With one, the prediction is linear.
        random_state: seeds the initialization of EM, for more than one component.

    Attributes:
        varying_: which columns of X and then y vary. The others are not modeled.
        distribution_: the `Mixture` of a new row, over the columns that vary. None if no y does.

    Example:
        >>> from jmvn.estimators import GaussianRegressor
        >>> X, y = [[1], [2], [3], [4], [5]], [2.1, 3.9, 6.2, 7.8, 10.1]
        >>> GaussianRegressor().fit(X, y).predict([[2.5]]).round(1)
        array([5.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the joint model of `X` and `y`.

        Args:
            X: rows of shape (n, features).
            y: targets of shape (n,) or (n, targets).
            sample_weight: how many times each row counts.

        Returns:
            This estimator.

        Raises:
            ValueError: if there are fewer than 3 rows, a value is not finite, or `sample_weight`
                is negative, all zero or of another length.

        Example:
            >>> from jmvn.estimators import GaussianRegressor
            >>> X, y = [[1], [2], [3], [4], [5]], [2.1, 3.9, 6.2, 7.8, 10.1]
            >>> GaussianRegressor().fit(X, y).n_features_in_
            1
        """
        X, y, weights = validate_regression_data(self, X, y, sample_weight)
        self._target_shape = y.shape[1:]
        rows = self._remove_constant_columns(np.column_stack([X, y]))
        has_target = self.varying_[self.n_features_in_ :].any()
        self.distribution_ = self._fit_mixture(rows, weights) if has_target else None
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict `y` for each row of `X`.

        Args:
            X: rows of shape (n, features).
            return_std: whether to return the standard deviation of a new observation too.

        Returns:
            The predictive means or, with `return_std`, the means and standard deviations.

        Raises:
            NotFittedError: before `fit`.
            ValueError: if `X` is not finite, or its columns differ from those fitted.

        Example:
            >>> from jmvn.estimators import GaussianRegressor
            >>> X, y = [[1], [2], [3], [4], [5]], [2.1, 3.9, 6.2, 7.8, 10.1]
            >>> mean, sd = GaussianRegressor().fit(X, y).predict([[2.5]], return_std=True)
            >>> mean.round(1), sd.shape
            (array([5.]), (1,))
        """
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        is_input = np.arange(len(self.varying_)) < self.n_features_in_
        mean = np.tile(self._constants, (len(X), 1))
        mean[:, is_input], sd = X, np.zeros_like(mean)
        if self.distribution_ is not None:
            modeled = self.varying_
            moments = self._map_rows(
                _compute_conditional_moments, mean[:, modeled], is_input[modeled]
            )
            mean[:, modeled], sd[:, modeled] = moments.mean, np.sqrt(moments.var)
        mean, sd = (each[:, ~is_input].reshape(-1, *self._target_shape) for each in (mean, sd))
        return (mean, sd) if return_std else mean


@jax.jit
def _compute_conditional_moments(mixture: Mixture, observed: Array, rows: Array) -> Moments:
    result = conditional_where(mixture, observed, rows)
    return compute_mixture_moments(result.log_weights, result.components.loc, result.components.var)
