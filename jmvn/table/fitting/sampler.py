"""Running the mixture sampler on a table until its chains converge."""

import functools
import warnings
from typing import Any, NamedTuple

import chex
import jax
import numpy as np
lazy from sklearn.cluster import KMeans

from jmvn.conjugate.summary import Summary
from jmvn.diagnostics import diagnose
from jmvn.diagnostics.mixture_statistics import compute_monitored_statistics
from jmvn.foundations.errors import ConvergenceError, InputError
from jmvn.foundations.progress import track_progress
from jmvn.foundations.pytree import index_tree
from jmvn.mcmc.driver.run import run_chains
from jmvn.mcmc.kernels.mixture_gibbs import MixtureDraw, MixtureGibbs, mixture_gibbs
from jmvn.mcmc.result import Chains
from jmvn.table.fitted_state import SamplerRun
from jmvn.table.host import derive_key, get_padded_length, pad_rows, to_numpy
from jmvn.table.model_spec import ModelSpec
from jmvn.table.observations import UNKNOWN_LABEL, Observations

CHAIN_COUNT = 4
_STEPS_PER_CALL = 128  # of one compiled run
_DIAGNOSED_DRAWS = 256  # from each chain
_STORED_DRAWS = 64  # from each chain
_MAX_STRIDE = 64
# Chains from different optima count as separated if R-hat is still this large at this stride.
_SEPARATED_STRIDE, _SEPARATED_RHAT = 4, 1.2
_MAX_RHAT, _MIN_ESS = 1.03, 150
_MONITORED_ROW_COUNT = 16
_MAX_TOTAL_WEIGHT = 10_000_000


class _RunResult(NamedTuple):
    summaries: Summary  # leaves (chains, _DIAGNOSED_DRAWS, ...)
    steps: int
    rhat: float
    ess: float

    @property
    def has_converged(self) -> bool:
        return self.rhat < _MAX_RHAT and self.ess > _MIN_ESS


def sample_summaries(spec: ModelSpec, rows: Observations) -> tuple[Summary, SamplerRun]:
    """Draws of each component's summary.

    Chains start from the distinct EM fits. If they cannot cross between those local optima, each
    one is sampled on its own, and contributes draws in proportion to its likelihood.
    """
    kernel = _build_kernel(spec, rows)
    local_optima = kernel.data.local_optima
    weights = np.exp(np.asarray(local_optima.log_weights)) if local_optima else np.ones(1)
    indices = np.flatnonzero(weights > 0).tolist()
    sample = functools.partial(_run_until_converged, derive_key(spec.seed), kernel, len(rows))

    if len(indices) > 1 and (run := sample(indices)).has_converged:
        runs = {0: run}
    elif (run := sample([0])).has_converged:
        others = {index: sample([index]) for index in indices[1:]}
        # Chains that do not converge have left their local optimum, so it is no separate mode.
        runs = {0: run} | {index: other for index, other in others.items() if other.has_converged}
    else:
        raise _build_convergence_error(spec, run)

    summaries, steps, rhats, sample_sizes = zip(*runs.values(), strict=True)
    sampling = SamplerRun(to_numpy(kernel.prior), max(steps), max(rhats), min(sample_sizes))
    return _pool_draws(summaries, weights[list(runs)]), sampling


def pad_observations(rows: Observations) -> tuple[np.ndarray, dict[str, Any]]:
    """The rows and keywords for `mixture_gibbs`, padded so that similar lengths compile once."""
    length = get_padded_length(len(rows))
    options = {"present": np.arange(length) < len(rows)}
    if rows.labels is not None:
        options["labels"] = pad_rows(rows.labels, length, UNKNOWN_LABEL)
    if rows.lower_bounds is not None and rows.upper_bounds is not None:
        options["lower"] = pad_rows(rows.lower_bounds, length, -np.inf)
        options["upper"] = pad_rows(rows.upper_bounds, length, np.inf)
    return pad_rows(rows.values, length), options


def _pool_draws(runs: tuple[Summary, ...], weights: np.ndarray) -> Summary:
    """Evenly spaced draws from each run, in numbers proportional to `weights`."""
    ends = np.round(np.cumsum(weights) / weights.sum() * CHAIN_COUNT * _STORED_DRAWS).astype(int)
    selections = []
    for run, count in zip(runs, np.diff(ends, prepend=0), strict=True):
        indices = np.linspace(0, CHAIN_COUNT * _DIAGNOSED_DRAWS, count, False, dtype=int)
        selections.append(index_tree(run, np.divmod(indices, _DIAGNOSED_DRAWS)))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *selections)


