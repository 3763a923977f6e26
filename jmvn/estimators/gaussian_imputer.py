"""`GaussianImputer`."""

from typing import Any, Self

import numpy as np
from sklearn.base import (
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jmvn.estimators.base import MIN_ROWS, JointEstimator, draw_seed
from jmvn.foundations.errors import InputError
from jmvn.io.column_names import quote_text
from jmvn.table.fitting.fit import fit


class GaussianImputer(OneToOneFeatureMixin, TransformerMixin, JointEstimator):
    """Replace each NaN by its expected value, given the rest of its row.

    Rows with missing values count in the fit, through the sampler that `jmvn.fit` uses.

    Args:
        n_components: the number of Gaussians.
        random_state: seeds the sampler.

    Attributes:
        varying_: which columns vary. A NaN in another gets that column's constant.

    Example:
        >>> from jmvn.estimators import GaussianImputer
        >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
        >>> GaussianImputer().fit(X).transform([[2.5, float("nan")]]).round(1)
        array([[2.5, 5. ]])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a joint model of the columns.

        Args:
            X: rows of shape (n, features), with NaN for missing values.
            y: ignored.

        Returns:
            This estimator.

        Raises:
            ValueError: if `X` has fewer than 3 rows, an infinite value or an all-NaN column.

        Example:
            >>> from jmvn.estimators import GaussianImputer
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> GaussianImputer().fit(X).varying_
            array([ True,  True])
        """
        X = self._validate_rows(X, ensure_min_samples=MIN_ROWS)
        for column in np.flatnonzero(np.isnan(X).all(0))[:1]:
            name = getattr(self, "feature_names_in_", range(X.shape[1]))[column]
            raise InputError(f"Column {quote_text(name)} of X has no value to learn from. Drop it.")
        rows = self._remove_constant_columns(X)
        rows = rows[~np.isnan(rows).all(1)]
        self._model = None
        if rows.size:
            self._model = fit(
                rows, inputs=[], components=self.n_components, seed=draw_seed(self.random_state)
            ).drop_rows()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Impute the missing values.

        Args:
            X: rows of shape (n, features), with NaN for missing values.

        Returns:
            A copy of `X` without NaN.

        Raises:
            NotFittedError: before `fit`.
            ValueError: if `X` has an infinite value, or its columns differ from those fitted.

        Example:
            >>> from jmvn.estimators import GaussianImputer
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> GaussianImputer().fit(X).transform([[2.5, float("nan")]]).round(1)
            array([[2.5, 5. ]])
        """
        check_is_fitted(self)
        X = self._validate_rows(X, reset=False)
        filled = np.where(np.isnan(X), self._constants, X)
        is_incomplete = np.isnan(X[:, self.varying_]).any(1)
        if self._model and is_incomplete.any():
            block = np.ix_(is_incomplete, self.varying_)
            filled[block] = self._model.impute(X[block]).table
        return filled

    def _validate_rows(self, X: Any, **options: Any) -> np.ndarray:
        return validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", **options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
