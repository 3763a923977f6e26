"""A conditional Gaussian as the last layer of a network, trained end to end.

The network predicts two correlated sensors from time. Where the first was read, the layer
conditions on it, which narrows the prediction of the second.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

import jmvn

for_noise, for_weights = jax.random.split(jax.random.key(0))
times = jnp.linspace(-3, 3, 500)[:, None]
noise = jmvn.Gaussian(jnp.zeros(2), 0.25 * jnp.array([[1.0, 0.9], [0.9, 1.0]]))
sensors = jnp.hstack([jnp.sin(times), jnp.cos(times)]) + noise.sample(for_noise, (500,))


def build_joint(params: dict[str, jax.Array]) -> jmvn.Gaussian:
    hidden = jnp.tanh(times * params["inner"][0] + params["inner"][1])
    lower = jnp.tril(params["factor"], -1) + jnp.diag(jnp.exp(jnp.diag(params["factor"])))
    return jmvn.Gaussian.from_cholesky(hidden @ params["outer"], lower)


def condition_on_first(params: dict[str, jax.Array]) -> jmvn.Gaussian:
    return jmvn.conditional(build_joint(params), [0], sensors[:, :1])


def compute_loss(params: dict[str, jax.Array]) -> jax.Array:
    first = jmvn.marginal(build_joint(params), [0]).log_prob(sensors[:, :1])
    return -(first + condition_on_first(params).log_prob(sensors[:, 1:])).mean()


@jax.jit
def train(params: dict[str, jax.Array]) -> dict[str, jax.Array]:
    optimizer = optax.adam(0.02)

    def step(_: int, carry: Any) -> Any:
        updates, state = optimizer.update(jax.grad(compute_loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    return jax.lax.fori_loop(0, 1500, step, (params, optimizer.init(params)))[0]


inner = jax.random.normal(for_weights, (2, 16))
params = train({"inner": inner, "outer": jnp.zeros((16, 2)), "factor": jnp.zeros((2, 2))})
alone, helped = (
    build_joint(params).cov[0, 1, 1] ** 0.5,
    condition_on_first(params).cov[0, 0, 0] ** 0.5,
)
print(f"The second sensor's sd is {alone:.2f} alone, and {helped:.2f} given the first.")
assert abs(helped - 0.5 * (1 - 0.9**2) ** 0.5) < 0.03
