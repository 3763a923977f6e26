"""The kernel for a distribution confined to a box.

Each step is an independence Metropolis step with a minimax tilted proposal. It moves between
components and along strong correlations, but is rarely accepted when dozens of bounds are active.
So a Gibbs sweep follows, unless there are too few columns for that to happen.
"""

from typing import Any

import jax
import jax.numpy as jnp
from chex import PRNGKey
from jax import Array

from jmvn.distributions.base import Distribution
from jmvn.foundations.arguments import Numbers
from jmvn.foundations.elementary import fast_log
from jmvn.foundations.errors import InputError
from jmvn.foundations.linalg import invert_lower, matvec
from jmvn.foundations.noise.gamma import request_gamma_noise, transform_to_log_gamma
from jmvn.foundations.noise.requests import Normal, Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.pytree import pytree
from jmvn.foundations.runtime_checks import mask_with_nan, raise_on_differentiation
from jmvn.mcmc.kernel import Kernel, check_vector_position
from jmvn.mcmc.kernels.box_sweep import BoxSweep
from jmvn.truncated.box import Box
from jmvn.truncated.envelope import BoxProposal, Envelope

_MAX_DIM_WITHOUT_SWEEP = 4


def build_box_gibbs(dist: Distribution, lower: Numbers, upper: Numbers) -> Kernel:
    """The kernel behind `gibbs(dist, lower=, upper=)`."""
    box = raise_on_differentiation(
        Box.from_distribution(dist, lower, upper), "Metropolis steps inside a box"
    )
    if box.batch_shape:
        raise InputError(f"The bounds are a batch of shape {box.batch_shape}. Use vmap for many.")
    envelope, sweeps = Envelope.from_box(box), None
    tilted = envelope.tilted
    if box.dim > _MAX_DIM_WITHOUT_SWEEP:
        scales = None if tilted.log_scale is None else jnp.exp(tilted.log_scale)
        build_sweeps = jax.vmap(BoxSweep.from_component, (0, 0, None, None))
        sweeps = build_sweeps(box.components, scales, box.lower, box.upper)
    return BoxGibbs(envelope, -jnp.tril(invert_lower(tilted.box.unit_factor), -1), sweeps)


@pytree
class BoxGibbs(Kernel):
    """The state is a `BoxProposal`."""

    envelope: Envelope
    regressions: Array  # of each coordinate of y on those before it
    sweeps: BoxSweep | None

    def start(self, key: PRNGKey, position: Any) -> BoxProposal:
        box = self.envelope.box
        if position is None:
            return self.envelope.sample_proposal(
                RandomStream.from_key(key).draw(self.envelope.request_noise())
            )
        row = check_vector_position(position, box.dim, box.lower.dtype)
        labels = jnp.arange(len(box.log_weights), dtype=jnp.int32)
        _, distances = jax.vmap(self._decompose_row, (None, 0))(row, labels)
        label = labels[jnp.argmin(jnp.where(box.log_weights > -jnp.inf, distances, jnp.inf))]
        df = self.envelope.tilted.box.df
        scale = None if df is None else jnp.sqrt((df + box.dim) / (df + distances))[label]
        return self.resume(BoxProposal(row, label, scale, jnp.zeros((), row.dtype)))

    def resume(self, state: BoxProposal) -> BoxProposal:
        box = self.envelope.box
        is_inside = ((box.lower <= state.row) & (state.row <= box.upper)).all()
        predicted, _ = self._decompose_row(state.row, state.label)
        return mask_with_nan(
            self.envelope.evaluate_row(state.row, state.label, state.scale, predicted), is_inside
        )

    def noise(self, state: Any) -> Any:
        dim, dtype = self.envelope.box.dim, self.envelope.box.lower.dtype
        gamma_noise = (
            None if self.envelope.tilted.box.df is None else request_gamma_noise((), dtype)
        )
        sweep_noise = Normal((dim,), dtype), Uniform((dim,), dtype), gamma_noise
        return (
            self.envelope.request_noise(),
            Uniform((), dtype),
            None if self.sweeps is None else sweep_noise,
        )

    def prepare(self, state: BoxProposal, noise: Any) -> Any:
        proposal_noise, uniform, sweep_noise = noise
        point = self.envelope.sample_proposal(proposal_noise)
        return point, point.log_acceptance - fast_log(uniform), sweep_noise

    def step(self, state: BoxProposal, noise: Any) -> BoxProposal:
        proposal, threshold, sweep_noise = noise
        # A state that is NaN accepts no proposal, so it stays NaN until the chain is checked.
        is_accepted = state.log_acceptance < threshold
        state = jax.tree.map(lambda new, old: jnp.where(is_accepted, new, old), proposal, state)
        return state if self.sweeps is None else self._apply_sweep(self.sweeps, state, *sweep_noise)

    def draw(self, state: BoxProposal) -> Array:
        return state.row

    def is_valid(self, state: BoxProposal) -> Array:
        return super().is_valid(state) & ~jnp.isnan(state.log_acceptance)

    def failure(self) -> str:
        return "A chain is not valid. Check that init lies inside the box, and holds no NaN."

    def default_warmup(self, position: Any) -> int:
        return 100 if position is None else super().default_warmup(position)

    def _apply_sweep(
        self,
        sweeps: BoxSweep,
        state: BoxProposal,
        normals: Array,
        uniforms: Array,
        gamma_noise: Any,
    ) -> BoxProposal:
        envelope, scale = self.envelope, state.scale
        sweep, df = envelope.select_component((sweeps, envelope.tilted.box.df), state.label)
        reflection_count = jnp.ceil(sweeps.reflection_count.max()).astype(jnp.int32)
        row = sweep.update_row(state.row, scale, reflection_count, normals, uniforms)
        row = jnp.clip(row, envelope.box.lower, envelope.box.upper)
        predicted, distance = self._decompose_row(row, state.label)
        if df is not None:
            gamma = jnp.exp(transform_to_log_gamma(gamma_noise, (df + len(row)) / 2))
            scale = jnp.sqrt(2 * gamma / (df + distance))
        return envelope.evaluate_row(row, state.label, scale, predicted)

    def _decompose_row(self, row: Array, label: Array) -> tuple[Array, Array]:
        """A row's y − z in one component, and its squared distance |z|², at a scale of 1."""
        stacked = self.envelope.tilted.box, self.envelope.box.components.loc, self.regressions
        box, loc, regression = self.envelope.select_component(stacked, label)
        y = (row - loc)[box.order] / box.scales
        predicted = matvec(regression, y)
        return predicted, jnp.square(y - predicted).sum()
