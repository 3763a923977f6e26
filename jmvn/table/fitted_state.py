"""The whole state of a fitted model: its specification, and the summaries of its rows."""

import dataclasses
import functools
from dataclasses import dataclass

import jax
import numpy as np

from jmvn.conjugate.ensemble import PosteriorEnsemble, build_ensemble
from jmvn.conjugate.mean_prior import MeanPrior
from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.conjugate.summary import Summary
from jmvn.distributions.mixture import Mixture
from jmvn.distributions.student_t import StudentT
from jmvn.foundations.pytree import index_tree
from jmvn.mixtures.prior import resolve_prior
from jmvn.table.host import to_numpy, with_float64
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations

Predictive = StudentT | Mixture


@dataclass(frozen=True)
class SamplerRun:
    """The prior that a sampler ran under, and its worst convergence diagnostics."""

    prior: MixturePosterior
    steps: int
    rhat: float
    ess: float

    @property
    def diagnostics(self) -> dict[str, float]:
        return {"steps": self.steps, "rhat": self.rhat, "ess": self.ess}


@dataclass(frozen=True)
class FittedState:
    """A `ModelSpec` and its data, from which the posterior follows.

    Attributes:
        summaries: leaves of shape (draws, components, ...). A closed form has one draw.
        data_range: the minimum and the maximum of each column: shape (2, d).
        rows: None if only the summaries remain, as in a closed form that was saved.
        sampling: None for a closed form.
    """

    spec: ModelSpec
    summaries: Summary
    data_range: np.ndarray
    rows: Observations | None = None
    sampling: SamplerRun | None = None

    @property
    def count(self) -> float:
        return float(self.summaries.count[0].sum())

    @property
    def prior(self) -> MixturePosterior | None:
        """The conjugate prior, or None for the default, which the summaries determine."""
        return self.sampling.prior if self.sampling else self.spec.prior

    @property
    def ensemble(self) -> PosteriorEnsemble:
        return self._ensemble_and_predictive[0]

    @property
    def predictive(self) -> Predictive:
        return self._ensemble_and_predictive[1]

    def extend_data_range(self, other: np.ndarray) -> FittedState:
        """The same state, with a data range that also covers the range `other`."""
        minimum = np.fmin(self.data_range[0], other[0])
        maximum = np.fmax(self.data_range[1], other[1])
        return dataclasses.replace(self, data_range=np.stack([minimum, maximum]))

    @functools.cached_property
    @with_float64
    def _ensemble_and_predictive(self) -> tuple[PosteriorEnsemble, Predictive]:
        # As NumPy arrays, they stay float64 when a model is copied or pickled.
        return to_numpy(_compute_posterior(self.summaries, self.prior, self.spec.mean_prior))


@jax.jit
def _compute_posterior(
    summaries: Summary, prior: MixturePosterior | None, mean_prior: MeanPrior | None
) -> tuple[PosteriorEnsemble, Predictive]:
    ensemble = build_ensemble(summaries, resolve_prior(prior, index_tree(summaries, 0)), mean_prior)
    return ensemble, ensemble.compute_predictive()
