"""The whole state of a fitted response surface: its specification, rows and particles."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import chex
import jax
import numpy as np

from jmvn.conjugate.mean_prior import MeanPrior
from jmvn.foundations.pytree import replace_fields
from jmvn.foundations.runtime_checks import jit_with_checks
from jmvn.regression import posterior
from jmvn.regression.mean_prior import shift_means
from jmvn.regression.prior import SurfacePrior, count_hyperparameters, flatten_prior
from jmvn.regression.surface import Surface
from jmvn.table.host import derive_key, get_padded_length, pad_rows, to_numpy, with_float64
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import Observations
from jmvn.table.surface.blends import Blend, find_blends
from jmvn.table.surface.runs import compute_run_weights, fill_unknown_blocks

# A longer table has a narrower posterior, and each particle costs the cube of its rows.
_PARTICLE_COUNT, _LONG_TABLE_PARTICLE_COUNT, _LONG_TABLE_ROWS = 64, 32, 64
_PADDING_STEP = 16


@dataclass(frozen=True)
class SurfaceState:
    """A `ModelSpec` that has inputs, and its data, from which the surface follows.

    Attributes:
        rows: a categorical cell holds its level's index. The rows of an earlier study that is the
            prior have the synthetic index.
    """

    spec: ModelSpec
    rows: Observations
    particles: posterior.Particles

    sampling = None  # no chains are run, so there are no diagnostics

    @staticmethod
    def from_rows(spec: ModelSpec, rows: Observations, prior_strength: float = 1) -> SurfaceState:
        """Sample the particles, under the default prior raised to the power `prior_strength`."""
        count, arguments = _get_particle_count(len(rows)), _build_arguments(spec, rows)
        particles = _sample_particles(derive_key(spec.seed), arguments, prior_strength, count)
        return SurfaceState(spec, rows, to_numpy(particles))

    @property
    def count(self) -> float:
        return float(self.rows.counts[~self.rows.is_synthetic].sum())

    @functools.cached_property
    def data_range(self) -> np.ndarray:
        return self.rows.compute_data_range()

    @functools.cached_property
    def run_weights(self) -> np.ndarray:
        """Each row's weight in the fit, which is zero for a row that the fit cannot use."""
        return compute_run_weights(self.spec, self.rows)

    @functools.cached_property
    def settings(self) -> np.ndarray:
        """The inputs of the rows that are fitted: shape (runs, m)."""
        return fill_unknown_blocks(self.spec, self.rows)[self.run_weights > 0]

    @functools.cached_property
    def blends(self) -> list[Blend]:
        """The blends, with indices among the inputs."""
        indices = self.spec.input_indices
        is_part = ~(self.spec.is_categorical | self.spec.is_log)[indices]
        return find_blends(np.where(is_part, self.settings, 0))

    @functools.cached_property
    def effect_quantiles(self) -> dict[float, np.ndarray]:
        """A cache by level, since a table and each of its figures need the same effects."""
        return {}

    @functools.cached_property
    @with_float64
    def surface(self) -> Surface:
        # As NumPy arrays, they stay float64 when a model is copied or pickled.
        return to_numpy(self.build_surface())

    def build_surface(self) -> Surface:
        """Condition on the rows in the caller's precision, whose noise floor may be higher."""
        mean_prior = self.spec.mean_prior
        if mean_prior is not None:
            outputs = np.searchsorted(self.spec.output_indices, mean_prior.columns)
            mean_prior = replace_fields(mean_prior, columns=outputs)
        # Copies, since JAX caches the dtype that it gave a NumPy array under float64.
        arguments = jax.tree.map(
            np.array, (_build_arguments(self.spec, self.rows), self.particles, mean_prior)
        )
        return _build_surface(derive_key(self.spec.seed), *arguments)

    def expand_settings(self) -> np.ndarray:
        """`settings` as rows over all columns, with NaN in the outputs."""
        rows = np.full((len(self.settings), len(self.spec.columns)), np.nan)
        rows[:, self.spec.input_indices] = self.settings
        return rows

    def append_levels(self, categories: dict[str, tuple[str, ...]]) -> SurfaceState:
        """The same fit, with codes after its own for the further levels in `categories`."""
        known = self.spec.categories
        levels = {name: tuple(dict.fromkeys(known[name] + categories[name])) for name in known}
        return (
            self if levels == known else replace(self, spec=replace(self.spec, categories=levels))
        )

    def replace_mean_prior(self, mean_prior: MeanPrior) -> SurfaceState:
        """The same particles under another prior on the same means."""
        return replace(self, spec=replace(self.spec, mean_prior=mean_prior))


def get_particle_shapes(spec: ModelSpec, rows: Observations) -> tuple[tuple[int, ...], ...]:
    """The shapes of a fit's hyperparameters and of its values, or () if it has no values."""
    is_exact = len(rows) <= posterior.MAX_EXACT_ROWS
    shape = (
        len(spec.outputs),
        _get_particle_count(len(rows)) if is_exact else posterior.BASIS_PARTICLE_COUNT,
    )
    length = min(_get_padded_row_count(len(rows)), posterior.MAX_EXACT_ROWS)
    is_censored = rows.censored[:, spec.output_indices].any()
    values_shape = (*shape, length) if is_censored else ()
    return (*shape, count_hyperparameters(len(spec.inputs))), values_shape


def _get_particle_count(row_count: int) -> int:
    return _PARTICLE_COUNT if row_count <= _LONG_TABLE_ROWS else _LONG_TABLE_PARTICLE_COUNT


def _get_padded_row_count(count: int) -> int:
    """A fit's cost is cubic in its padded rows, so these steps are finer than other tables'."""
    if count > posterior.MAX_EXACT_ROWS:
        return get_padded_length(count)
    return -(-count // _PADDING_STEP) * _PADDING_STEP


def _build_arguments(spec: ModelSpec, rows: Observations) -> dict[str, Any]:
    """The arguments of `prepare_data`, padded so that similar lengths compile once."""
    length, outputs = _get_padded_row_count(len(rows)), spec.output_indices
    may_warp = ~spec.is_log
    if spec.mean_prior is not None:
        may_warp[spec.mean_prior.columns] = False
    lower = upper = None
    if rows.censored[:, outputs].any():
        lower = pad_rows(rows.bounds[0][:, outputs], length, -np.inf)
        upper = pad_rows(rows.bounds[1][:, outputs], length, np.inf)
    return {
        "x": pad_rows(fill_unknown_blocks(spec, rows), length),
        "y": pad_rows(rows.values[:, outputs], length),
        "categorical": spec.is_categorical[spec.input_indices],
        "warp": may_warp[outputs],
        "weights": pad_rows(compute_run_weights(spec, rows), length),
        "lower": lower,
        "upper": upper,
    }


@jit_with_checks(count=lambda count, _: count)
def _sample_particles(
    key: chex.PRNGKey, arguments: dict[str, Any], prior_strength: float, count: int
) -> posterior.Particles:
    data = posterior.prepare_data(**arguments)
    mean, sd = flatten_prior(SurfacePrior(), arguments["x"].shape[1], arguments["x"].dtype)
    return posterior.sample_particles(key, data, (mean, sd / prior_strength**0.5), count)


@jit_with_checks()
def _build_surface(
    key: chex.PRNGKey,
    arguments: dict[str, Any],
    particles: posterior.Particles,
    mean_prior: MeanPrior | None,
) -> Surface:
    data = posterior.prepare_data(**arguments)
    surface = posterior.build_surface(key, data, particles)
    return surface if mean_prior is None else shift_means(surface, data.outputs.rows, mean_prior)
