import itertools
import os
import tempfile
from pathlib import Path
from unittest import mock

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_enable_x64", True)
# Nearly all of the tests' time would go on optimising programs that then run for an instant. The
# tests' subprocesses and CI's installed copies are compiled as a user's are.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["MPLBACKEND"] = "Agg"
# The command line keeps compiled programs; under test, not in the user's own directory.
os.environ.setdefault("JMVN_CACHE", tempfile.mkdtemp(prefix="jmvn-tests-"))
# Workers and modules share those that are slow to compile.
jax.config.update("jax_compilation_cache_dir", str(Path(os.environ["JMVN_CACHE"], "tests")))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
with mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_opt_preset=FAST_COMPILE"):
    jax.jit(abs)(1)  # XLA reads its flags once

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# `--quick` runs every n-th test of the modules under these paths, which mostly wait for the
# compiler, and none where n is 0. The first matching prefix decides.
QUICK_STRIDES = {
    "contracts/test_multi_device": 0,
    "mcmc/test_sharding": 0,
    "table/fitting/test_component_count": 0,
    "table/fitting/test_sampler": 40,
    "table/surface/test_calibration": 0,
    "table/surface/test_accuracy": 0,
    "table/surface/": 40,
    "regression/test_posterior": 0,
    "regression/": 4,
    "cli/test_experiments": 0,
    "plots/test_surface_plots": 0,
    "contracts/": 16,
    "mcmc/test_calibration": 10,
    "test_docstrings": 12,
    "test_manual": 8,
    "distributions/": 4,
    "mcmc/": 6,
    "table/queries/test_prediction": 1,
    "table/queries/": 6,
    "truncated/": 4,
    "plots/": 3,
    "cli/": 2,
    "conjugate/": 2,
    "diagnostics/": 2,
    "mixtures/": 3,
    "table/fitting/": 3,
    "table/test_c": 2,
    "test_estimators": 8,
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a broad selection of the tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--quick"):
        return
    selected, deselected = [], []
    for path, module_items in itertools.groupby(items, lambda item: item.path):
        name = path.relative_to(Path(__file__).parent).as_posix()
        stride = next((n for prefix, n in QUICK_STRIDES.items() if name.startswith(prefix)), 1)
        for index, item in enumerate(module_items):
            (selected if stride and index % stride == 0 else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


@pytest.fixture(scope="session")
def real_table():
    """The path of a real table that we may not redistribute. Skips the test where it is absent."""

    def find_table(name):
        path = SHARED_DATA / f"{name}.csv"
        if not path.exists():
            pytest.skip(f"{name}.csv is not beside this checkout")
        return path

    return find_table


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    yield
    jax.clear_caches()  # thousands of them would exhaust the process's memory maps
