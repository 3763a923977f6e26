import subprocess
import sys
from pathlib import Path

import jmvn

FIRST_USE_UNDER_JIT = """
import jax
import jmvn

@jax.jit
def compute_log_prob(x):
    print("traced")
    return jmvn.Gaussian(x, [[1.0]]).log_prob(x)

for _ in range(2):
    compute_log_prob(jax.numpy.zeros(1))
"""

IMPORT_ONLY = """
import sys
import jmvn

print(sorted({"jax", "numpy", "pandas"} & set(sys.modules)))
"""

STAR_IMPORT_WITHOUT_MATPLOTLIB = """
import sys

sys.modules["matplotlib"] = None
from jmvn import *

print(fit.__name__, markov.__name__, Diagnostics.__name__)
"""


def run_program(source):
    command = [sys.executable, "-c", source]
    return subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)


def test_lazy_import_does_not_retrace_the_caller():
    assert run_program(FIRST_USE_UNDER_JIT) == "traced\n"


def test_import_loads_no_numerical_library():
    assert run_program(IMPORT_ONLY) == "[]\n"


def test_star_import_works_without_matplotlib():
    assert run_program(STAR_IMPORT_WITHOUT_MATPLOTLIB) == "fit jmvn.markov Diagnostics\n"


def test_every_public_name_resolves():
    assert {"estimators", "markov", "plots"} <= set(dir(jmvn))
    for name in dir(jmvn):
        assert getattr(jmvn, name).__name__.removeprefix("jmvn.") == name
