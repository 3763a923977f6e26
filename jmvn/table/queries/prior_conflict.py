"""Messages about conflicts between the prior and the data."""

import numpy as np

from jmvn.conjugate.prior_conflict import ConflictTest, compute_conflict_tests
from jmvn.foundations.pytree import index_tree
from jmvn.io.column_names import quote_text
from jmvn.table.fitted_state import FittedState
from jmvn.table.model_spec import ModelSpec

_SIGNIFICANCE_LEVEL = 0.05  # over all columns and components, by Bonferroni's correction


def describe_conflicts(state: FittedState) -> tuple[str, ...]:
    """A sentence for each mean, or combination of means, that is improbable under the prior."""
    spec, messages = state.spec, []
    for component, name in enumerate(spec.component_names):
        summaries = index_tree(state.summaries, np.s_[:, component])
        if summaries.count.mean() < 1:
            continue
        prior = None if spec.prior is None else index_tree(spec.prior.components, component)
        suffix = f" in {quote_text(name)}" if spec.components > 1 else ""
        for test in compute_conflict_tests(summaries, prior, spec.mean_prior):
            messages += describe_test(spec, test, suffix)
    return tuple(messages)


def describe_test(spec: ModelSpec, test: ConflictTest, suffix: str) -> list[str]:
    level, columns = _SIGNIFICANCE_LEVEL / spec.components, test.columns
    expected, actual = spec.to_table_units(np.stack([test.prior_mean, test.sample_mean]), columns)
    messages = [
        f"Prior and data conflict on {quote_text(spec.columns[columns[j]])}{suffix}: the prior "
        f"says {expected[j]:.4g}, the data {actual[j]:.4g}, which is "
        f"{abs(test.scores[j]):.1f} standard errors away."
        for j in np.flatnonzero(test.p_values * len(columns) < level)
    ]
    if not messages and test.joint_p_value < level / 2:
        return [
            f"Prior and data conflict{suffix}: no one mean is far off, but their combination is."
        ]
    return messages
