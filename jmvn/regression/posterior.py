"""`surface_posterior`: sampling each output's hyperparameters, and conditioning on the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jmvn.foundations import control_flow
from jmvn.foundations.arguments import (
    Numbers,
    check_nonnegative_int,
    check_rows,
    check_type,
    promote_to_float,
)
from jmvn.foundations.chunking import fill_blocks, get_block_length, get_rows
from jmvn.foundations.errors import InputError
from jmvn.foundations.noise.gamma import sample_log_gamma
from jmvn.foundations.noise.requests import Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.pytree import index_tree
from jmvn.foundations.runtime_checks import jit_with_checks, mask_with_nan, require
from jmvn.regression.data import InputScale, OutputData
from jmvn.regression.exact import compute_log_evidence, condition_exactly, resample_censored
from jmvn.regression.finite_basis import condition_in_basis, extend_anchors
from jmvn.regression.outputs import estimate_correlation_factor, sample_scale_factors
from jmvn.regression.prior import SurfacePrior, flatten_prior
from jmvn.regression.process import Process
from jmvn.regression.smc import sample_tempered
from jmvn.regression.surface import Surface
from jmvn.regression.warp import Warp

MAX_EXACT_ROWS = 256
MIN_ROWS = 3
BASIS_PARTICLE_COUNT = 8  # that are kept above `MAX_EXACT_ROWS`
_SCALE_STREAM, _SUBSET_STREAM, _BASIS_STREAM = range(2**31, 2**31 + 3)  # above any output's index


class SurfaceData(NamedTuple):
    """The checked arguments of a fit. The leaves of `outputs` have a leading axis of length q."""

    input_scale: InputScale
    outputs: OutputData
    is_valid: Array


class Particles(NamedTuple):
    """Each output's posterior draws: all that a `Surface` needs besides its rows and its key."""

    hyperparameters: Array  # (q, particles, dim)
    values: Array | None  # (q, particles, rows): with draws in the censored cells, if any


@jit_with_checks(particles=lambda value, name: check_nonnegative_int(value, name, 16))
def surface_posterior(
    key: Array,
    x: Numbers,
    y: Numbers,
    prior: SurfacePrior | None = None,
    *,
    categorical: Numbers = False,
    warp: Numbers = False,
    weights: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    particles: int = 64,
) -> Surface:
    """Fit a Student-t process to each output, averaged over its hyperparameters.

    Up to 256 rows, the posterior is exact apart from Monte Carlo error. With more, 256 random rows
    choose the hyperparameters, and all rows are fitted in a basis of 512 functions.

    Gradients with respect to `prior`, `x`, `y` and `weights` include the change in the
    hyperparameters' posterior, estimated from the particles.

    Args:
        key: a JAX key.
        x: inputs of shape (n, m).
        y: outputs of shape (n, q), with NaN in each missing or censored cell.
        prior: on the hyperparameters. The default needs no tuning.
        categorical: booleans of shape (m,), for the inputs that hold codes of levels.
        warp: booleans of shape (q,), or one for all. A marked output with no negative value gets
            a scale between linear and logarithmic, which the data choose.
        weights: shape (n,): a row's noise variance is divided by its weight. Zero omits the row.
        lower, upper: bounds on the cells of `y` that are NaN, broadcast to its shape.
        particles: the number of hyperparameter draws, at least 16. It must be static.

    Returns:
        A `Surface`.

    Raises:
        InputError: if a shape is wrong, a value is invalid, or an output is constant or has fewer
            than 3 rows.

    Example:
        >>> import jax
        >>> import jmvn
        >>> x = jax.numpy.linspace(-1, 1, 9)[:, None]
        >>> surface = jmvn.surface_posterior(jax.random.key(0), x, 1 - x**2)
        >>> surface.predict([[0.0], [0.5]]).mean.shape
        (2, 1)
    """
    prior = SurfacePrior() if prior is None else prior
    check_type("prior", prior, SurfacePrior)
    data = prepare_data(x, y, categorical, warp, weights, lower, upper)
    moments = flatten_prior(prior, data.outputs.rows.x.shape[-1], data.outputs.sd.dtype)
    draws = sample_particles(key, *lax.stop_gradient((data, moments)), particles)
    return build_surface(key, data, draws, moments)


