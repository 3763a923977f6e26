"""`SurfaceRegressor`."""

import itertools
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from jmvn.estimators.base import draw_seed, validate_regression_data
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
from jmvn.table.fitting.fit import fit
from jmvn.table.host import check_level


class SurfaceRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Predict y from X with a response surface, as `jmvn.fit` does when it is given `inputs`.

    A surface predicts from its rows, so a fitted estimator, and any pickle of it, contains them.

    Args:
        categorical_features: the columns of X that hold levels, as numbers or text. Give their
            indices, their names or a boolean mask.
        random_state: seeds the sampling of the hyperparameters.

    Attributes:
        is_categorical_: which columns of X are categorical.
        varying_: which columns of X and then y vary. The others are not modeled.
        model_: the `Model` of those columns, which are named "x0", "x1", ... and "y0", ... by their
            indices. A level is its index in sorted order. None if no y varies.

    Example:
        >>> from jmvn.estimators import SurfaceRegressor
        >>> X, y = [[1], [2], [3], [4], [5]], [2.1, 5.9, 7.2, 5.8, 2.2]
        >>> SurfaceRegressor().fit(X, y).predict([[2.5]]).round()
        array([7.])
    """

    def __init__(self, *, categorical_features: Any = None, random_state: Any = 0) -> None:
        self.categorical_features = categorical_features
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a surface to each target.

        Args:
            X: rows of shape (n, features), with at most 50 features that vary.
            y: targets of shape (n,) or (n, targets).
            sample_weight: each row's noise precision, relative to that of a new observation. A
                weight of 2 suits the mean of two observations; it does not repeat the row.

        Returns:
            This estimator.

        Raises:
            ValueError: if there are fewer than 3 rows, a value is not finite,
                `categorical_features` is invalid, or `sample_weight` is negative, all zero or of
                another length.

        Example:
            >>> from jmvn.estimators import SurfaceRegressor
            >>> X, y = [[1], [2], [3], [4], [5]], [2.1, 5.9, 7.2, 5.8, 2.2]
            >>> SurfaceRegressor().fit(X, y).model_.inputs
            ('x0',)
        """
        dtype = np.float64 if self.categorical_features is None else object
        X, y, weights = validate_regression_data(self, X, y, sample_weight, dtype)
        self.is_categorical_ = self._find_categorical_features()
        levels = X[:, self.is_categorical_]
        self._encoder = OrdinalEncoder().fit(levels) if levels.size else None
        rows = np.column_stack([self._encode_features(X), y])
        self.varying_ = np.ptp(rows, axis=0) > 0
        self._first_targets = y[0].copy()

        features = [f"x{index}" for index in range(X.shape[1])]
        names = [*features, *(f"y{index}" for index in range(y[0].size))]
        table = dict(itertools.compress(zip(names, rows.T, strict=True), self.varying_))
        inputs = [name for name in features if name in table]
        categorical = itertools.compress(features, self.is_categorical_)
        self.model_ = None
        if len(table) > len(inputs):
            self.model_ = fit(
                table,
                columns=list(table),
                inputs=inputs,
                categorical=[name for name in categorical if name in table],
                weights=weights,
                seed=draw_seed(self.random_state),
            )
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
            ValueError: if `X` is not finite, or its columns or levels differ from those fitted.

        Example:
            >>> from jmvn.estimators import SurfaceRegressor
            >>> X, y = [[1], [2], [3], [4], [5]], [2.1, 5.9, 7.2, 5.8, 2.2]
            >>> mean, sd = SurfaceRegressor().fit(X, y).predict([[2.5]], return_std=True)
            >>> mean.round(), sd.shape
            (array([7.]), (1,))
        """
        mean, sd = self._predict_statistics(X, ["mean", "sd"])
        return (mean, sd) if return_std else mean

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Compute the equal-tailed interval of a new observation, which may be asymmetric.

        Args:
            X: rows of shape (n, features).
            level: the probability within each interval.

        Returns:
            The lower and upper limits, each of the shape that `predict` returns.

        Raises:
            NotFittedError: before `fit`.
            ValueError: if `level` is not between 0 and 1, or as for `predict`.

        Example:
            >>> from jmvn.estimators import SurfaceRegressor
            >>> X, y = [[1], [2], [3], [4], [5]], [2.1, 5.9, 7.2, 5.8, 2.2]
            >>> lower, upper = SurfaceRegressor().fit(X, y).predict_interval([[2.5]])
            >>> print(lower < 6.8, upper > 6.8)
            [ True] [ True]
        """
        lower, upper = self._predict_statistics(X, ["lower", "upper"], check_level(level))
        return lower, upper

    def _predict_statistics(self, X: Any, names: list[str], level: float = 0.95) -> np.ndarray:
        """The columns `names` of `Model.predict`, each in the shape of y."""
        check_is_fitted(self)
        dtype = np.float64 if self._encoder is None else object
        X = self._encode_features(validate_data(self, X, dtype=dtype, reset=False))
        result = np.zeros((len(names), len(X), self._first_targets.size))
        result[np.array(names) != "sd"] = self._first_targets
        if (model := self.model_) is not None:
            features, targets = np.split(self.varying_, [X.shape[1]])
            queries = {f"x{index}": X[:, index] for index in np.flatnonzero(features)}
            # With no feature that varies, one empty query serves every row.
            statistics = model.predict(queries, level=level)[names].to_numpy()
            result[..., targets] = statistics.T.reshape(len(names), -1, targets.sum())
        return result.reshape(len(names), len(X), *self._first_targets.shape)

    def _encode_features(self, X: np.ndarray) -> np.ndarray:
        """`X` in float64, with each level's code."""
        if self._encoder is not None:
            X = X.copy()
            X[:, self.is_categorical_] = self._encoder.transform(X[:, self.is_categorical_])
        return check_array(X, dtype=np.float64, input_name="X")

    def _find_categorical_features(self) -> np.ndarray:
        count, requested = self.n_features_in_, self.categorical_features
        requested = np.atleast_1d([] if requested is None else requested)
        if requested.dtype == bool:
            if requested.shape != (count,):
                raise InputError(
                    f"A mask in categorical_features must have shape ({count},), but has "
                    f"{requested.shape}."
                )
            return requested.copy()
        indices = {name: index for index, name in enumerate(getattr(self, "feature_names_in_", ()))}
        indices |= {index: index for index in range(count)}
        for feature in (feature for feature in requested.tolist() if feature not in indices):
            raise InputError(
                f"categorical_features has {quote_text(feature)}, which is not a column name of X "
                f"or an index from 0 to {count - 1}."
            )
        return np.isin(np.arange(count), [indices[feature] for feature in requested.tolist()])
