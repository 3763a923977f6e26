"""Distributions as results of vmap and scan, under indexing, and after optimizer steps."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental import sparse
from scipy import integrate, stats

import jmvn

KEY = jax.random.key(0)
COV = np.array([[2.0, 1.0], [1.0, 2.0]])
MEANS = np.random.default_rng(0).standard_normal((3, 4, 2))
COVS = COV * np.arange(1.0, 5)[:, None, None]


def build_gaussian(mean, cov):
    return jmvn.Gaussian(mean, cov)


def build_student_t(mean, cov):
    return jmvn.StudentT(5, mean, cov)


def build_mixture(mean, cov):
    components = jmvn.Gaussian(jnp.stack([mean, mean + 2], -2), cov[..., None, :, :])
    return jmvn.Mixture([0.3, 0.7], components)


def build_wishart(mean, cov):
    return jmvn.NormalInverseWishart(mean, 2, 5, cov)


ROW_BUILDERS = [build_gaussian, build_student_t, build_mixture]


def minimize_with_adam(loss, parameters, learning_rate, step_count):
    optimizer = optax.adam(learning_rate)

    def take_step(carry, _):
        parameters, state = carry
        updates, state = optimizer.update(jax.grad(loss)(parameters), state)
        return (optax.apply_updates(parameters, updates), state), None

    return jax.lax.scan(take_step, (parameters, optimizer.init(parameters)), length=step_count)[0][
        0
    ]


@pytest.mark.parametrize("build", ROW_BUILDERS)
def test_conditionals_from_vmap_and_scan_keep_their_own_covariances(build):
    covs = COV * np.array([1.0, 10, 100])[:, None, None]
    queries = np.array([[-1.0], [0.5], [2.0]])

    def condition_on_queries(cov):
        return jmvn.conditional(build(np.zeros(2), cov), [1], queries)

    expected = [jmvn.quantile(condition_on_queries(cov), 0.9) for cov in covs]
    for batch in jax.vmap(condition_on_queries)(covs), jax.lax.map(condition_on_queries, covs):
        np.testing.assert_allclose(jmvn.quantile(batch, 0.9), expected, rtol=1e-9)


def test_shared_factor_is_stored_once_and_survives_slicing():
    batch = jmvn.Gaussian(MEANS[0], COV)
    assert batch.lower.shape == batch[1:].lower.shape == batch[[0, 2]].lower.shape == (1, 2, 2)
    first = jax.tree.map(lambda leaf: leaf[:1], batch)
    np.testing.assert_allclose(first.cov, [COV])
    np.testing.assert_array_equal(first.mean, MEANS[0, :1])


INDICES = [
    -1,
    (..., 2),
    (slice(1, None), None, slice(None, None, -2)),
    slice(0, 0),
    ([2, 0], [1, 3]),
    (np.array([[1], [0]]), None, 3),
    np.array([True, False, True]),
    MEANS[..., 0] > 0,
    (True, 1),
]


@pytest.mark.parametrize("build", [*ROW_BUILDERS, build_wishart])
def test_indexing_follows_numpy(build):
    batch = build(MEANS, COVS)
    x = jmvn.Gaussian(np.zeros(2), COV) if build is build_wishart else np.zeros(2)
    log_probs = np.asarray(batch.log_prob(x))
    for index in INDICES:
        assert batch[index].batch_shape == log_probs[index].shape
        np.testing.assert_allclose(batch[index].log_prob(x), log_probs[index], rtol=1e-12)
    assert [element.batch_shape for element in batch] == [(4,)] * 3


def test_index_out_of_range_raises_or_gives_nan():
    batch = jmvn.Gaussian(MEANS[0], COV)
    for index in 4, -5, [0, 4], jnp.array(4), (0, 0), 0.5:
        with pytest.raises(IndexError, match=r"batch_shape \(4,\)"):
            batch[index]
    with pytest.raises(TypeError, match="not iterable"):
        iter(batch[0])
    selected = jax.vmap(lambda index: batch[index].mean)(jnp.array([-1, 4]))
    np.testing.assert_array_equal(selected, [MEANS[0, -1], [np.nan] * 2])


@pytest.mark.parametrize("build", ROW_BUILDERS)
def test_var_precision_and_event_shape_match_cov(build):
    dist = build(MEANS, COVS)
    assert dist.event_shape == (2,)
    np.testing.assert_allclose(dist.var, np.diagonal(dist.cov, 0, -2, -1), strict=True)
    np.testing.assert_allclose(dist.precision, np.linalg.inv(dist.cov), strict=True)


def test_from_logits_normalizes_and_validates():
    components = jmvn.Gaussian(MEANS[0, :3], COV)
    mixture = jmvn.Mixture.from_logits([1000, 1000 + np.log(3), -np.inf], components)
    np.testing.assert_allclose(mixture.weights, [0.25, 0.75, 0], rtol=1e-12)
    for logits in [0, np.nan, 0], [0, np.inf, 0], [-np.inf] * 3:
        with pytest.raises(jmvn.InputError, match="logits must not"):
            jmvn.Mixture.from_logits(logits, components)


@pytest.mark.parametrize("build", [build_gaussian, build_student_t])
def test_optimizer_step_leaves_one_consistent_distribution(build):
    rows = MEANS.reshape(-1, 2)

    def loss(dist):
        return jnp.square(dist.cov - 3).sum() - dist.log_prob(rows).sum()

    dist = minimize_with_adam(loss, build(np.zeros(2), COV), 0.05, 5)
    assert dist.lower[0, 1] == 0
    if build is build_gaussian:
        expected = stats.multivariate_normal(dist.mean, dist.cov)
    else:
        expected = stats.multivariate_t(dist.loc, dist.scale, float(dist.df))
    np.testing.assert_allclose(dist.log_prob(rows), expected.logpdf(rows))


@pytest.mark.parametrize(
    ("build", "field", "value"),
    [
        (build_gaussian, "lower", -np.eye(2)),
        (build_student_t, "df", -1.0),
        (build_wishart, "df", 0.5),
        (build_wishart, "count", -1.0),
    ],
)
def test_parameter_outside_its_domain_raises_or_gives_nan(build, field, value):
    dist = jax.tree.map_with_path(
        lambda path, leaf: jnp.asarray(value) if path[0].name == field else leaf,
        build(np.zeros(2), COV),
    )

    def compute_log_prob(dist):
        return jmvn.log_evidence(MEANS[0], dist) if build is build_wishart else dist.log_prob(MEANS)

    with pytest.raises(jmvn.InputError, match=field):
        compute_log_prob(dist)
    results = dist.sample(KEY), jax.jit(compute_log_prob)(dist)
    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(results))


def test_mixture_prior_reads_only_the_lower_triangle():
    prior = jmvn.MixturePosterior([1, 2], build_wishart(np.zeros(2), COV))
    filled = jax.tree.map(lambda leaf: leaf + np.eye(2, k=1) if leaf.ndim == 3 else leaf, prior)
    actual, expected = (
        jmvn.mixture_posterior(MEANS[0], [0, 0, 1, 1], 2, candidate)
        for candidate in (filled, prior)
    )
    np.testing.assert_allclose(actual.components.scale, expected.components.scale)


def test_adam_on_the_evidence_recovers_count_and_df():
    table_count, row_count, count, df = 2000, 10, 3.0, 8.0
    rng = np.random.default_rng(0)
    factors = np.linalg.cholesky(stats.invwishart(df, 5 * COV).rvs(table_count, random_state=rng))
    noise = rng.standard_normal((table_count, row_count + 1, 2)) @ factors.mT
    summaries = jax.vmap(jmvn.summarize)(1 + noise[:, :1] / count**0.5 + noise[:, 1:])

    def loss(prior):
        return -jax.vmap(jmvn.log_evidence, (0, None))(summaries, prior).mean()

    prior = minimize_with_adam(
        loss, jmvn.NormalInverseWishart(np.zeros(2), 1, 4, np.eye(2)), 0.05, 600
    )
    np.testing.assert_allclose([prior.count, prior.df], [count, df], rtol=0.15)


def test_adam_leaves_a_mixture_normalized():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((400, 1)) + 6 * (np.arange(400)[:, None] >= 100)
    start = jmvn.Mixture([0.5, 0.5], jmvn.Gaussian([[1.0], [4.0]], [[2.0]]))
    mixture = minimize_with_adam(lambda dist: -dist.log_prob(rows).mean(), start, 0.05, 500)
    grid = np.linspace(-15, 20, 2001)
    mass = integrate.trapezoid(np.exp(mixture.log_prob(grid[:, None])), grid)
    assert mass == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(mixture.weights, [0.25, 0.75], atol=0.01)


def query_mixture(parameters):
    """Every differentiable query, for weights (w, 1, 2) and a shift of the first component."""
    weight, shift = parameters
    locations = jnp.asarray(MEANS[0, :3]).at[0].add(shift)
    mixture = jmvn.Mixture(jnp.array([weight, 1, 2]), jmvn.StudentT(5, locations, COV))
    x, conditional = MEANS[1, 0], jmvn.conditional(mixture, [1], [0.3])
    results = (
        mixture.log_prob(x),
        mixture.weights,
        mixture.cov,
        mixture.membership(x),
        conditional.log_prob(x[:1]),
        jmvn.marginal(mixture, [0]).mean,
        jmvn.quantile(conditional, 0.8),
        jmvn.box_log_prob(KEY, mixture, 0.0, np.inf, points=256).value,
    )
    return jnp.concatenate([result.ravel() for result in results])


def test_gradient_at_a_zero_weight_is_the_one_sided_derivative():
    step = 1e-7
    expected = (query_mixture((step, 0.0)) - query_mixture((0.0, 0.0))) / step
    actual = jax.jit(jax.jacrev(lambda weight: query_mixture((weight, 0.0))))(0.0)
    assert np.abs(expected).min() > 1e-3
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_hessian_at_a_zero_weight_matches_the_closed_form():
    def compute_log_prob(parameters):
        components = jmvn.Gaussian(jnp.array([[parameters[1]], [0.0]]), [[1.0]])
        mixture = jmvn.Mixture(jnp.array([parameters[0], 1.0]), components)
        return mixture.log_prob([0.7])

    def compute_expected(parameters):
        weight, mean = parameters
        density = jax.scipy.stats.norm.pdf
        return jnp.log((weight * density(0.7, mean) + density(0.7)) / (weight + 1))

    point = jnp.array([0.0, 1.5])
    np.testing.assert_allclose(
        jax.hessian(compute_log_prob)(point), jax.hessian(compute_expected)(point), atol=1e-12
    )


def test_infinite_logit_has_no_gradient_and_masks_a_far_component():
    def compute_log_prob(logits):
        components = jmvn.Gaussian([[0.0], [0.0], [100.0]], [[1.0]])
        masked = jax.nn.log_softmax(logits + jnp.array([0, 0, -jnp.inf]))
        return jmvn.Mixture.from_logits(masked, components).log_prob([100.0])

    np.testing.assert_allclose(jax.grad(compute_log_prob)(jnp.zeros(3)), 0, atol=1e-9)


@pytest.mark.parametrize("build", ROW_BUILDERS)
def test_export_with_a_symbolic_row_count(build):
    dist = build(np.zeros(2), COV)

    def run_queries(x):
        return dist.log_prob(x), jmvn.conditional(dist, [1], x[:, 1:]).mean

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 2"), float)
    exported = jax.export.export(jax.jit(run_queries))(rows)
    for actual, expected in zip(exported.call(MEANS[0]), run_queries(MEANS[0]), strict=True):
        np.testing.assert_allclose(actual, expected)


def test_sparse_matrix_raises_with_the_argument_name():
    with pytest.raises(jmvn.InputError, match="precision is a sparse BCOO"):
        jmvn.Gaussian.from_precision(np.zeros(2), sparse.BCOO.fromdense(COV))


def test_raw_key_works_under_another_default_prng():
    dist, key = jmvn.Gaussian(np.zeros(2), COV), np.array([1, 2], np.uint32)
    with jax.default_prng_impl("rbg"):  # first, since the setting is not part of jit's cache key
        actual = dist.sample(key, 11)
    np.testing.assert_array_equal(actual, dist.sample(jax.random.wrap_key_data(key), 11))
