"""The surface model as docs/surfaces.md states it, in dense NumPy."""

import numpy as np
from scipy import linalg
from sklearn.gaussian_process.kernels import Matern


def sample_prior(rng, input_count, count=None, noise=(-3.0, 2.5)):
    moments = [(-0.7, 1.0)] * input_count + [(0.0, 1.0)] * input_count
    moments += [(-1.0, 2.0), (-2.0, 2.0), (-4.0, 2.0), noise, (0.0, 2.5), (-0.43, 1.0)]
    return rng.normal(*np.transpose(moments), None if count is None else (count, len(moments)))


def build_covariance(particle, x, is_categorical):
    """The kernel at rows whose numeric inputs span [-1, 1], and the noise variance."""
    m = x.shape[1]
    log_lengths, log_slopes = particle[:m], particle[m : 2 * m]
    linear, quadratic, curvature, noise, _, score = particle[2 * m :]
    gain = np.exp(2.0 * (score > 0))
    positions, products, result = [np.zeros((len(x), 1))], 0, 0
    for j, column in enumerate(x.T):
        if is_categorical[j]:
            features = np.sqrt(2) * (column[:, None] == np.unique(column))
            position, slope = features / np.sqrt(2), log_slopes[j]
        else:
            features = column[:, None]
            position, slope = features / 2, log_slopes[j] - (log_lengths[j] + 0.7) / 2
            bent = 2 * column**2 - 1
            result = result + gain * np.exp(curvature) * np.outer(bent, bent) / m
        result = result + np.exp(linear + slope) * features @ features.T / m
        if not (is_categorical[j] and log_lengths[j] > -0.7):
            positions.append(position / np.exp(log_lengths[j]) / np.sqrt(m))
            products = products + features @ features.T / m
    result = result + gain * np.exp(quadratic) * products**2
    return result + (score <= 0) * Matern(nu=2.5)(np.hstack(positions)), np.exp(noise) / gain


def condition_on_rows(cov, noise, y):
    """The log-evidence of the first len(y) rows, and the Student-t of the noise-free others.

    The flat mean is removed by working with differences from the first row.
    """
    count = len(y)
    differences = np.eye(len(cov))[1:] - np.eye(len(cov))[0]
    noises = np.append(np.broadcast_to(noise, count), np.zeros(len(cov) - count))
    joint = differences @ (cov + np.diag(noises)) @ differences.T
    own, cross, values = (
        joint[: count - 1, : count - 1],
        joint[count - 1 :, : count - 1],
        y[1:] - y[0],
    )
    squared = values @ linalg.solve(own, values)
    log_evidence = -np.linalg.slogdet(own)[1] / 2 - (count - 1) / 2 * np.log(squared)
    scale = joint[count - 1 :, count - 1 :] - cross @ linalg.solve(own, cross.T)
    return log_evidence, y[0] + cross @ linalg.solve(own, values), scale * squared / (count - 1)