def prepare_data(
    x: Numbers,
    y: Numbers,
    categorical: Numbers,
    warp: Numbers,
    weights: Numbers | None,
    lower: Numbers | None,
    upper: Numbers | None,
) -> SurfaceData:
    """Check the arguments of `surface_posterior`, scale the inputs and separate the outputs."""
    x, y = promote_to_float(x=x, y=y)
    check_rows("x", x)
    check_rows("y", y)
    if len(x) != len(y):
        raise InputError(f"x has {len(x)} rows, but y has {len(y)}. They must be equal.")
    if len(x) < MIN_ROWS:
        raise InputError(f"x has {len(x)} rows, but a surface needs at least {MIN_ROWS}.")

    def broadcast_argument(name: str, value: Numbers, shape: tuple[int, ...], dtype: Any) -> Array:
        if dtype is bool and jnp.result_type(value) != np.bool_:
            raise InputError(f"{name} must contain booleans, not {jnp.result_type(value)}.")
        try:
            return jnp.broadcast_to(jnp.asarray(value, dtype), shape)
        except ValueError:
            raise InputError(f"{name} has shape {jnp.shape(value)}, but needs {shape}.") from None

    categorical = broadcast_argument("categorical", categorical, x.shape[1:], bool)
    warp = broadcast_argument("warp", warp, y.shape[1:], bool)
    weights = broadcast_argument("weights", 1 if weights is None else weights, (len(x),), x.dtype)
    is_used = weights != 0
    is_valid = require(
        ((weights >= 0) & (weights < jnp.inf)).all(), "weights must be finite and non-negative."
    )
    is_valid &= require(
        (jnp.isfinite(x).all(1) & ~jnp.isinf(y).any(1) | ~is_used).all(),
        "x must be finite, and y must be finite or NaN.",
    )
    bounds = None
    if lower is not None or upper is not None:
        bounds = (
            broadcast_argument("lower", -np.inf if lower is None else lower, y.shape, y.dtype).T,
            broadcast_argument("upper", np.inf if upper is None else upper, y.shape, y.dtype).T,
        )
        is_valid &= require((bounds[0] < bounds[1]).all(), "lower must be below upper.")
    scale = InputScale.from_rows(x, categorical, is_used)
    x = scale.scale_inputs(jnp.where(is_used[:, None], x, scale.center))
    outputs = jax.vmap(OutputData.from_column, (None, None, None, 0, 0, 0))(
        x, categorical, weights, y.T, bounds, warp
    )
    is_valid &= require(
        (outputs.rows.is_observed.sum(1) >= MIN_ROWS) & (outputs.sd > 0),
        f"Column {{index}} of y must vary, and have at least {MIN_ROWS} values.",
    ).all()
    return SurfaceData(scale, outputs, is_valid)


def sample_particles(
    key: Array, data: SurfaceData, prior_moments: tuple[Array, Array], count: int
) -> Particles:
    stream, (mean, sd) = RandomStream.from_key(key), prior_moments

    def sample_output(index: Array, all_rows: OutputData) -> Particles:
        output, output_stream = _select_exact_rows(stream, all_rows), stream.fold_in(index)
        rows = output.rows

        def compute_log_likelihoods(points: Array, values: Array | None) -> Array:
            return _map_particles(compute_log_evidence, output, mean + sd * points, values)

        def resample_values(points: Array, values: Array, step: Array) -> Array:
            log_gammas = sample_log_gamma(
                output_stream.fold_in(0), jnp.full(count, rows.df / 2), step
            )
            uniforms = output_stream.fold_in(1).draw(Uniform(values.shape, values.dtype), step)
            noise = 2 * jnp.exp(log_gammas), uniforms
            return _map_particles(resample_censored, output, mean + sd * points, values, *noise)

        latent = () if rows.bounds is None else (jnp.tile(rows.y, (count, 1)), resample_values)
        points, values = sample_tempered(
            output_stream, compute_log_likelihoods, (count, len(mean)), mean.dtype, *latent
        )
        particles = Particles(mean + sd * points, values)
        if output is all_rows:
            return particles
        return index_tree(
            particles, np.arange(BASIS_PARTICLE_COUNT) * count // BASIS_PARTICLE_COUNT
        )

    return _map_in_sequence(sample_output, jnp.arange(len(data.outputs.sd)), data.outputs)


