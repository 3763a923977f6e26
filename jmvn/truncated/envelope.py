"""Tilted proposals for a whole mixture, with a bound on their weights."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from jmvn.foundations.chunking import prevent_fusion
from jmvn.foundations.noise.categorical import sample_categorical
from jmvn.foundations.noise.gamma import request_gamma_noise, transform_to_log_gamma
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.pytree import index_tree, pytree
from jmvn.foundations.runtime_checks import mask_with_nan
from jmvn.foundations.special import LOG_2PI
from jmvn.truncated.box import Box
from jmvn.truncated.interval import compute_log_mass
from jmvn.truncated.tilting import TiltedBox, find_minimax_tilt


@pytree
class BoxProposal:
    """A row, with the component that it came from and, for a Student-t, its scale."""

    row: Array
    label: Array
    scale: Array | None
    log_acceptance: Array  # the log acceptance probability in rejection sampling


@pytree
class Envelope:
    """A mixture of proposals whose density, suitably scaled, is nowhere below the target's.

    A Student-t's scale is proposed from the Gamma distribution tangent to its log-density at the
    saddle point. Each component is chosen by the mass under its own envelope.
    """

    box: Box
    tilted: TiltedBox
    log_masses: Array

    @staticmethod
    def from_box(box: Box) -> "Envelope":
        tilted = jax.vmap(find_minimax_tilt, (0, None, None))(box.components, box.lower, box.upper)
        return Envelope(box, tilted, box.log_weights + jax.vmap(_compute_log_envelope_mass)(tilted))

    @property
    def is_valid(self) -> Array:
        return jnp.isfinite(self.log_masses.max())

    def select_component[T](self, tree: T, label: Array) -> T:
        """One component's entries of `tree`. A single component needs no copy for each point."""
        return index_tree(tree, label if len(self.log_masses) > 1 else 0)

    def request_noise(self) -> Any:
        """The noise requests for one proposal."""
        dtype, is_gaussian = self.box.lower.dtype, self.tilted.box.df is None
        gamma_noise = None if is_gaussian else request_gamma_noise((), dtype)
        return Uniform((), dtype), Uniform((self.box.dim,), dtype), gamma_noise

    def sample_proposal(self, noise: Any) -> BoxProposal:
        label_uniform, uniforms, gamma_noise = noise
        label = sample_categorical(self.log_masses, label_uniform)
        tilted, scale = self.select_component(self.tilted, label), None
        if (df := tilted.box.df) is not None:
            log_scale = (
                transform_to_log_gamma(gamma_noise, df) - jnp.log(df) - _compute_log_rate(tilted)
            )
            # With a tiny df the scale can underflow, and the row would be infinite.
            scale = jnp.maximum(jnp.exp(log_scale), jnp.finfo(df.dtype).tiny ** 0.75)
        y, log_ratio = tilted.sample_proposal(lambda k: uniforms[k], scale)
        loc = self.select_component(self.box.components.loc, label)
        offset = tilted.box.scales * y / (1 if scale is None else scale)
        row = jnp.clip(loc + offset[tilted.box.rank], self.box.lower, self.box.upper)
        row = mask_with_nan(row, self.is_valid)
        return BoxProposal(row, label, scale, log_ratio + _compute_radial_log_ratio(tilted, scale))

    def evaluate_row(
        self, row: Array, label: Array, scale: Array | None, explained: Array
    ) -> BoxProposal:
        """The `BoxProposal` for a given row. `explained` is y − z, at a scale of 1."""
        tilted = self.select_component(self.tilted, label)
        centers = explained * (1 if scale is None else scale) + tilted.shift
        log_masses = compute_log_mass(*tilted.box.limits.scale_by(scale).subtract_center(centers))
        log_ratios = prevent_fusion(
            lambda: tilted.compute_log_ratio(slice(None), centers, log_masses)
        )
        return BoxProposal(
            row, label, scale, log_ratios.sum() + _compute_radial_log_ratio(tilted, scale)
        )


def _compute_scale_derivative(tilted: TiltedBox) -> Array:
    """The derivative of the intervals' summed log-mass, in the log of the scale."""
    return (tilted.shrinkage - tilted.mean_offset * (tilted.center + tilted.mean_offset)).sum()


def _compute_log_rate(tilted: TiltedBox) -> Array:
    """The log of the Gamma proposal's rate over df."""
    df, log_scale = tilted.get_radial_parameters()
    return jnp.log1p(jnp.expm1(2 * log_scale) - _compute_scale_derivative(tilted) / df) - log_scale


def _compute_radial_log_ratio(tilted: TiltedBox, scale: Array | None) -> Array | float:
    if scale is None:
        return 0.0
    df, log_scale = tilted.get_radial_parameters()
    difference = scale - jnp.exp(log_scale)
    return -difference * (
        _compute_scale_derivative(tilted) * jnp.exp(-log_scale) + df * difference / 2
    )


def _compute_log_envelope_mass(tilted: TiltedBox) -> Array:
    if tilted.box.df is None:
        return tilted.log_bound
    df, log_scale = tilted.get_radial_parameters()
    constant = math.log(2) / 2 + _compute_stirling_error(df) - _compute_stirling_error(df / 2)
    tangent = df * jnp.expm1(2 * log_scale) / 2 - _compute_scale_derivative(tilted)
    return tilted.log_bound + constant + tangent - df * _compute_log_rate(tilted)


def _compute_stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's formula."""
    direct = gammaln(x) - (x - 0.5) * jnp.log(x) + x - LOG_2PI / 2
    return jnp.where(x < 10, direct, (1 / 12 - (1 / 360 - 1 / (1260 * x * x)) / (x * x)) / x)
