import sys

import numpy as np
import pytest

from jmvn import Chains, InputError, to_datatree

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
NOISE = np.random.default_rng(0).standard_normal((4, 100, 3))


def build_chains(draws, **info):
    return Chains(draws, None, np.ones(4, bool), info, None, 100)


def test_arviz_reads_every_leaf_by_name():
    import arviz

    draws = {"mean": NOISE, "scale": {"log": NOISE[..., 0]}}
    tree = to_datatree(build_chains(draws, acceptance_rate=np.full(4, 0.3)))
    assert tree["posterior"]["mean"].dims == ("chain", "draw", "mean_dim_0")
    assert tree["chain_stats"]["acceptance_rate"].dims == ("chain",)
    if arviz.__version__.startswith("0."):
        tree = arviz.from_datatree(tree)
    summary = arviz.summary(tree, round_to="none")
    assert list(summary.index) == ["mean[0]", "mean[1]", "mean[2]", "scale.log"]
    np.testing.assert_allclose(summary["mean"], NOISE.mean((0, 1))[[0, 1, 2, 0]])
    np.testing.assert_allclose(arviz.ess(tree)["scale.log"], arviz.ess(NOISE[..., 0]))


def test_unnamed_leaves_get_names():
    assert list(to_datatree(build_chains(NOISE))["posterior"].data_vars) == ["x"]
    assert list(to_datatree(build_chains((NOISE, NOISE)))["posterior"].data_vars) == ["x0", "x1"]


def test_invalid_input_raises(monkeypatch):
    with pytest.raises(InputError, match="moments=True"):
        to_datatree(build_chains(None))
    with pytest.raises(InputError, match="'draw' is taken"):
        to_datatree(build_chains({"draw": NOISE}))
    with pytest.raises(InputError, match="must be a Chains"):
        to_datatree(NOISE)
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ImportError, match=r"pip install xarray"):
        to_datatree(build_chains(NOISE))
