"""Botev's (2017) minimax tilting: the proposal for a box whose largest weight is smallest.

Coordinate k of z is drawn from a unit normal with mean `shift[k]`, truncated to its interval given
the preceding coordinates. Any shift gives unbiased weights, and a bound on them; the optimal one
keeps them nearly constant, however far into the tail the box lies.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jmvn.foundations import control_flow
from jmvn.foundations.chunking import prevent_fusion
from jmvn.foundations.linalg import matvec
from jmvn.foundations.pytree import index_tree, pytree
from jmvn.foundations.tracing import allow_rank_promotion
from jmvn.truncated.box import BoxComponent, is_bounded
from jmvn.truncated.interval import compute_interval_moments, compute_quantile_and_log_mass
from jmvn.truncated.newton import find_root
from jmvn.truncated.separation_of_variables import SeparatedBox, separate_variables


@pytree
class TiltedBox:
    """A separated box, and its saddle point."""

    box: SeparatedBox
    center: Array  # of each coordinate's proposal, as a value of y
    log_masses: Array  # of each interval, under that proposal
    mean_offset: Array  # the truncated mean, less that center
    shrinkage: Array  # one minus the truncated variance
    log_scale: Array | None

    @property
    def shift(self) -> Array:
        return matvec(jnp.tril(self.box.unit_factor, -1).T, self.mean_offset)

    def get_radial_parameters(self) -> tuple[Array, Array]:
        """A Student-t's df, and the log of its scale at the saddle point."""
        assert self.box.df is not None and self.log_scale is not None
        return self.box.df, self.log_scale

    @property
    def log_bound(self) -> Array:
        """The largest log-weight that a proposal can have, at the saddle point's scale."""
        shift = self.shift
        terms = self.log_masses + self.mean_offset * (shift - self.center) + shift * shift / 2
        return terms.sum()

    def compute_log_ratio(self, k: Array | slice, center: Array, log_mass: Array) -> Array:
        """The log-weight of coordinates `k` less its bound: at most 0, by concavity in `center`."""
        return log_mass - self.log_masses[k] - self.mean_offset[k] * (center - self.center[k])

    def sample_proposal(
        self,
        get_uniforms: Callable[[Array], Array],
        scale: Array | None,
        shape: tuple[int, ...] = (),
        active_count: Array | None = None,
    ) -> tuple[Array, Array]:
        """Proposals y, of shape (d, *shape), and their log-weights less `log_bound`.

        `get_uniforms(k)` drives coordinate k. `active_count` limits the coordinates drawn.
        """
        box, shifts = self.box, self.shift

        def draw_coordinate(
            carry: tuple[Array, Array], k: Array
        ) -> tuple[tuple[Array, Array], None]:
            y, log_weight = carry
            center = y[k] + shifts[k]

            def draw_truncated() -> tuple[Array, Array]:
                interval = index_tree(box.limits, k).scale_by(scale).subtract_center(center)
                offset, log_mass = compute_quantile_and_log_mass(*interval, get_uniforms(k))
                return shifts[k] + offset, self.compute_log_ratio(k, center, log_mass)

            def return_zeros() -> tuple[Array, Array]:
                return jnp.zeros_like(center), jnp.zeros_like(center)

            z, log_ratio = (
                prevent_fusion(draw_truncated)
                if active_count is None
                else control_flow.cond(k < active_count, draw_truncated, return_zeros)
            )
            loadings = jnp.expand_dims(box.unit_factor[:, k], range(1, y.ndim))
            return (y + loadings * z, log_weight + log_ratio), None

        empty = jnp.zeros((len(shifts), *shape), shifts.dtype)
        return control_flow.scan(
            draw_coordinate, (empty, empty[0]), jnp.arange(len(shifts), dtype=jnp.uint32)
        )[0]


def find_minimax_tilt(component: BoxComponent, lower: Array, upper: Array) -> TiltedBox:
    """Find one component's saddle point. It is differentiable in the arguments."""
    box, typical_z = separate_variables(component, lower, upper)
    detached_box, active_count = lax.stop_gradient(box), is_bounded(lower, upper).sum()
    guess = matvec(jnp.tril(detached_box.unit_factor, -1), typical_z)
    if (df := detached_box.df) is not None:
        log_scale = jnp.log((df + 1) / (df + 1 + jnp.square(typical_z).sum())) / 2
        guess, active_count = jnp.append(log_scale, guess * jnp.exp(log_scale)), active_count + 1
    solution = find_root(
        lambda x: _evaluate_saddle_equations(detached_box, x)[1],
        guess,
        active_count,
        is_nested=df is not None,
    )
    return _attach_implicit_gradient(box, *solution)


@jax.custom_jvp
def _attach_implicit_gradient(box: SeparatedBox, root: Array, inverse: Array) -> TiltedBox:
    return _evaluate_saddle_equations(box, root)[0]


@_attach_implicit_gradient.defjvp
@allow_rank_promotion
def _implicit_jvp(primals: Any, tangents: Any) -> tuple[TiltedBox, TiltedBox]:
    box, root, inverse = primals
    (tilted, _), linearized = jax.linearize(_evaluate_saddle_equations, box, root)
    residual_tangent = linearized(tangents[0], jnp.zeros_like(root))[1]
    return tilted, linearized(tangents[0], -matvec(inverse, residual_tangent))[0]


def _evaluate_saddle_equations(box: SeparatedBox, unknowns: Array) -> tuple[TiltedBox, Array]:
    """A candidate for the saddle point, and the residuals of its equations."""
    log_scale, center = (None, unknowns) if box.df is None else (unknowns[0], unknowns[1:])
    scale = None if log_scale is None else jnp.exp(log_scale)
    tilted = TiltedBox(
        box,
        center,
        *compute_interval_moments(*box.limits.scale_by(scale).subtract_center(center)),
        log_scale,
    )
    shift = tilted.shift
    z = shift + tilted.mean_offset
    residuals = center - shift - matvec(jnp.tril(box.unit_factor, -1), z)
    if box.df is None or scale is None:
        return tilted, residuals
    # In logs, the scale's equation is nearly linear.
    squares = box.df * scale * scale + jnp.square(z).sum()
    return tilted, jnp.append(jnp.log(squares / (box.df + tilted.shrinkage.sum())), residuals)
