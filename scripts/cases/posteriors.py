"""The closed-form posteriors, EM, and the Gibbs samplers."""

from typing import Any

import numpy as np

import jmvn
from scripts import cases
from scripts.cases import FACTOR, MEAN, ROWS, Case, compute_covariance
from scripts.cases.distributions import build_gaussian, build_mixture, build_normal_inverse_wishart

WEIGHTS = np.linspace(0.5, 2, len(ROWS))
LABELS = np.arange(len(ROWS), dtype=np.int32) % 2  # one dtype with x64 on or off
CLUSTERS = ROWS + 3 * LABELS[:, None]
OBSERVED = np.arange(ROWS.size).reshape(ROWS.shape) % 5 > 0


def run_conjugate_updates(x: Any, weights: Any, mean: Any, factor: Any) -> Any:
    data = jmvn.merge(jmvn.summarize(x, weights), jmvn.summarize(2 * x, weights))
    prior = build_normal_inverse_wishart(mean, factor)
    return jmvn.predictive(jmvn.posterior(data, prior)), jmvn.log_evidence(data, prior)


def run_short_chain(kernel: Any) -> Any:
    return jmvn.run_chains(cases.create_key(), kernel, draws=4, chains=2, warmup=0).draws


def run_semiconjugate_chain(x: Any, mean: Any, factor: Any) -> Any:
    prior = build_gaussian(mean, factor)
    return run_short_chain(
        jmvn.semiconjugate_gibbs(x, prior, 5, compute_covariance(factor), observed=OBSERVED)
    )


CASES = [
    Case(
        "summarize, merge, posterior, predictive, log_evidence",
        run_conjugate_updates,
        (ROWS, WEIGHTS, MEAN, FACTOR),
    ),
    Case(
        "posterior with the default prior",
        lambda x, weights: jmvn.posterior(jmvn.summarize(x, weights)),
        (ROWS, WEIGHTS),
        float32=1e-3,
    ),
    Case(
        "mean_posterior",
        lambda x, mean, factor: jmvn.mean_posterior(x, build_gaussian(mean, factor)),
        (ROWS, MEAN, FACTOR),
    ),
    Case(
        "mixture_posterior",
        lambda x, weights: jmvn.predictive(jmvn.mixture_posterior(x, LABELS, 2, weights=weights)),
        (CLUSTERS, WEIGHTS),
        float32=1e-3,
    ),
    Case(
        "mixture_mean_posterior",
        lambda x, mean, factor: jmvn.mixture_mean_posterior(
            x, LABELS, 2, build_gaussian(mean, factor), compute_covariance(factor)
        ),
        (CLUSTERS, MEAN, FACTOR),
    ),
    Case(
        "mixture_em",
        lambda x, weights: jmvn.mixture_em(
            cases.create_key(), x, 2, weights=weights, restarts=2, steps=30, tolerance=0
        ),
        (CLUSTERS, WEIGHTS),
        float32=1e-3,
    ),
    Case(
        "gibbs",
        lambda *args: run_short_chain(jmvn.gibbs(build_gaussian(*args))),
        (MEAN, FACTOR),
        float32=1e-2,
    ),
    Case(
        "gibbs on a mixture, in blocks",
        lambda *args: run_short_chain(
            jmvn.gibbs(build_mixture(*args), relaxation=1.3, blocks=[[1], [0, 2]])
        ),
        (MEAN, FACTOR),
        smooth=False,
    ),
    Case("semiconjugate_gibbs", run_semiconjugate_chain, (ROWS, MEAN, FACTOR)),
    Case(
        "mixture_gibbs",
        lambda x: run_short_chain(jmvn.mixture_gibbs(x, 2)),
        (CLUSTERS,),
        smooth=False,
        float32=None,
    ),
]
