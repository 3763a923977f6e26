"""The distributions and their queries: marginals, conditionals, quantiles, moments and modes."""
