"""A Gibbs sweep inside a box that updates all the coordinates at once.

Scale x so that its precision P has eigenvalues below 1, let A = I − P, and add w | x ~ N(Ax, A).
Given w, the coordinates of x are independent unit normals around w, truncated to the box.
"""

import jax.numpy as jnp
from jax import Array

from jmvn.foundations import control_flow
from jmvn.foundations.linalg import cholesky, compute_gram, invert_lower, matvec
from jmvn.foundations.pytree import pytree
from jmvn.truncated.box import BoxComponent
from jmvn.truncated.interval import compute_interval_moments, compute_quantile_and_log_mass
from jmvn.truncated.separation_of_variables import IntervalBounds

_EIGENVALUE_MARGIN = 1.05  # keeps A positive definite
_MAX_REFLECTIONS = 64


@pytree
class BoxSweep:
    """One component's sweep, of x = (row − loc) · inverse_scales · scale."""

    loc: Array
    inverse_scales: Array
    bounds: IntervalBounds
    coupling: Array  # A
    coupling_factor: Array  # its Cholesky factor
    reflection_count: Array  # enough to move the widest coordinate by its standard deviation

    @staticmethod
    def from_component(
        component: BoxComponent, scale: Array | None, lower: Array, upper: Array
    ) -> "BoxSweep":
        """For a Student-t, `scale` is a typical value of its latent scale."""
        whitener = invert_lower(component.factor)
        column_norms = jnp.linalg.norm(whitener, axis=0)
        precision = compute_gram((whitener / column_norms).T)
        max_eigenvalue = _EIGENVALUE_MARGIN * jnp.linalg.eigvalsh(precision)[-1]
        coupling = jnp.eye(len(precision), dtype=precision.dtype) - precision / max_eigenvalue
        inverse_scales = column_norms * jnp.sqrt(max_eigenvalue)
        bounds = IntervalBounds.from_center(component.loc, lower, upper).scale_by(inverse_scales)

        standard_deviations = inverse_scales * jnp.linalg.norm(component.factor, axis=1)
        standardized = bounds.scale_by(scale).scale_by(1 / standard_deviations)
        variance_reduction = compute_interval_moments(
            standardized.lower, standardized.upper, standardized.width
        )[2]
        reflection_count = jnp.minimum(
            2 * (standard_deviations * jnp.sqrt(1 - variance_reduction)).max(), _MAX_REFLECTIONS
        )
        return BoxSweep(
            component.loc, inverse_scales, bounds, coupling, cholesky(coupling), reflection_count
        )

    def update_row(
        self,
        row: Array,
        scale: Array | None,
        reflection_count: Array,
        normals: Array,
        uniforms: Array,
    ) -> Array:
        """Draw w, over-relax the pair `reflection_count` times, and draw x."""
        bounds = self.bounds.scale_by(scale)
        inverse_scales = self.inverse_scales * (1 if scale is None else scale)

        def reflect_pair(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            # Reflecting each about its conditional mode keeps momentum along slow directions.
            # A coordinate that would leave the box is not updated, which reverses its direction.
            x, w = pair
            reflected = 2 * w - x
            x = jnp.where((bounds.lower < reflected) & (reflected < bounds.upper), reflected, x)
            return x, 2 * matvec(self.coupling, x) - w

        x = (row - self.loc) * inverse_scales
        w = matvec(self.coupling, x) + matvec(self.coupling_factor, normals)
        _, w = control_flow.fori_loop(0, reflection_count, reflect_pair, (x, w))
        offsets = compute_quantile_and_log_mass(*bounds.subtract_center(w), uniforms)[0]
        return self.loc + (w + offsets) / inverse_scales