def build_surface(
    key: Array,
    data: SurfaceData,
    particles: Particles,
    prior_moments: tuple[Array, Array] | None = None,
) -> Surface:
    """Condition each particle on the rows. With `prior_moments`, the weights carry gradients."""
    stream, count = RandomStream.from_key(key), particles.hyperparameters.shape[1]

    def condition_output(all_rows: OutputData, draws: Particles) -> tuple[Any, ...]:
        output = _select_exact_rows(stream, all_rows)
        processes, residuals = _map_particles(condition_exactly, output, *draws)
        anchors = output.rows.x
        if output is not all_rows:
            anchors = extend_anchors(all_rows, anchors)

            def refine_pilot(index: Array, pilot: Process) -> tuple[Process, Array]:
                return condition_in_basis(
                    stream.fold_in(_BASIS_STREAM).fold_in(index), all_rows, anchors, pilot
                )

            processes, residuals = _map_in_sequence(refine_pilot, jnp.arange(count), processes)
        log_densities = jnp.zeros(count, anchors.dtype)
        if prior_moments is not None:
            mean, sd = prior_moments
            log_densities = _map_particles(compute_log_evidence, output, *draws)
            log_densities -= (((draws.hyperparameters - mean) / sd) ** 2).sum(1) / 2
        return anchors, processes, residuals.mean(0), log_densities

    anchors, processes, residuals, log_densities = _map_in_sequence(
        condition_output, data.outputs, particles
    )
    is_observed = data.outputs.rows.is_observed
    dfs = is_observed.sum(1, dtype=anchors.dtype) - 1
    log_density = log_densities.sum(0)
    surface = Surface(
        data.input_scale,
        anchors,
        processes,
        sample_scale_factors(stream.fold_in(_SCALE_STREAM), dfs, count),
        jax.nn.log_softmax(log_density - lax.stop_gradient(log_density)),
        dfs.max(),
        estimate_correlation_factor(residuals, is_observed),
        Warp(jnp.median(processes.warp.rate, 1), data.outputs.warp_limit),
    )
    return mask_with_nan(surface, data.is_valid)


def _select_exact_rows(stream: RandomStream, output: OutputData) -> OutputData:
    """`output` itself or, if it is long, a random subset of its observed rows."""
    rows = output.rows
    if len(rows.y) <= MAX_EXACT_ROWS:
        return output
    priorities = stream.fold_in(_SUBSET_STREAM).draw(Uniform(rows.y.shape, jnp.dtype("float32")))
    return output.select_rows(lax.top_k(priorities + rows.is_observed, MAX_EXACT_ROWS)[1])


def _map_particles[T](
    function: Callable[..., T], output: OutputData, hyperparameters: Array, *others: Any
) -> T:
    """`function(output, particle, *others[1:])`, with `others[0]` as the output's values.

    The particles are taken in blocks whose matrices stay in the cache.
    """

    def call_function(particle: Array, values: Array | None, *args: Array) -> T:
        return function(output.replace_values(values), particle, *args)

    return fill_blocks(
        lambda *block: jax.vmap(call_function)(*get_rows((hyperparameters, *others), *block)),
        len(hyperparameters),
        get_block_length(len(output.rows.y) ** 2, 4),
    )


def _map_in_sequence[T](function: Callable[..., T], *args: Any) -> T:
    return control_flow.scan(lambda _, each: (None, function(*each)), None, args)[1]
