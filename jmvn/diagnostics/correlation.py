"""Autocorrelation, and the effective sample size that follows from it."""

import math
from typing import Any

import jax.numpy as jnp
from chex import ArrayTree
from jax import Array, lax

from jmvn.diagnostics.series import (
    Draws,
    map_columns,
    require_finite_columns,
    split_chains,
    standardize_column,
)
from jmvn.diagnostics.stuck_chains import is_constant
from jmvn.foundations.arguments import check_nonnegative_int
from jmvn.foundations.errors import InputError
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan

MIN_DRAWS = 10  # with fewer, a split chain has no pair of lags to sum


def autocorrelation(draws: ArrayTree, max_lag: int | None = None) -> Any:
    """Compute each chain's autocorrelation function.

    Args:
        draws: an array or a pytree, with leaves of shape (chains, draws, ...).
        max_lag: the largest lag. By default, one less than the number of draws.

    Returns:
        Leaves of shape (chains, max_lag + 1, ...). A constant chain has 1 at every lag.

    Raises:
        InputError: if `draws` has the wrong shape or a non-finite value, or `max_lag` is too large.

    Example:
        >>> import jmvn
        >>> print(jmvn.autocorrelation([[1.0, -1.0, 1.0, -1.0]], 2).round(2))
        [[ 1.   -0.75  0.5 ]]
    """
    return _compute_autocorrelation(Draws.from_tree(draws, 2).normalize_units()[0], max_lag)


@jit_with_checks(
    max_lag=lambda value, name: None if value is None else check_nonnegative_int(value, name)
)
def _compute_autocorrelation(draws: Draws, max_lag: int | None) -> Any:
    series = draws.to_series()
    length = series.shape[-1]
    lags = length if max_lag is None else max_lag + 1
    if lags > length:
        raise InputError(f"max_lag must be less than the {length} draws in a chain, not {max_lag}.")

    def compute_for_column(column: Array) -> Array:
        covariance = _compute_autocovariance(
            _compute_power_spectrum(standardize_column(column)[0], lags), length, lags
        )
        covariance = jnp.where(is_constant(column)[:, None], 1, covariance)
        return covariance / covariance[:, :1]

    return draws.unflatten_columns(
        mask_with_nan(map_columns(compute_for_column, series), require_finite_columns(series))
    )


def compute_effective_sample_size(halves: Array) -> Array:
    """The effective sample size of the mean of split chains, of shape (..., chains, draws).

    Autocorrelations are pooled over chains (Vehtari et al. 2021), and truncated by the initial
    monotone sequence rule (Geyer 1992).
    """
    chains, length = halves.shape[-2:]
    halves = halves - halves[..., :1, :1]  # so that a constant has a variance of exactly zero
    covariance = _compute_autocovariance(
        _compute_power_spectrum(halves, length).mean(-2), length, length
    )
    total_variance = covariance[..., :1] + halves.mean(-1).var(-1, ddof=1, keepdims=True)
    within_variance = covariance[..., :1] * (length / (length - 1))
    correlation = 1 - (within_variance - covariance) / jnp.where(
        total_variance > 0, total_variance, 1
    )

    pair_indices = jnp.arange((length - 1) // 2)
    even = jnp.where(pair_indices == 0, 1, correlation[..., : 2 * len(pair_indices) : 2])
    pair_sums = even + correlation[..., 1 : 2 * len(pair_indices) : 2]
    stop = jnp.where(pair_sums > 0, pair_indices[-1], pair_indices).min(-1, keepdims=True)
    # The first lag of the pair that ends the sum counts once, which helps antithetic chains.
    final_term = jnp.where((pair_indices == stop) & ((even > 0) | (pair_sums >= 0)), even, 0)
    autocorrelation_time = (
        jnp.where(
            pair_indices < stop, 2 * lax.cummin(pair_sums, pair_sums.ndim - 1), final_term
        ).sum(-1)
        - 1
    )
    size = chains * length
    return size / jnp.where(
        total_variance[..., 0] > 0, jnp.maximum(autocorrelation_time, 1 / math.log10(size)), 1
    )


def compute_mcse(column: Array) -> Array:
    """The Monte Carlo standard error of the mean of (chains, draws)."""
    offsets, scale = standardize_column(column)
    return scale * jnp.sqrt(
        offsets.var(ddof=1) / compute_effective_sample_size(split_chains(offsets))
    )


def _compute_power_spectrum(chains: Array, lags: int) -> Array:
    centered = chains - chains.mean(-1, keepdims=True)
    spectrum = jnp.fft.rfft(centered, _get_fft_length(chains.shape[-1] + lags))
    return jnp.square(spectrum.real) + jnp.square(spectrum.imag)


def _compute_autocovariance(power: Array, length: int, lags: int) -> Array:
    """The first `lags` autocovariances, from the padded `power` spectrum of `length` draws."""
    return jnp.fft.irfft(power)[..., :lags] / length


def _get_fft_length(length: int) -> int:
    """An even length with small factors, of at least `length`."""
    eighth = 1 << max(length.bit_length() - 3, 1)
    return next(eighth * factor for factor in (4, 5, 6, 8) if eighth * factor >= length)
