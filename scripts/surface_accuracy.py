"""Measure response surfaces on real experiments, for docs/surfaces.md.

    python scripts/surface_accuracy.py scores DATA      # held-out log scores and coverage
    python scripts/surface_accuracy.py campaigns DATA   # how many of the best runs are found

DATA has the directories `experiments` and `designs`, whose tables that page credits.
"""

import argparse
import itertools
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import jmvn

EXPERIMENTS = {
    "crossed_barrel": "toughness",
    "fullerenes": "product",
    "p3ht": "conductivity",
    "snar": "impurity",
    "suzuki": "yield",
    "suzuki_i": "yield",
}
DESIGNS = {
    "cement_workability": "y",
    "helicopter": "ave",
    "pesticide_blend": "y",
    "reaction": "Yield",
    "voltmeter": "y",
}
CAMPAIGNS = "crossed_barrel", "fullerenes", "p3ht"
RANDOM_RUN_COUNT, SUGGESTED_RUN_COUNT = 8, 32

Chooser = Callable[[pd.DataFrame, pd.DataFrame], int]  # from the runs made and the candidates


def read_runs(path: Path, output: str) -> pd.DataFrame:
    """The table's inputs, and `output` as its last column."""
    return pd.read_csv(path).loc[:, :output]


def score_rows(training: pd.DataFrame, held_out: pd.DataFrame, seed: int = 0) -> np.ndarray:
    """Each held-out row's log-density, squared error, and whether its 90% interval covers it."""
    model = jmvn.fit(training, inputs=list(training.columns[:-1]), seed=seed)
    x, y = held_out[list(model.inputs)].copy(), held_out.iloc[:, -1].to_numpy(float)
    for name, levels in model.categories.items():
        # A level that no training row has gets a code of its own.
        x[name] = pd.Index(levels).get_indexer(x[name].astype(str))
    with jax.enable_x64(True):
        surface, x = model.surface, x.to_numpy(float)
        quantiles = jmvn.quantile(surface.predict(x), [0.05, 0.5, 0.95])
        lower, median, upper = np.asarray(surface.unwarp_outputs(quantiles))[..., 0]
        log_densities = np.asarray(surface.log_prob(x, y[:, None]))
    return np.stack([log_densities, (median - y) ** 2, (lower <= y) & (y <= upper)], 1)


def score_experiment(table: pd.DataFrame, seed: int = 0) -> tuple[float, float, float]:
    """The log score, RMSE and coverage of fits to 30 rows on 100 others, in units of the sd."""
    results, sd = [], table.iloc[:, -1].std(ddof=0)
    for split in range(5):
        rows = table.iloc[np.random.RandomState(split).permutation(len(table))]
        log_score, squared_error, coverage = score_rows(rows[:30], rows[30:130], seed).mean(0)
        results.append((log_score + np.log(sd), np.sqrt(squared_error) / sd, coverage))
    return tuple(np.mean(results, 0))


def score_design(table: pd.DataFrame, seed: int = 0) -> tuple[float, float]:
    """The leave-one-out log score of the surface, and of quadratic least squares."""
    scores = [score_rows(table.drop(row), table.loc[[row]], seed)[0, 0] for row in table.index]
    log_sd = np.log(table.iloc[:, -1].std(ddof=0))
    return np.mean(scores) + log_sd, score_least_squares(table) + log_sd


