"""The `prior` argument of `fit`: a prior on means, a conjugate prior, or an earlier model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jmvn.conjugate.ensemble import average_draws, collapse_draws
from jmvn.conjugate.mean_prior import MeanPrior
from jmvn.conjugate.mixture_family import MixturePosterior
from jmvn.conjugate.summary import Summary
from jmvn.distributions.conditioning import select_columns
from jmvn.distributions.normal_inverse_wishart import NormalInverseWishart
from jmvn.foundations.errors import InputError
from jmvn.foundations.pytree import replace_fields
from jmvn.io.cell_parser import parse_mean_prior
from jmvn.io.column_names import quote_text
from jmvn.mixtures.prior import as_mixture_prior, resolve_prior
from jmvn.table.fitted_state import FittedState
from jmvn.table.host import to_numpy
from jmvn.table.model_spec import ModelSpec


def add_prior(spec: ModelSpec, prior: object) -> ModelSpec:
    """`spec` with a prior on means, or with one of the core's conjugate priors."""
    if isinstance(prior, NormalInverseWishart | MixturePosterior):
        shape = spec.components, len(spec.columns)
        return replace(spec, prior=to_numpy(as_mixture_prior(prior, *shape, np.dtype(float))))
    if prior is not None and not isinstance(prior, Mapping):
        raise InputError(
            f"prior is a {type(prior).__name__}. Give means and standard deviations such as "
            "{'yield': (80, 1)}, an earlier Model, or a NormalInverseWishart."
        )
    return replace(spec, mean_prior=_read_mean_prior(spec, prior)) if prior else spec


def build_follow_up_spec(earlier: FittedState, columns: list[int]) -> ModelSpec:
    """The spec whose prior is the posterior of `earlier` over the column indices `columns`."""
    spec = earlier.spec
    names = tuple(spec.columns[column] for column in columns)
    prior = to_numpy(_marginalize_posterior(earlier.summaries, earlier.prior, np.array(columns)))
    if (mean_prior := spec.mean_prior) is not None:
        for column in set(mean_prior.columns.tolist()) - set(columns):
            raise InputError(
                f"The earlier model has a prior on the mean of {quote_text(spec.columns[column])}, "
                "so the table needs that column."
            )
        indices = np.array([columns.index(column) for column in mean_prior.columns.tolist()])
        mean_prior = replace_fields(mean_prior, columns=indices)
    log = tuple(name for name in spec.log if name in names)
    return replace(spec, columns=names, log=log, prior=prior, mean_prior=mean_prior)


@jax.jit
def _marginalize_posterior(
    summaries: Summary, prior: MixturePosterior | None, columns: jax.Array
) -> MixturePosterior:
    """One conjugate posterior of `columns`, before any `MeanPrior`."""
    posterior = collapse_draws(summaries, resolve_prior(prior, average_draws(summaries)))
    return replace_fields(posterior, components=select_columns(posterior.components, columns))


def _read_mean_prior(spec: ModelSpec, prior: Mapping[str, Any]) -> MeanPrior:
    if spec.components > 1:
        raise InputError(
            f"A prior on means needs one component, but the model has {spec.components}. "
            "Fit each group separately."
        )
    moments = {
        spec.get_column_index(name): _read_mean_and_sd(name, entry) for name, entry in prior.items()
    }
    if len(moments) < len(prior):
        raise InputError("prior names a column twice. Name each once.")
    for column, (mean, sd) in moments.items():
        if (name := spec.columns[column]) in spec.log:
            if mean <= 0:
                raise InputError(
                    f"Column {quote_text(name)} is on a log scale, so its prior must be positive, "
                    f"but has mean {mean:g}."
                )
            moments[column] = math.log(mean), sd / mean
    columns = sorted(moments)
    means, sds = np.array([moments[column] for column in columns]).T
    return MeanPrior(np.array(columns), means, sds)


def _read_mean_and_sd(name: str, entry: Any) -> tuple[float, float]:
    if isinstance(entry, str):
        return parse_mean_prior(entry, name)
    try:
        mean, sd = map(float, entry)
        if math.isfinite(mean) and 0 < sd < math.inf:
            return mean, sd
    except TypeError, ValueError:
        pass
    raise InputError(
        f"The prior for {quote_text(name)} is {quote_text(entry)}. Give its mean and a positive "
        "standard deviation, such as (80, 1)."
    )
