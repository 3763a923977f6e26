"""The sentences that both the terminal and the HTML report use to explain a result."""

from collections.abc import Collection, Iterable

lazy import pandas as pd

lazy from jmvn.table.cross_validation import CrossValidation
lazy from jmvn.table.model import Model
lazy from jmvn.table.queries.optimization import Optimum

_MAX_LEVELS = 7  # of a numeric input, beyond which only its range is shown
_EFFECT_DEFINITIONS = {
    "main": "A main effect is the change in the output when the input makes the change shown.",
    "curvature": "Curvature is the mean of the two ends less the middle: negative for a peak.",
    "interaction": "An interaction is half of what one input's change adds to the other's effect.",
    "slope": "A slope is the change in the target per unit of the input, other columns held fixed.",
    "partial correlation": "A partial correlation is the same relation, on a scale from -1 to 1.",
}


def join_names(names: Iterable[str]) -> str:
    """The names as a list in a sentence.

    >>> join_names(["a"]), join_names(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    texts = list(names)
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def describe_fit(model: Model) -> list[str]:
    kind = "one Gaussian" if model.components == 1 else f"{model.components} Gaussians"
    kind = "a response surface" if model.inputs else kind
    sentences = [f"Fitted {kind} to {model.count:,.10g} rows."]
    sentences += [
        f"{join_names(parts)} are a blend that sums to {total:g}."
        for parts, total in model.blends.items()
    ]
    if diagnostics := model.diagnostics:
        sentences.append(
            f"Sampled for {diagnostics['steps']:,} steps a chain: "
            f"R-hat is at most {diagnostics['rhat']:.3f}, "
            f"with at least {diagnostics['ess']:,.0f} effective draws."
        )
    return sentences


def describe_inputs(model: Model) -> pd.DataFrame:
    """For each `input` of a surface, its `kind` and the `values` that its runs have."""
    rows, data_range, records = model.read_rows(), model.data_range, []
    assert rows is not None
    for name in model.inputs:
        if name in model.categories:
            kind = "block" if name in model.blocks else "categorical"
            records.append((name, kind, ", ".join(model.categories[name])))
            continue
        kind = "blend part" if any(name in parts for parts in model.blends) else "numeric"
        levels = sorted({*rows.values[name].dropna(), *data_range[name]})
        texts = [*dict.fromkeys(f"{level:z.10g}" for level in levels)]
        values = ", ".join(texts) if len(texts) <= _MAX_LEVELS else f"{texts[0]} to {texts[-1]}"
        records.append((name, kind + ", log scale" * (name in model.log_columns), values))
    return pd.DataFrame(records, columns=["input", "kind", "values"])


def describe_interval(level: float) -> str:
    return f"From lower to upper is a {100 * level:g}% interval."


def describe_check(model: Model, result: CrossValidation) -> list[str]:
    coverage = f"{100 * result.level:g}% intervals cover {result.coverage:.0%} of held-out cells."
    return ["Each output is predicted from the inputs alone."] * bool(model.inputs) + [coverage]


def define_effects(effects: pd.DataFrame) -> list[str]:
    """A definition of each kind of effect in a result of `Model.estimate_effects`."""
    sentences = [_EFFECT_DEFINITIONS[effect] for effect in effects["effect"].unique()]
    if "importance" in effects:
        sentences.append("Importance is the share of the output's variance that a term explains.")
        if effects.duplicated(["target", "input", "effect"]).any():
            sentences.append("The levels of one input share one importance.")
    return sentences


def list_binding_bounds(model: Model, optimum: Optimum) -> list[str]:
    """The settings at a bound, except the parts of a blend that are none or all of it."""
    fractions = {
        name: float(optimum.settings[name]) / total
        for parts, total in model.blends.items()
        for name in parts
        if name in optimum.at_bounds
    }
    return [name for name in optimum.at_bounds if round(fractions.get(name, 0.5), 5) not in (0, 1)]


def warn_of_bounds(model: Model, optimum: Optimum) -> list[str]:
    names = join_names(list_binding_bounds(model, optimum))
    sentence = f"At a bound: {names}. A better setting may lie beyond the range searched."
    return [sentence] * bool(names)


def warn_of_extrapolation(*kinds: str) -> str:
    return f"Extrapolated: the {join_names(kinds)} settings are far from every run, so test them."


def describe_averaging(model: Model, optimum: Optimum, given: Collection[str] = ()) -> list[str]:
    """Name the inputs that are neither set nor `given`."""
    fixed = {*optimum.settings, *(model.columns[model.get_column_index(name)] for name in given)}
    names = [name for name in model.inputs if name not in fixed]
    return (
        [f"The result is averaged over the runs' values of {join_names(names)}."] if names else []
    )
