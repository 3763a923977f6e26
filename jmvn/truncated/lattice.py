"""Randomly shifted rank-1 lattice rules, for quasi-Monte Carlo integration."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike


@functools.cache
def build_generating_vector(size: int, dim: int) -> np.ndarray:
    """The step from each point to the next, in units of 2⁻³², for `size` a power of two.

    The generating vector is built one component at a time, each minimizing the worst-case error
    given the others, by the FFT method of Cools, Kuo and Nuyens. Early components weigh more.
    """
    fractions = np.arange(size) / size
    kernel = fractions * (fractions - 1) + 1 / 6
    # Up to sign, the odd numbers modulo a power of two are the powers of five.
    candidates = np.array([pow(5, power, size) for power in range(size // 4)])
    strides = 2 ** np.arange(size.bit_length() - 3)
    orbits = [candidates[: size // (4 * stride)] * stride % size for stride in strides]
    spectra = [np.fft.rfft(kernel[orbit]) for orbit in orbits]
    products, vector = np.ones(size), []
    for index in range(dim):
        errors = np.zeros(len(candidates))
        for orbit, spectrum, stride in zip(orbits, spectra, strides, strict=True):
            errors += np.tile(np.fft.irfft(spectrum * np.fft.rfft(products[orbit]).conj()), stride)
        # The first of the ties, whichever way this machine rounds.
        vector.append(candidates[np.argmax(errors <= errors.min() + 1e-12)])
        products *= 1 + _get_coordinate_weight(index) * kernel[np.arange(size) * vector[-1] % size]
    return (np.array(vector) * (2**32 // size)).astype(np.uint32)


def _get_coordinate_weight(index: int) -> float:
    return 3 / (1 + index)


def compute_lattice_coordinate(step: Array, shifts: Array, size: int, dtype: DTypeLike) -> Array:
    """One coordinate of every point, for each shift in turn: a flat array, inside (0, 1)."""
    fixed_point = lax.iota(jnp.uint32, size) * step + (shifts * 2.0**32).astype(jnp.uint32)[:, None]
    # Folding the unit interval in two makes any integrand periodic, as a lattice needs.
    signed = lax.bitcast_convert_type(fixed_point, jnp.int32).ravel()
    bit_count = min(jnp.finfo(dtype).nmant, 31)
    return (((signed ^ (signed >> 31)) >> (31 - bit_count)).astype(dtype) + 0.5) * 2.0**-bit_count
