"""Bayesian analysis with multivariate normals and their mixtures, on JAX."""

import importlib
import sys

import lazy_loader

__version__ = "0.1.0"

# Names load on first use, so that the core does not import pandas, nor `jmvn --help` JAX.
__getattr__, __dir__, _public_names = lazy_loader.attach_stub(__name__, __file__)

# `from jmvn import *` must need neither matplotlib nor scikit-learn.
__all__ = [name for name in _public_names if name not in ("estimators", "plots")]

if "jax" in sys.modules:
    # This import changes every jit cache key. Deferred to first use, it would retrace the caller.
    importlib.import_module("jax.extend")
