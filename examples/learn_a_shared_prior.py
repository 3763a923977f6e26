"""A prior shared by 1,000 small tables, learned by gradient ascent on their evidence.

The tables have 2 to 10 rows. Zero weights pad them to one shape, for one vmap and one compilation.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

import jmvn

for_groups, for_rows, for_sizes = jax.random.split(jax.random.key(0), 3)
truth = jmvn.NormalInverseWishart([2.0, -1.0], 0.5, 8, [[5.0, 3.0], [3.0, 5.0]])
tables = truth.sample(for_groups, (1000,)).sample(for_rows, (10,)).swapaxes(0, 1)
weights = jnp.arange(10) < jax.random.randint(for_sizes, (1000, 1), 2, 11)
summaries = jax.vmap(jmvn.summarize)(tables, weights)


def build_prior(free: dict[str, jax.Array]) -> jmvn.NormalInverseWishart:
    df = 1 + jnp.exp(free["log_df"])
    scale = df * free["factor"] @ free["factor"].T
    return jmvn.NormalInverseWishart(free["mean"], jnp.exp(free["log_count"]), df, scale)


def compute_loss(free: dict[str, jax.Array]) -> jax.Array:
    return -jax.vmap(jmvn.log_evidence, (0, None))(summaries, build_prior(free)).mean()


@jax.jit
def train(free: dict[str, jax.Array]) -> dict[str, jax.Array]:
    optimizer = optax.adam(0.05)

    def step(_: int, carry: Any) -> Any:
        updates, state = optimizer.update(jax.grad(compute_loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    return jax.lax.fori_loop(0, 300, step, (free, optimizer.init(free)))[0]


start = {"mean": jnp.zeros(2), "log_count": 0.0, "log_df": 1.0, "factor": jnp.eye(2)}
learned = build_prior(train(start))
for name in "mean", "count", "df", "scale":
    print(f"{name}: learned {getattr(learned, name).round(2)}, true {getattr(truth, name)}")
    assert jnp.allclose(getattr(learned, name), getattr(truth, name), rtol=0.25)
