"""Origins and scales that preserve NumPy float64 draws when JAX casts them to float32."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jmvn.foundations.runtime_checks import is_traced

# Outside these limits, float32 overflows or flushes significant digits to zero.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-32, 1e37


class Units(NamedTuple):
    """A leaf equals origin + scale × its normalized form. None means no shift, or no scaling."""

    origin: np.ndarray | None = None
    scale: np.ndarray | None = None

    def restore_error(self, error: Any) -> Any:
        """Undo the scaling. The result of a scaled leaf is NumPy float64, unless it is traced."""
        if self.scale is None:
            return error
        return (error if is_traced(error) else np.asarray(error, float)) * self.scale

    def restore_mean(self, mean: Any) -> Any:
        mean = self.restore_error(mean)
        if self.origin is None:
            return mean
        return jnp.add(mean, self.origin) if self.scale is None else mean + self.origin


def normalize_leaf(leaf: Any) -> tuple[Any, Units]:
    """Subtract the first draw and, if float32 lacks the range, divide by the largest offset."""
    if jax.enable_x64.value or not (isinstance(leaf, np.ndarray) and leaf.dtype == np.float64):
        return leaf, Units()
    origin = np.nan_to_num(leaf[0, 0], posinf=0, neginf=0)
    offsets = leaf - origin
    largest = np.maximum(offsets.max((0, 1)), -offsets.min((0, 1)))
    largest = np.nan_to_num(largest, posinf=0)  # non-finite draws are reported later, by column
    sizes = np.stack([largest, largest + abs(origin)])
    if ((sizes == 0) | ((sizes > _MIN_MAGNITUDE) & (sizes < _MAX_MAGNITUDE))).all():
        return offsets, Units(origin)
    scale = np.where(largest > 0, largest, 1)
    return offsets / scale, Units(origin, scale)
