"""From independent draws to Markov chains: π, a three-state chain, Metropolis-Hastings, Gibbs.

Saves burn_in.png and autocorrelation.png in the current directory.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jmvn
from jmvn import markov

BURN_IN, DRAWS = 300, 3700

keys = jax.random.split(jax.random.key(0), 4)
scores = []


def print_estimate(name: str, values: jax.Array, truth: float) -> None:
    estimate = jmvn.expectation(np.asarray(values, np.float32))
    print(f"{name:42} {estimate.value:.4f} ± {estimate.error:.4f}   (exactly {truth:.4f})")
    scores.append(abs(estimate.value - truth) / estimate.error)


# Hit and miss. A quarter disc covers π/4 of the unit square, and the darts are independent.
darts = jax.random.uniform(keys[0], (4, DRAWS, 2))
print_estimate("π, from darts", 4 * (np.square(darts).sum(-1) < 1), np.pi)

# A Markov chain forgets its start, so a path's time in a state tends to its stationary probability.
moves = np.array([[0.9, 0.075, 0.025], [0.15, 0.8, 0.05], [0.25, 0.25, 0.5]])
settled = markov.stationary(moves)
forgetting = markov.evolve([0, 0, 1], moves, np.arange(21))
paths = markov.simulate(keys[1], moves, [2, 2, 2, 2], BURN_IN + DRAWS - 1)
print_estimate("Time in state 0 of three", paths[:, BURN_IN:] == 0, settled[0])

# Metropolis-Hastings builds a chain that settles wherever we like. The default walk learns the
# target's shape during warm-up; a fixed round step has to stay as small as the target is thin.
target = jmvn.Gaussian([0.0, 0.0], [[1.0, 0.95], [0.95, 1.0]])
corners = 8.0 * np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
fixed_walk = jmvn.metropolis(target.log_prob, jmvn.Proposal.random_walk(0.25))
cold = jmvn.run_chains(keys[2], fixed_walk, draws=BURN_IN + DRAWS, warmup=0, init=corners).draws
tuned = jmvn.run_chains(keys[2], jmvn.metropolis(target.log_prob), draws=DRAWS, init=corners)
samplers = {"Metropolis, fixed step": cold[:, BURN_IN:], "Metropolis, tuned": tuned.draws}

# Gibbs draws each coordinate given the other, and never rejects. Over-relaxation, the default,
# overshoots on purpose, which carries it along the ridge.
for name, relaxation in {"Gibbs, textbook": 1.0, "Gibbs, over-relaxed": None}.items():
    kernel = jmvn.gibbs(target, relaxation=relaxation)
    samplers[name] = jmvn.run_chains(keys[3], kernel, draws=DRAWS).draws

for name, draws in samplers.items():
    print_estimate(f"E[xy] by {name}", draws.prod(-1), 0.95)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(forgetting, marker=".", label=["state 0", "state 1", "state 2"])
left.hlines(settled, 0, 20, colors="grey", linestyles="dotted", label="stationary")
left.set(title="Three states, starting in state 2", xlabel="step", ylabel="probability")
left.set_xticks(range(0, 21, 5))
left.legend(ncols=2)
right.plot(cold[:, : 3 * BURN_IN, 0].T, linewidth=0.8)
right.axvspan(0, BURN_IN, color="grey", alpha=0.15, label="discarded as burn-in")
right.set(title="Metropolis, from four distant starts", xlabel="step", ylabel="x")
right.legend()
figure.savefig("burn_in.png")

figure, axes = plt.subplots(figsize=(6.5, 3.6), layout="constrained")
for name, draws in samplers.items():
    axes.plot(jmvn.autocorrelation(draws[..., 0], 80).mean(0), label=name)
axes.axhline(0, color="grey", linewidth=0.5)
axes.set(title="How long each sampler remembers x", xlabel="lag", ylabel="autocorrelation")
axes.legend()
figure.savefig("autocorrelation.png")

assert max(scores) < 4, "an estimate lies over four standard errors from the truth"
