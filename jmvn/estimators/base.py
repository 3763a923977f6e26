"""What the estimators share: seeds, validation and the joint model."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.base import (
    BaseEstimator,
)
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from jmvn.conjugate.predictive import predictive
from jmvn.distributions.mixture import Mixture, as_mixture
from jmvn.foundations.arguments import check_positive_int
from jmvn.foundations.errors import InputError
from jmvn.mixtures.em import mixture_em
from jmvn.table.fitting.fit import fit
from jmvn.table.host import get_padded_length, map_rows, pad_rows, to_numpy, with_float64

MIN_ROWS = 3
_MIN_CHUNK_LENGTH = 256  # small batches are padded to this, and share one compiled program


class JointEstimator(BaseEstimator):
    """An estimator on a joint model of the columns that vary."""

    def __init__(self, n_components: int = 1, *, random_state: Any = 0) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def _remove_constant_columns(self, rows: np.ndarray) -> np.ndarray:
        """Store each constant column's value, and return the other columns."""
        check_positive_int(self.n_components, "n_components")
        self._constants = np.fmin.reduce(rows)
        self.varying_ = self._constants < np.fmax.reduce(rows)
        return rows[:, self.varying_]

    def _restore_constant_columns(self, varying: np.ndarray) -> np.ndarray:
        rows = np.tile(self._constants, (len(varying), 1))
        rows[:, self.varying_] = varying
        return rows

    @with_float64
    def _fit_mixture(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Mixture:
        """The distribution of a new row: in closed form for one component, and by EM for more."""
        if self.n_components == 1:
            return to_numpy(jax.jit(as_mixture)(fit(rows, inputs=[], weights=weights).distribution))
        length = get_padded_length(len(rows))
        weights = pad_rows(np.ones(len(rows)) if weights is None else weights, length)
        key = jax.random.key(draw_seed(self.random_state))
        posterior = mixture_em(key, pad_rows(rows, length), self.n_components, weights=weights)
        return to_numpy(predictive(posterior))

    @with_float64
    def _map_rows(
        self, function: Callable[..., Any], rows: np.ndarray, *arguments: np.ndarray
    ) -> Any:
        mixture = self.distribution_
        apply = functools.partial(function, mixture, *arguments)
        width = 4 * mixture.components.loc.size
        return map_rows(apply, rows, width=width, min_length=_MIN_CHUNK_LENGTH)


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def validate_regression_data(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, dtype: type = np.float64
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`X` as `dtype`, `y` and the weights, in the rows whose weight is positive."""
    X, y = validate_data(
        estimator, X, y, dtype=dtype, y_numeric=True, multi_output=True, ensure_min_samples=MIN_ROWS
    )
    weights = _validate_sample_weight(sample_weight, len(X))
    is_counted = weights > 0
    return X[is_counted], y[is_counted].astype(np.float64), weights[is_counted]


def _validate_sample_weight(sample_weight: Any, row_count: int) -> np.ndarray:
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(row_count, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight must have shape ({row_count},), but has {weights.shape}.")
    if not weights.any():
        raise InputError("Every sample_weight is zero. At least one must be positive.")
    return weights
