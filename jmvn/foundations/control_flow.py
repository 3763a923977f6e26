"""`lax` loops and branches that also type-check inside `jax.shard_map`.

There, the type of a value includes the mesh axes over which it varies, and a carry must keep its
type. These functions cast the carry to vary over every axis that the body makes it vary over.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

_Cast = Callable[[Any], Any]


def scan[T](
    body: Callable[[T, Any], tuple[T, Any]], carry: T, xs: Any = None, **options: Any
) -> tuple[T, Any]:
    def trace(cast: _Cast) -> tuple[T, Any]:
        def cast_body(carry: T, x: Any) -> tuple[T, Any]:
            carry, output = body(carry, x)
            return cast(carry), output

        return lax.scan(cast_body, cast(carry), xs, **options)

    return _trace_with_common_axes(trace)


def while_loop[T](predicate: Callable[[T], Array], body: Callable[[T], T], carry: T) -> T:
    return _trace_with_common_axes(
        lambda cast: lax.while_loop(
            lambda carry: cast(predicate(carry)), lambda carry: cast(body(carry)), cast(carry)
        )
    )


def fori_loop(start: Any, stop: Any, body: Callable[[Array, Any], Any], carry: Any) -> Any:
    def trace(cast: _Cast) -> Any:
        # Static bounds must stay static, so that reverse mode can differentiate the loop.
        first, last = (start, stop) if isinstance(stop, int) else cast((start, stop))
        return lax.fori_loop(
            first, last, lambda index, carry: cast(body(index, carry)), cast(carry)
        )

    return _trace_with_common_axes(trace)


def cond[T](
    predicate: Array, if_true: Callable[..., T], if_false: Callable[..., T], *operands: Any
) -> T:
    return _trace_with_common_axes(
        lambda cast: lax.cond(
            cast(predicate), lambda: cast(if_true(*operands)), lambda: cast(if_false(*operands))
        )
    )


def match_varying_axes[T](tree: T) -> T:
    """Cast every leaf to vary over the mesh axes over which any leaf varies."""
    return _trace_with_common_axes(lambda cast: cast(tree))


class _NewVaryingAxes(Exception):
    """Aborts a trace in which a value varies over more mesh axes than were assumed."""


def _trace_with_common_axes[T](trace: Callable[[_Cast], T]) -> T:
    """Repeat `trace(cast)` until all values passed to `cast` vary over the same mesh axes."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return trace(lambda tree: tree)
    axes: set[Any] = set()

    def cast(tree: Any) -> Any:
        if new_axes := set().union(*map(_get_varying_axes, jax.tree.leaves(tree))) - axes:
            axes.update(new_axes)
            raise _NewVaryingAxes
        return jax.tree.map(
            lambda leaf: lax.pcast(leaf, tuple(axes - _get_varying_axes(leaf)), to="varying"), tree
        )

    while True:
        try:
            return trace(cast)
        except _NewVaryingAxes:
            continue


def _get_varying_axes(value: Any) -> frozenset[Any]:
    return jax.typeof(value).manual_axis_type.varying
