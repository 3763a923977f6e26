"""`MixtureDensity`."""

from typing import Any, Self

import jax
import numpy as np
from jax import Array
from sklearn.base import (
    DensityMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from jmvn.distributions.mixture import Mixture
from jmvn.estimators.base import MIN_ROWS, JointEstimator, draw_seed
from jmvn.foundations.arguments import check_positive_int
from jmvn.foundations.errors import InputError
from jmvn.table.host import with_float64


class MixtureDensity(DensityMixin, JointEstimator):
    """The density of a new row under a Gaussian mixture, with its parameters integrated out.

    Args:
        n_components: the number of Gaussians.
        random_state: seeds the initialization of EM, and `sample`.

    Attributes:
        varying_: which columns vary. The density is that of these alone.
        distribution_: the `Mixture` of Student-ts over those columns.
        weights_, means_: each component's, by decreasing weight.

    Example:
        >>> from jmvn.estimators import MixtureDensity
        >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
        >>> MixtureDensity().fit(X).means_.round(2)
        array([[3.  , 6.02]])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the mixture.

        Args:
            X: rows of shape (n, features).
            y: ignored.

        Returns:
            This estimator.

        Raises:
            ValueError: if `X` has fewer than 3 rows, is not finite, or has only constant columns.

        Example:
            >>> from jmvn.estimators import MixtureDensity
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> MixtureDensity().fit(X).weights_
            array([1.])
        """
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=MIN_ROWS)
        rows = self._remove_constant_columns(X)
        if not rows.size:
            raise InputError("Every column of X is constant, so there is no density to fit.")
        self.distribution_ = self._fit_mixture(rows)
        self.weights_ = np.exp(self.distribution_.log_weights)
        self.means_ = self._restore_constant_columns(np.asarray(self.distribution_.components.loc))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Compute each row's log-density.

        Args:
            X: rows of shape (n, features).

        Returns:
            An array of shape (n,).

        Raises:
            NotFittedError: before `fit`.
            ValueError: if `X` is not finite, or its columns differ from those fitted.

        Example:
            >>> from jmvn.estimators import MixtureDensity
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> MixtureDensity().fit(X).score_samples(X).shape
            (5,)
        """
        return self._evaluate_rows(X)[0]

    def score(self, X: Any, y: Any = None) -> float:
        """Score the fit on `X`.

        Args:
            X: rows of shape (n, features).
            y: ignored.

        Returns:
            The rows' mean log-density.

        Raises:
            NotFittedError: before `fit`.
            ValueError: if `X` is not finite, or its columns differ from those fitted.

        Example:
            >>> from jmvn.estimators import MixtureDensity
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> density = MixtureDensity().fit(X)
            >>> density.score([[3, 6]]) > density.score([[3, 9]])
            True
        """
        return float(self.score_samples(X).mean())

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute each row's probability of each component.

        Args:
            X: rows of shape (n, features).

        Returns:
            An array of shape (n, n_components), whose rows sum to 1.

        Raises:
            NotFittedError: before `fit`.
            ValueError: if `X` is not finite, or its columns differ from those fitted.

        Example:
            >>> from jmvn.estimators import MixtureDensity
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> MixtureDensity().fit(X).predict_proba([[3, 6]])
            array([[1.]])
        """
        return self._evaluate_rows(X)[1]

    def predict(self, X: Any) -> np.ndarray:
        """Find each row's most probable component.

        Args:
            X: rows of shape (n, features).

        Returns:
            Component indices, of shape (n,).

        Raises:
            NotFittedError: before `fit`.
            ValueError: if `X` is not finite, or its columns differ from those fitted.

        Example:
            >>> from jmvn.estimators import MixtureDensity
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> MixtureDensity().fit(X).predict([[3, 6]])
            array([0])
        """
        return self.predict_proba(X).argmax(1)

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Call `fit`, and then `predict` on the same rows.

        Args:
            X: rows of shape (n, features).
            y: ignored.

        Returns:
            Component indices, of shape (n,).

        Raises:
            ValueError: as for `fit`.

        Example:
            >>> from jmvn.estimators import MixtureDensity
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> MixtureDensity().fit_predict(X)
            array([0, 0, 0, 0, 0])
        """
        return self.fit(X).predict(X)

    @with_float64
    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw new rows.

        Args:
            n_samples: the number of rows.

        Returns:
            The rows, and the index of each one's component.

        Raises:
            NotFittedError: before `fit`.
            InputError: if `n_samples` is not a positive integer.

        Example:
            >>> from jmvn.estimators import MixtureDensity
            >>> X = [[1, 2.1], [2, 3.9], [3, 6.2], [4, 7.8], [5, 10.1]]
            >>> rows, labels = MixtureDensity().fit(X).sample(3)
            >>> rows.shape
            (3, 2)
        """
        check_is_fitted(self)
        key, count = (
            jax.random.key(draw_seed(self.random_state)),
            check_positive_int(n_samples, "n_samples"),
        )
        rows, labels = self.distribution_.sample_with_labels(key, count)
        return self._restore_constant_columns(np.asarray(rows)), np.array(labels)

    def _evaluate_rows(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        log_densities, responsibilities = self._map_rows(_score_rows, X[:, self.varying_])
        return np.array(log_densities), np.array(responsibilities)


@jax.jit
def _score_rows(mixture: Mixture, rows: Array) -> tuple[Array, Array]:
    return mixture.log_prob(rows), mixture.membership(rows)
