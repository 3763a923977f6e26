"""The decorator that makes a class an immutable pytree, and helpers for its instances."""

import dataclasses
from typing import Any, dataclass_transform

import jax


def static_field(**options: Any) -> Any:
    """Declare a field that belongs to the tree's structure. Its value must be hashable."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static_field,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree. A class may define its own `__init__`."""
    dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in vars(cls))(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    static_names = [field.name for field in fields if field.metadata.get("static")]
    child_names = [field.name for field in fields if field.name not in static_names]
    keys = [jax.tree_util.GetAttrKey(name) for name in child_names]

    def flatten_node(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(node)
        return [values[name] for name in child_names], tuple(
            [values[name] for name in static_names]
        )

    def flatten_with_keys(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, static_values = flatten_node(node)
        return list(zip(keys, children, strict=True)), static_values

    def unflatten_node(static_values: tuple[Any, ...], children: Any) -> T:
        return restore_node(
            cls, dict(zip(static_names + child_names, (*static_values, *children), strict=True))
        )

    # Not `register_dataclass`: its structures can compare equal across classes.
    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten_node, flatten_node)
    return cls


def restore_node[T](cls: type[T], fields: dict[str, Any]) -> T:
    """Build an instance that holds exactly `fields`."""
    node = object.__new__(cls)
    vars(node).update(fields)
    return node


def construct_unchecked[T](cls: type[T], **fields: Any) -> T:
    """Build an instance from its fields, skipping the constructor and its checks."""
    return restore_node(cls, _encode_fields(cls, fields))


def replace_fields[T](node: T, **fields: Any) -> T:
    """Copy `node` with some fields changed, unchecked."""
    return restore_node(type(node), vars(node) | _encode_fields(type(node), fields))


def index_tree[T](tree: T, index: Any) -> T:
    """Index every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _encode_fields(cls: type, fields: dict[str, Any]) -> dict[str, Any]:
    """Apply the class's `_FIELD_ENCODERS`, which convert values to their stored form."""
    encoders = getattr(cls, "_FIELD_ENCODERS", {})
    return fields | {name: encoders[name](fields[name]) for name in encoders if name in fields}
