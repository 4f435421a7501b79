import numpy as np
import pytest
from scipy import optimize, special, stats

from probgram.data.dataset import Dataset
from probgram.expression.constructors import make_named_parameter, make_sum, make_term, make_variable
from probgram.expression.parameters import erase_parameter_names, replace_parameter_values
from probgram.expression.parser import parse_formula
from probgram.expression.tree import NamedPrior
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.posterior_draws import ConditionalPosterior
from probgram.kernels.likelihood import STUDENT_DEGREES_OF_FREEDOM
from probgram.kernels.parameter_prior import EXPONENT_SCALE, OFFSET_CANCELLATION_THRESHOLD

X = np.linspace(0.5, 4, 50)
MEAN = X.mean()


def compute_mean_size(values):
    return np.abs(values).mean(axis=-1, keepdims=True)


def make_offset_prior(other_mean, scale):
    return stats.cauchy(
        -(other_mean**3) / (other_mean**2 + (OFFSET_CANCELLATION_THRESHOLD * scale) ** 2), scale
    )


def make_centered_priors(*scales):
    return [stats.cauchy(0, scale) for scale in scales]


# The formula; its true parameters, in slot order; its predictions; the parameters' priors.
CASES = [
    ("a*x", [2.0], lambda a: a * X, lambda s, a: make_centered_priors(s.target / MEAN)),
    (
        "a*x + b",
        [2.0, -1.5],
        lambda a, b: a * X + b,
        lambda s, a, b: [*make_centered_priors(s.spread / np.ptp(X)), make_offset_prior(a * MEAN, s.target)],
    ),
    (
        "a*log(x) + b",
        [3.0, 4.0],
        lambda a, b: a * np.log(X) + b,
        lambda s, a, b: [
            *make_centered_priors(s.spread / np.ptp(np.log(X))),
            stats.cauchy(-a * np.log(X).mean(), s.target),
        ],
    ),
    ("exp(a*x)", [0.4], lambda a: np.exp(a * X), lambda s, a: make_centered_priors(1 / MEAN)),
    ("x**a", [1.3], lambda a: X**a, lambda s, a: make_centered_priors(EXPONENT_SCALE)),
    (
        "a*exp(b*x)",
        [-0.6, 9.0],
        lambda b, a: a * np.exp(b * X),
        lambda s, b, a: make_centered_priors(1 / MEAN, s.target / compute_mean_size(np.exp(b * X))),
    ),
    (
        "a*x/(b + x)",
        [1.2, 6.0],
        lambda b, a: a * X / (b + X),
        lambda s, b, a: [
            make_offset_prior(MEAN, MEAN),
            *make_centered_priors(s.target / compute_mean_size(X / (b + X))),
        ],
    ),
]


def fit_text(text, y, start=None, x=X, **options):
    evidence = MarginalLikelihood(Dataset.from_user_input({"x": x}, y, options.pop("sigma", None)), **options)
    formula = erase_parameter_names(parse_formula(text, ["x"]))
    return evidence, evidence.fit_formula(
        formula if start is None else replace_parameter_values(formula, start)
    )


def integrate_by_quadrature(evidence, fit, values, priors):
    """Integrate likelihood times prior on a grid over the parameters and log sigma."""
    steps, root = np.linspace(-7, 7, 41), fit.errors[:, None] * np.linalg.cholesky(fit.correlations)
    whitened = np.reshape(np.meshgrid(*[steps] * len(root)), (len(root), -1))
    grid = (fit.parameters[:, None] + root @ whitened)[..., None]
    f, y, kind = values(*grid), evidence.data.y, fit.likelihood.name
    pairs = zip(grid, priors(evidence.scales, *grid), strict=True)
    log_prior = sum(prior.logpdf(c) for c, prior in pairs)[:, 0]
    log_sigmas = np.log(fit.sigma * fit.likelihood.sigma_unit) + np.linspace(-1, 1, 41)
    row_scales = np.abs(f) + fit.likelihood.offset if kind == "relative" else 1.0
    noise = stats.t(STUDENT_DEGREES_OF_FREEDOM) if kind == "robust" else stats.norm
    log_likelihood = [
        (noise.logpdf((y - f) / (row_scales * np.exp(t))) - np.log(row_scales) - t).sum(axis=1)
        for t in log_sigmas
    ]
    low, high = evidence.scales.relative_sigma if kind == "relative" else evidence.scales.sigma
    cell = (
        np.prod(np.diag(root) * (steps[1] - steps[0])) * (log_sigmas[1] - log_sigmas[0]) / np.log(high / low)
    )
    return special.logsumexp(np.array(log_likelihood) + log_prior) + np.log(cell)


@pytest.mark.parametrize("noise", ["constant", "relative", "robust"])
@pytest.mark.parametrize(("text", "truth", "values", "priors"), CASES, ids=[case[0] for case in CASES])
def test_evidence_matches_quadrature(text, truth, values, priors, noise):
    f, z = values(*truth), np.random.default_rng(1).normal(size=50)
    evidence, fit = fit_text(
        text, f * (1 + 0.08 * z) if noise == "relative" else f + 0.3 * z, truth, noise=noise
    )
    assert fit.log_evidence == pytest.approx(integrate_by_quadrature(evidence, fit, values, priors), abs=0.3)


