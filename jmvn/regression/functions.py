"""Joint draws of a surface's functions, for multiple imputation."""

import chex
import jax.numpy as jnp
from jax import Array

from jmvn.foundations.linalg import einsum, symmetrize
from jmvn.foundations.noise.gamma import sample_log_gamma
from jmvn.foundations.noise.requests import Normal, Uniform
from jmvn.foundations.noise.stream import RandomStream
from jmvn.foundations.pytree import index_tree, replace_fields
from jmvn.regression.process import Process
from jmvn.regression.surface import Surface, convert_to_output_warp, map_processes


def sample_functions(key: chex.PRNGKey, surface: Surface, x: Array) -> tuple[Array, Array]:
    """One draw of the warped functions at points (n, m), and of their noise's factor (n, q, q).

    Calls with one key share the hyperparameters and the overall scale.
    """
    stream, dtype = RandomStream.from_key(key), surface.df.dtype
    uniform, normals = stream.draw(
        (Uniform((1,), dtype), Normal((len(surface.anchors), len(x)), dtype))
    )
    index = (slice(None), (uniform * len(surface.log_weights)).astype(int))
    surface = replace_fields(
        surface,
        processes=index_tree(surface.processes, index),
        scale_factors=surface.scale_factors[index],
    )
    half_df, x = surface.df / 2, surface.input_scale.scale_inputs(x)
    multiplier = jnp.sqrt(half_df * jnp.exp(-sample_log_gamma(stream.fold_in(1), half_df)))

    def compute_root(process: Process, anchors: Array) -> tuple[Array, Array]:
        # A symmetric root exists where points repeat, and keeps the outputs' correlation.
        values, vectors = jnp.linalg.eigh(symmetrize(process.compute_covariance(anchors, x, x)))
        root = einsum("ik,k,jk->ij", vectors, jnp.sqrt(jnp.maximum(values, 0)), vectors)
        return process.compute_features(anchors, x)[0], root

    loc, roots = map_processes(surface, compute_root)
    normals = einsum("ab,bj->aj", surface.correlation_factor, normals)
    loc += multiplier * surface.scale_factors[..., None] * einsum("apij,aj->api", roots, normals)
    noise = multiplier * jnp.sqrt(surface.processes.noise_variance)[..., None]
    loc, noise = convert_to_output_warp(surface, loc, noise)
    return loc[:, 0].T, noise[:, 0].T[..., None] * surface.correlation_factor