def _run_until_converged(
    key: chex.PRNGKey, kernel: MixtureGibbs, row_count: int, local_optima: list[int]
) -> _RunResult:
    """Start the chains at `local_optima` in turn, and double their length until they converge."""
    chains = _initialize_chains(kernel, np.resize(local_optima, CHAIN_COUNT))
    monitored_rows = np.linspace(0, row_count - 1, _MONITORED_ROW_COUNT).astype(int)

    def advance_chains(draw_count: int, stride: int) -> tuple[Summary, jax.Array]:
        nonlocal chains
        segments = []
        for _ in track_progress(range(draw_count * stride // _STEPS_PER_CALL), "Sampling"):
            result = run_chains(key, kernel, draws=_STEPS_PER_CALL, init=chains, progress=False)
            chains = Chains(None, None, result.valid, result.info, result.state, result.steps)
            segment = result.draws.summaries, _monitor_draws(result.draws, kernel, monitored_rows)
            segments.append(index_tree(to_numpy(segment), np.s_[:, stride - 1 :: stride]))
        return _concatenate_draws(*segments)

    advance_chains(2 * _STEPS_PER_CALL, 1)
    history, stride = advance_chains(_DIAGNOSED_DRAWS, 1), 1
    while True:
        summaries, statistics = history
        diagnostics = to_numpy(diagnose(statistics))
        rhat, ess = float(diagnostics.rhat.max()), float(diagnostics.ess_bulk.min())
        run = _RunResult(summaries, int(chains.steps), rhat, ess)
        is_separated = (
            len(local_optima) > 1 and stride >= _SEPARATED_STRIDE and rhat > _SEPARATED_RHAT
        )
        if run.has_converged or is_separated or stride == _MAX_STRIDE:
            return run
        # The older half becomes more warm-up.
        stride *= 2
        newer = index_tree(history, np.s_[:, _DIAGNOSED_DRAWS // 2 + 1 :: 2])
        history = _concatenate_draws(newer, advance_chains(3 * _DIAGNOSED_DRAWS // 4, stride))


def _repeat_rows(rows: Observations) -> Observations:
    """Each row repeated by its weight: every copy needs its own label and cells."""
    if rows.weights is None:
        return rows
    if (rows.weights % 1).any() or rows.weights.sum() > _MAX_TOTAL_WEIGHT:
        raise InputError(
            "With missing or censored cells or unknown labels, weights must be whole numbers "
            f"that sum to at most {_MAX_TOTAL_WEIGHT:,}. Round them, or omit weights."
        )
    return rows[np.repeat(np.arange(len(rows)), rows.weights.astype(int))]


def _build_kernel(spec: ModelSpec, rows: Observations) -> MixtureGibbs:
    rows = _repeat_rows(rows)
    x, options = pad_observations(rows)
    if spec.components > 1 and rows.labels is None and spec.prior is None:
        options["start"] = pad_rows(_run_k_means(rows.values, spec), len(x))
    return mixture_gibbs(x, spec.components, spec.prior, keep_summaries=True, **options)


def _run_k_means(values: np.ndarray, spec: ModelSpec) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # too few distinct rows only make this a poor start
        standardized = np.nan_to_num((values - np.nanmean(values, 0)) / np.nanstd(values, 0))
        seed = int(derive_key(spec.seed)[0])
        return KMeans(spec.components, n_init=1, random_state=seed).fit_predict(standardized)


@jax.jit
def _initialize_chains(kernel: MixtureGibbs, local_optima: jax.Array) -> Chains:
    """Chains at step 0, so that the first run and the later ones share a compiled program."""
    states = jax.vmap(kernel.start_from_local_optimum)(local_optima)
    valid, steps = jax.device_put((np.ones(CHAIN_COUNT, bool), np.uint32(0)))
    return Chains(None, None, valid, {}, states, steps)


@jax.jit
def _monitor_draws(draws: MixtureDraw, kernel: MixtureGibbs, row_indices: jax.Array) -> jax.Array:
    rows = kernel.data.columns[:, row_indices].T + kernel.data.origin
    return compute_monitored_statistics(draws.weights, draws.means, draws.covs, rows)


def _concatenate_draws[T](*segments: T) -> T:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, 1), *segments)


def _build_convergence_error(spec: ModelSpec, run: _RunResult) -> ConvergenceError:
    remedy = "Omit the columns with the most missing values, or give a prior."
    if spec.components > 1 and not spec.label_names:
        remedy = "Several clusterings fit the rows. Try fewer components, or give labels."
    return ConvergenceError(
        f"The chains have not converged after {run.steps:,} steps (R-hat {run.rhat:.2f}, "
        f"effective sample size {run.ess:.0f}). {remedy}"
    )
