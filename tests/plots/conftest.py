import jax
import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def _use_default_precision():
    with jax.enable_x64(False):
        yield
    plt.close("all")
