"""One small call of every core function, shared by the contract suite and the GPU check.

Each module here has a list `CASES`. A new core function joins both by adding a case.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Case:
    """`call(*args)` takes float arrays of one dtype, and returns a pytree of arrays.

    Attributes:
        smooth: whether its gradient must match finite differences.
        float32: how far a float32 result may be from the float64 one, relative to its size. None
            where rounding can flip a random decision, so that the two cannot be compared.
    """

    name: str
    call: Callable[..., Any]
    args: tuple[Any, ...]
    smooth: bool = True
    float32: float | None = 1e-4


def list_cases() -> list[Case]:
    names = (f"{__name__}.{info.name}" for info in pkgutil.iter_modules(__path__))
    return [case for name in names for case in importlib.import_module(name).CASES]


MEAN = np.array([0.5, -1.0, 2.0])
FACTOR = np.array([[1.2, 0.0, 0.0], [0.5, 0.9, 0.0], [-0.4, 0.3, 0.7]])
ROWS = MEAN + np.random.default_rng(0).standard_normal((12, 3)) @ FACTOR.T


def create_key() -> jax.Array:
    """Every case's key. The contract suite replaces this to give each device its own."""
    return jax.random.key(0)


def compute_covariance(factor: Any) -> Any:
    """A covariance that stays symmetric however `factor` is perturbed, and holds no product."""
    return (factor[..., :, None, :] * factor[..., None, :, :]).sum(-1)
