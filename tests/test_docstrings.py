import doctest
import importlib
import inspect
import pkgutil
import re

import jax
import pytest

import jmvn
from jmvn.mcmc.kernels.proposals import BaseProposal

HOOK_INTERFACES = jmvn.Kernel, BaseProposal
MODULES = [info.name for info in pkgutil.walk_packages(jmvn.__path__, "jmvn.")]


@pytest.mark.parametrize("name", [name for name in MODULES if not name.endswith("__main__")])
def test_docstring_examples(name):
    with jax.enable_x64(False):  # as a user's would run
        result = doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS)
    assert result.failed == 0


def list_public_callables():
    for module in jmvn, jmvn.markov, jmvn.plots, jmvn.estimators:
        for name in module.__all__:
            if not callable(member := getattr(module, name)):
                continue
            yield pytest.param(member, id=f"{module.__name__}.{name}")
            for method_name, method in inspect.getmembers(member, inspect.isfunction):
                is_own = method.__module__.startswith("jmvn") and not method_name.startswith("_")
                if inspect.isclass(member) and is_own and not is_hook(member, method_name):
                    yield pytest.param(method, id=f"{name}.{method_name}")


def is_hook(cls, method_name):
    """Whether only the driver calls the method. The manual has an example of a whole kernel."""
    return any(issubclass(cls, base) and hasattr(base, method_name) for base in HOOK_INTERFACES)


@pytest.mark.parametrize("member", [*list_public_callables()])
def test_public_docstring_has_every_section(member):
    docstring = inspect.getdoc(member) or ""
    if inspect.isclass(member):
        assert docstring
        return
    signature = inspect.signature(member)
    parameters = [name for name in signature.parameters if name != "self"]
    assert all(re.search(rf"\b{name}\b[\w, *]*:", docstring) for name in parameters)
    assert ("Args:" in docstring) == bool(parameters)
    assert "Returns:" in docstring or signature.return_annotation is None
    assert "Example:" in docstring and ">>>" in docstring