@pytest.mark.parametrize("base", [20, 2000, 1e6])
def test_evidence_of_line_with_input_offset_matches_quadrature(base):
    x, y = base + X, 2 * X + 0.3 * np.random.default_rng(1).normal(size=50)
    evidence, fit = fit_text("a*x + b", y, x=x, noise="constant")

    def priors(scales, a, b):
        return [
            *make_centered_priors(scales.spread / np.ptp(x)),
            make_offset_prior(a * x.mean(), scales.target),
        ]

    expected = integrate_by_quadrature(evidence, fit, lambda a, b: a * x + b, priors)
    assert fit.log_evidence == pytest.approx(expected, abs=0.05)


def test_input_offset_does_not_penalize_line():
    y = 20 + X + 0.3 * np.random.default_rng(1).normal(size=50)
    log_evidences = [
        fit_text("a*x + b", y, x=base + X, noise="constant")[1].log_evidence for base in (0, 200, 5000)
    ]
    assert log_evidences[1:] == pytest.approx([log_evidences[0]] * 2, abs=1)


def test_named_parameter_with_own_prior_matches_quadrature():
    y = 2 * X + 0.3 * np.random.default_rng(1).normal(size=50)
    evidence = MarginalLikelihood(Dataset.from_user_input({"x": X}, y), "constant")
    slope = make_named_parameter("a", 2.0, NamedPrior(30.0, 0.5))
    fit = evidence.fit_formula(make_sum([make_term(1.0, [slope, make_variable("x")])]))
    expected = integrate_by_quadrature(evidence, fit, lambda a: a * X, lambda *_: [stats.cauchy(30, 0.5)])
    assert fit.log_evidence == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("row_count", [200, 5000])
def test_interpolated_sigma_profile_matches_student_likelihood(row_count):
    x = np.linspace(1, 4, row_count)
    y = 2 * x + 0.1 * np.random.default_rng(1).standard_t(2, row_count)
    evidence, fit = fit_text("a*x", y, x=x, noise="robust")
    logs, masses = ConditionalPosterior(evidence, fit).profile
    exact = fit.likelihood.log_prob(y, evidence.compute_predictions(fit.formula), np.exp(logs)[:, None]).sum(
        axis=1
    )
    assert masses == pytest.approx(
        special.softmax(exact + logs), rel=0.01
    )  # the parameter adds a factor sigma


def test_parameters_and_errors_match_curve_fit():
    y = 6 * X / (1.2 + X) + 0.1 * np.random.default_rng(2).normal(size=50)
    values, covariance = optimize.curve_fit(lambda x, b, a: a * x / (b + x), X, y)
    _, fit = fit_text("a*x/(b + x)", y, noise="constant")
    np.testing.assert_allclose(fit.parameters, values, rtol=1e-5)
    np.testing.assert_allclose(fit.errors, np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_fit_over_several_blocks_matches_polyfit():
    x = np.linspace(0, 3, 1500)
    y = 2 * x + 1 + np.random.default_rng(3).normal(size=1500)
    np.testing.assert_allclose(
        fit_text("a*x + b", y, x=x, noise="constant")[1].parameters, np.polyfit(x, y, 1), 1e-5
    )


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-30, 1e30), (1e12, 1e-200), (1e3, 1e250)])
def test_evidence_ratio_is_invariant_to_units(x_unit, y_unit):
    y = 2 * X**1.3 + 0.2 * np.random.default_rng(4).normal(size=50)

    def compute_log_ratio(x_unit, y_unit):
        line = fit_text("a*x + b", y * y_unit, [y_unit / x_unit, y_unit], X * x_unit)[1]
        power = fit_text("a*x**b", y * y_unit, [1.0, y_unit / x_unit], X * x_unit)[1]
        return power.log_evidence - line.log_evidence

    assert compute_log_ratio(x_unit, y_unit) == pytest.approx(compute_log_ratio(1, 1), abs=1e-3)


def test_redundant_parameter_does_not_raise_evidence():
    y = 2 * np.log(X) + 1 + 0.1 * np.random.default_rng(5).normal(size=50)
    minimal, redundant = (
        fit_text(text, y, noise="constant")[1] for text in ("a*log(x) + b", "a*log(d*x) + b")
    )
    assert redundant.rank == minimal.rank == 2
    assert redundant.log_evidence < minimal.log_evidence + 1


def test_undefined_formula_has_zero_evidence():
    assert fit_text("a*log(x - 1)", X)[1].log_evidence == -np.inf


def test_hidden_pole_has_zero_evidence():
    z = 0.1 * np.random.default_rng(6).normal(size=50)
    assert fit_text("a*x + b/(x - 2.02)", 2 * X + z, noise="constant")[1].log_evidence == -np.inf
    assert (
        fit_text("a*x + b/(x - 2.02)", 2 * X + 1 / (X - 2.02) + z, noise="constant")[1].log_evidence > -np.inf
    )


def test_row_on_singularity_keeps_occam_factor():
    x = np.linspace(1, 4, 50)
    y = 2 / np.log(0.1 * x - 0.1 + 1e-300) + 0.01 * np.random.default_rng(7).normal(size=50)
    evidence, formula = (
        MarginalLikelihood(Dataset.from_user_input({"x": x}, y), "constant"),
        parse_formula("a/log(b*x - c)", ["x"]),
    )
    singular, regular = (
        evidence.fit_formula(replace_parameter_values(formula, [2.0, 0.1, 0.1 - gap]), max_steps=0)
        for gap in (0.0, 1e-6)
    )
    assert singular.rank == 3
    assert singular.log_evidence + singular.loss < -10
    assert regular.log_evidence + regular.loss < -10
