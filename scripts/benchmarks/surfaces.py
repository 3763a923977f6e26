"""Response surfaces, through `Model`: a fit and 1,000 predictions."""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jmvn
from scripts.benchmarks.timing import Benchmark, Timing, Workload, is_installed, time_call

_NOISE_SD = 0.1
_QUERY_COUNT = 1000


def simulate_runs(row_count: int, input_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(row_count, input_count))
    y = np.sin(3 * x[:, 0]) * x[:, 1] + 2 * (x[:, 2] - 0.4) ** 2 + x[:, 3] / 2
    return x, y + rng.normal(0, _NOISE_SD, row_count)


def predict_with_jmvn(x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    names = [f"x{index}" for index in range(x.shape[1])]
    model = jmvn.fit(np.column_stack([x, y]), inputs=names)
    return model.predict(dict(zip(names, queries.T, strict=True)))["mean"].to_numpy()


def predict_with_sklearn(x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    matern = kernels.Matern(np.ones(x.shape[1]), nu=2.5)
    kernel = kernels.ConstantKernel() * matern + kernels.WhiteKernel()
    process = GaussianProcessRegressor(
        kernel, normalize_y=True, n_restarts_optimizer=10, random_state=0
    )
    with warnings.catch_warnings(action="ignore"):
        return process.fit(x, y).predict(queries, return_std=True)[0]


def time_predictor(predict: Any, row_count: int, input_count: int) -> Timing:
    x, y = simulate_runs(row_count, input_count, 0)
    queries, truth = simulate_runs(_QUERY_COUNT, input_count, 1)

    def check_means(means: np.ndarray) -> float:
        assert np.sqrt(np.mean((means - truth) ** 2)) < truth.std()
        return 1

    return time_call(functools.partial(predict, x, y, queries), check_means)


def list_benchmarks(workload: Workload) -> Iterator[Benchmark]:
    if jax.default_backend() != "cpu" or not is_installed("pandas"):
        return
    for shape in (13, 4), (30, 5), (70, 6), (200, 8), (workload.scale_count(100_000), 8):
        # The peer's time is cubic in the rows, and its memory quadratic.
        peer = functools.partial(time_predictor, predict_with_sklearn, *shape)
        yield Benchmark(
            "Surface: fit {:,} × {} and predict 1,000 rows".format(*shape),
            "calls",
            1,
            functools.partial(time_predictor, predict_with_jmvn, *shape),
            {"scikit-learn's GP, 10 restarts": peer} if shape[0] <= 200 else {},
        )