def score_least_squares(table: pd.DataFrame) -> float:
    """The leave-one-out score of the full quadratic, with an offset for each block."""
    blocks = [name for name in table if name.lower() == "block"]
    x, y = table.drop(columns=blocks).iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
    x = stats.zscore(x[:, :-1] if np.ptp(x.sum(1)) < 0.01 else x)  # a blend's last part is implied
    products = (a * b for a, b in itertools.combinations_with_replacement(x.T, 2))
    offsets = (pd.factorize(table[name])[0] for name in blocks)
    terms, scores = np.column_stack([np.ones(len(y)), *offsets, x, *products]), []
    for row in range(len(y)):
        others, values = np.delete(terms, row, 0), np.delete(y, row)
        inverse = np.linalg.pinv(others, 1e-9)
        df = len(values) - np.linalg.matrix_rank(others, 1e-8)
        variance = ((values - others @ inverse @ values) ** 2).sum() / df
        scale = np.sqrt(variance * (1 + ((terms[row] @ inverse) ** 2).sum()))
        scores.append(stats.t.logpdf(y[row], df, terms[row] @ inverse @ values, scale))
    return float(np.mean(scores))


def choose_with_jmvn(runs: pd.DataFrame, candidates: pd.DataFrame) -> int:
    model = jmvn.fit(runs, inputs=list(candidates.columns))
    return model.suggest_runs(1, maximize=runs.columns[-1], candidates=candidates).index[0]


def choose_with_sklearn(runs: pd.DataFrame, candidates: pd.DataFrame) -> int:
    """Expected improvement under a Matérn-5/2 GP, with a length scale for each input and noise."""
    x, y = runs.iloc[:, :-1], runs.iloc[:, -1]
    low, high = pd.concat([x, candidates]).agg(["min", "max"]).to_numpy()
    matern = kernels.Matern(np.ones(x.shape[1]), nu=2.5)
    process = GaussianProcessRegressor(
        kernels.ConstantKernel() * matern + kernels.WhiteKernel(0.1),
        normalize_y=True,
        n_restarts_optimizer=2,
        random_state=0,
    ).fit((x - low) / (high - low), y)
    mean, sd = process.predict((candidates - low) / (high - low), return_std=True)
    scores = (mean - y.max()) / sd
    improvements = sd * (scores * stats.norm.cdf(scores) + stats.norm.pdf(scores))
    return candidates.index[improvements.argmax()]


def run_campaign(table: pd.DataFrame, choose_run: Chooser, seed: int) -> float:
    """The fraction of the top 5% of rows that the random and the chosen runs find."""
    chosen = np.random.RandomState(seed).permutation(len(table))[:RANDOM_RUN_COUNT].tolist()
    for _ in range(SUGGESTED_RUN_COUNT):
        chosen.append(choose_run(table.loc[chosen], table.drop(chosen).iloc[:, :-1]))
    best = table.iloc[:, -1].nlargest(round(len(table) / 20)).index
    return float(best.isin(chosen).mean())


def print_scores(directory: Path, seed: int) -> None:
    for name, output in EXPERIMENTS.items():
        table = read_runs(directory / "experiments" / f"{name}.csv", output)
        print(
            "{}: score {:.2f}, RMSE {:.2f}, coverage {:.1%}".format(
                name, *score_experiment(table, seed)
            )
        )
    for name, output in DESIGNS.items():
        table = read_runs(directory / "designs" / f"{name}.csv", output)
        print("{}: score {:.2f}, least squares {:.2f}".format(name, *score_design(table, seed)))


def print_campaigns(directory: Path, seed_count: int) -> None:
    for name in CAMPAIGNS:
        table = read_runs(directory / "experiments" / f"{name}.csv", EXPERIMENTS[name])
        print(f"{name}: random {(RANDOM_RUN_COUNT + SUGGESTED_RUN_COUNT) / len(table):.0%}")
        for label, choose_run in ("jmvn", choose_with_jmvn), ("scikit-learn", choose_with_sklearn):
            found = [run_campaign(table, choose_run, seed) for seed in range(seed_count)]
            print(f"  {label} {np.mean(found):.1%} ± {stats.sem(found):.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["scores", "campaigns"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the fits, for scores")
    parser.add_argument("--campaigns", type=int, default=20, help="for each table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.measure == "scores":
        print_scores(arguments.directory, arguments.seed)
    else:
        print_campaigns(arguments.directory, arguments.campaigns)
