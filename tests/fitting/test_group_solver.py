"""The population model against exact answers for a linear one."""

import math

import numpy as np
import pytest
from scipy import special, stats

import probgram as pg
from probgram.fitting import group_solver
from probgram.kernels.population import MEDIAN_SPREAD, SPREAD_SHAPE, solve_group_systems

RNG = np.random.default_rng(0)
GROUP_COUNT, SIGMA = 8, 0.5
CODES = np.repeat(np.arange(GROUP_COUNT), [1, 2, 2, 3, 4, 5, 6, 7])
X = RNG.uniform(-2, 2, len(CODES))
Y = 3 * X + RNG.normal(0, 1, GROUP_COUNT)[CODES] + RNG.normal(0, SIGMA, len(CODES))
MEMBERSHIP = np.eye(GROUP_COUNT)[CODES]
DESIGN = np.column_stack([X, np.ones(len(X))])


def fit_line(**options):
    return pg.fit("k*x + a", {"x": X}, Y, groups=CODES, varying=["a"], **options)


def solve_mixed_model(spread, sigma=SIGMA):
    """Return the restricted log likelihood, the fixed effects, their covariance, and the groups' values."""
    covariance = spread**2 * MEMBERSHIP @ MEMBERSHIP.T + sigma**2 * np.eye(len(X))
    precision = np.linalg.inv(covariance)
    fixed_covariance = np.linalg.inv(DESIGN.T @ precision @ DESIGN)
    fixed = fixed_covariance @ DESIGN.T @ precision @ Y
    log_likelihood = stats.multivariate_normal(DESIGN @ fixed, covariance).logpdf(Y)
    log_likelihood += np.linalg.slogdet(math.tau * fixed_covariance)[1] / 2
    values = fixed[1] + spread**2 * MEMBERSHIP.T @ precision @ (Y - DESIGN @ fixed)
    return log_likelihood, fixed, fixed_covariance, values


def test_block_elimination_matches_dense_solution():
    rng, spreads, ridge = np.random.default_rng(1), np.array([0.5, 0.0, 2.0]), np.array([0.1, 0.2, 0.3])
    jacobians, gradients = rng.normal(size=(4, 2, 3)), rng.normal(size=(4, 3))
    systems = np.concatenate([jacobians.mT @ jacobians, gradients[:, None]], axis=1)
    scores = rng.normal(size=(3, 4)) * (spreads > 0)[:, None]
    indices = np.array([[3, 4, 5, 6], [1, 1, 1, 1], [7, 8, 9, 10]])  # after the three means
    matrix, gradient = np.diag(np.append(ridge, np.zeros(8))), np.zeros(11)
    for system, columns in zip(systems, indices.T, strict=True):
        matrix[np.ix_(columns, columns)] += 3 * system[:-1]
        gradient[columns] += 3 * system[-1]
    contrasts = ((np.eye(11)[indices] - np.eye(11)[:3, None])[[0, 2]] / spreads[[0, 2], None, None]).reshape(
        8, 11
    )
    matrix += contrasts.T @ contrasts
    gradient -= contrasts.T @ scores[[0, 2]].ravel()
    inverse = np.linalg.inv(matrix)

    steps, decrease, log_determinant, resolutions, covariance = solve_group_systems(
        systems, 3.0, 1.0, scores, spreads, ridge, 0.0, np.zeros((3, 5))
    )
    assert steps == pytest.approx((inverse @ gradient)[np.column_stack([indices, range(3)])])
    assert decrease == pytest.approx(gradient @ inverse @ gradient / 2)
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1] + 8 * math.log(0.5 * 2.0))
    assert resolutions[[0, 2]].ravel() == pytest.approx(1 - np.diag(contrasts @ inverse @ contrasts.T))
    assert covariance == pytest.approx(inverse[:3, :3])


def test_group_values_and_errors_match_mixed_model_equations():
    equation = fit_line(sigma=SIGMA, noise="constant")
    population = equation.population["a"]
    _, fixed, covariance, values = solve_mixed_model(population.spread.value)
    assert not population.is_logarithmic
    assert [equation.constants["k"].value, population.mean.value] == pytest.approx(fixed, abs=1e-3)
    assert [equation.constants[f"a[{code}]"].value for code in range(8)] == pytest.approx(values, abs=1e-3)
    assert equation.constants["k"].error == pytest.approx(math.sqrt(covariance[0, 0]), rel=1e-3)


def test_evidence_and_intervals_match_quadrature():
    equation = fit_line(noise="constant")
    model = equation.model().population
    centers, scales, units = model.prior[:3]
    spreads, sigmas = np.geomspace(0.1, 20, 40), np.geomspace(0.2, 1.5, 20)
    log_joints, fixed, covariances, _ = map(
        np.array, zip(*(solve_mixed_model(a, b) for a in spreads for b in sigmas), strict=True)
    )
    order = [["k", "a"].index(name) for name in sorted(["k", "a"], key=str(equation.law.key).index)]
    log_joints += stats.cauchy(centers, scales).logpdf(fixed[:, order]).sum(axis=1)
    prior = stats.logistic(math.log(MEDIAN_SPREAD * units[order.index(1)]), 1 / SPREAD_SHAPE)
    log_joints += np.repeat(prior.logpdf(np.log(spreads)), len(sigmas))
    cell_area = math.log(spreads[1] / spreads[0]) * math.log(sigmas[1] / sigmas[0])
    level_range = np.ptp(np.log(equation.fit.likelihood.level_bounds))
    expected = special.logsumexp(log_joints) + math.log(cell_area / level_range)
    assert equation.log_evidence == pytest.approx(expected, abs=0.3)

    weights = special.softmax(log_joints)
    ends = np.array(equation.population["a"].mean.interval(0.9))[:, None]
    cdf = special.ndtr((ends - fixed[:, 1]) / np.sqrt(covariances[:, 1, 1])) @ weights
    assert cdf == pytest.approx([0.05, 0.95], abs=0.012)
    spread_cdf = np.cumsum(weights.reshape(len(spreads), -1).sum(axis=1))
    upper_edges = spreads * math.sqrt(spreads[1] / spreads[0])
    cdf = np.interp(equation.population["a"].spread.interval(0.9), upper_edges, spread_cdf)
    assert cdf == pytest.approx([0.05, 0.95], abs=0.02)

    # A new group's row at x = 0 is its own offset plus noise.
    variances = covariances[:, 1, 1] + np.add.outer(spreads**2, sigmas**2).ravel()
    cdf = (
        special.ndtr((np.array(equation.interval({"x": [0.0]})) - fixed[:, 1]) / np.sqrt(variances)) @ weights
    )
    assert cdf == pytest.approx([0.05, 0.95], abs=0.012)


def test_shared_constants_have_evidence_of_ungrouped_fit():
    options = {"sigma": SIGMA, "noise": "constant"}
    grouped = pg.fit("k*x + a", {"x": X}, Y, groups=CODES, varying=[], **options)
    assert grouped.log_evidence == pytest.approx(
        pg.fit("k*x + a", {"x": X}, Y, **options).log_evidence, abs=0.02
    )


def test_result_does_not_depend_on_row_blocks(monkeypatch):
    expected = fit_line()
    monkeypatch.setattr(group_solver, "BLOCK_ROW_COUNT", 7)
    assert fit_line().log_evidence == pytest.approx(expected.log_evidence)
