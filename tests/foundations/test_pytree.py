import jax

from jmvn.foundations.pytree import pytree


def test_tree_structures_differ_between_classes():
    classes = [pytree(type(f"C{i}", (), {"__annotations__": {"x": float}})) for i in range(60)]
    structures = [jax.tree.structure(cls(1.0)) for cls in classes]
    assert all(a != b for i, a in enumerate(structures) for b in structures[:i])
    identity = jax.jit(lambda node: node)
    assert [type(identity(cls(1.0))) for cls in classes] == classes
