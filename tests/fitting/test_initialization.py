import numpy as np
import pytest
from scipy.optimize import minimize

from probgram import Grammar
from probgram.data.dataset import Dataset
from probgram.expression.parameters import (
    erase_parameter_names,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.parser import parse_formula
from probgram.fitting.batches import TapeBatch, compute_evidences
from probgram.fitting.initialization import (
    find_best_start,
    fit_from_scratch,
    get_trial_problem,
    shuffle_row_indices,
)
from probgram.fitting.levenberg_marquardt import minimize_loss
from probgram.fitting.marginal_likelihood import LARGE_TABLE_ROWS, MarginalLikelihood
from probgram.fitting.subset_bounds import compute_loss_bounds
from probgram.kernels.autodiff import build_node_table
from probgram.kernels.likelihood import WEIGHT

X = np.random.default_rng(0).uniform(0.5, 4, 600)
NOISE = np.random.default_rng(1).normal(size=600)


def make_evidence(y, noise="auto"):
    return MarginalLikelihood(Dataset.from_user_input({"x": X}, y), noise)


@pytest.mark.parametrize(
    ("text", "y"),
    [
        ("a*x**b + c", 3e5 * X**-1.7 + 2e4),
        ("a*x/(b + x)", 2 * X / (0.4 + X)),
        ("a*sin(b*x)", 2 * np.sin(4.2 * X)),
        ("log(a - x)", np.log(4.5 - X)),
        ("a*exp(b*x)", 1e-6 * np.exp(-1.3 * X)),
        ("a*(1 + b*x**2)**c", 40 * (1 + 3 * X**2) ** -0.3),
        ("a*(1 - exp(b*x))**c", 9 * (1 - np.exp(-0.9 * X)) ** 3),
        ("a/(1 + b*exp(c*x))", 5 / (1 + 60 * np.exp(-2 * X))),
    ],
)
def test_fit_is_independent_of_initial_values(text, y):
    evidence, formula = (
        make_evidence(y + 0.01 * y.std() * NOISE),
        erase_parameter_names(parse_formula(text, ["x"])),
    )
    fit = fit_from_scratch(evidence, formula)
    other = fit_from_scratch(
        evidence, replace_parameter_values(formula, [-7e3] * len(get_parameter_values(formula)))
    )
    assert np.std(evidence.compute_predictions(fit.formula) - y) < 0.003 * y.std()
    assert other.log_evidence == fit.log_evidence


@pytest.mark.parametrize("row_count", [40, 600])
def test_mode_matches_derivatives_without_cached_logarithms(row_count):
    x = np.append(0.0, X[1:row_count])
    y = 2 * x**1.5 + (1 + 3 * x) ** 0.4 + 0.01 * NOISE[:row_count]
    evidence = MarginalLikelihood(Dataset.from_user_input({"x": x}, y), "constant")
    formula = erase_parameter_names(parse_formula("a*x**b + (1 + c*x)**d", ["x"]))
    tape, likelihood = evidence.compiler.compile_tape(formula), evidence.likelihoods["constant"]
    rows = evidence.data.x, y, likelihood.weights, likelihood.settings
    mode = minimize_loss(tape, build_node_table(tape), np.array([1.3, 1.5, 2, 0.5]), *rows, 60, 1e-7, np.inf)
    fitted = replace_parameter_values(formula, mode.parameters.tolist())
    trace = evidence.compiler.differentiate_formula(fitted, evidence.data.x, mode.work[WEIGHT])
    jacobian = trace.jacobian * mode.units[:, None]
    assert np.std(trace.value[-1] - y) < 0.012
    assert mode.normal_matrix == pytest.approx(jacobian @ jacobian.T)


@pytest.mark.parametrize("sign", [1, -1])
def test_vanishing_power_does_not_stall_the_other_parameters(sign):
    y = 5 + 0.1 * sign * NOISE  # the sign sets the direction of the exponent's step
    evidence = MarginalLikelihood(Dataset.from_user_input({"x": X + 1}, y), "constant")
    formula = erase_parameter_names(parse_formula("a - x**b", ["x"]))
    fit = evidence.fit_formula(replace_parameter_values(formula, [-30.0, 50.0]), 10)
    assert evidence.compute_predictions(fit.formula) == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    ("text", "is_defined"),
    [("(-x**a - x)**b", False), ("(x**a - x/2)**b", True), ("(a*x - x**b)**c", True)],
)
def test_base_of_a_free_power_must_be_positive(text, is_defined):
    formula = erase_parameter_names(parse_formula(text, ["x"]))
    assert (fit_from_scratch(make_evidence(X + NOISE, "constant"), formula).loss < np.inf) == is_defined


def test_batch_matches_individual_fits():
    evidence, formulas = (
        make_evidence(2 * X**1.5 + 0.1 * NOISE),
        Grammar.scientific(["x"]).enumerate(count=200),
    )
    fits = [fit_from_scratch(evidence, formula) for formula in formulas]
    result = compute_evidences(evidence, TapeBatch.from_formulas(evidence.compiler, formulas))
    assert result[0].tolist() == pytest.approx([fit.log_evidence for fit in fits])
    assert 0 < np.isinf(result[0]).sum() < 100


def test_large_table_fits_are_cached_and_match_batch(monkeypatch):
    x, formulas = np.linspace(0.5, 4, LARGE_TABLE_ROWS), Grammar.scientific(["x"]).enumerate(count=6)
    evidence = MarginalLikelihood(Dataset.from_user_input({"x": x}, 2 * x**1.5 + np.resize(NOISE, len(x))))
    batch = TapeBatch.from_formulas(evidence.compiler, formulas)
    result = compute_evidences(evidence, batch)
    monkeypatch.delattr(MarginalLikelihood, "fit_with_likelihood")
    assert [fit_from_scratch(evidence, formula).loss for formula in formulas] == result[1].tolist()
    monkeypatch.setattr("probgram.fitting.batches.LARGE_TABLE_ROWS", np.inf)
    assert result == pytest.approx(compute_evidences(evidence, batch), rel=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_poor_fit_under_relative_noise_converges(seed):
    u, v = np.random.default_rng(seed).uniform(0.5, 4, (2, 40))
    evidence = MarginalLikelihood(
        Dataset.from_user_input({"u": u * 1e-7, "v": v * 1e6}, np.sqrt(u) / v**1.5), "relative"
    )
    fit = fit_from_scratch(
        evidence, erase_parameter_names(parse_formula("a*log(u) + k*log(v) + b", ["u", "v"]))
    )
    start = fit.parameters

    def compute_loss(factors):
        moved = replace_parameter_values(fit.initial_formula, (start * factors).tolist())
        return evidence.fit_with_likelihood(fit.likelihood, moved, max_steps=0).loss

    assert fit.loss - minimize(compute_loss, np.ones(3), method="Nelder-Mead").fun < 3e-4


@pytest.mark.parametrize("noise", ["constant", "relative", "robust"])
def test_subset_loss_bounds_evidence(noise):
    evidence = make_evidence(2 * X**2 + 1 + 0.01 * NOISE + 30 * (np.arange(600) % 97 == 0), noise)
    linear = Grammar.from_text("E -> E + c*P | c*P | c; P -> P*x | P/x | x").enumerate(count=60)
    batch = TapeBatch.from_formulas(evidence.compiler, linear)
    bounds = compute_loss_bounds(
        evidence, evidence.likelihoods[noise], shuffle_row_indices(600)[:128], batch
    )[0]
    assert np.isfinite(bounds).all()
    result = compute_evidences(evidence, batch)[0]
    # A linear formula has a convex loss only under constant noise. Otherwise there are local minima.
    is_checked = (result > result.max() - 100) | (noise == "constant")
    assert (result < -bounds)[is_checked].all()
    assert is_checked.sum() > 3


def test_linear_start_solves_nearly_collinear_least_squares():
    x = 1e5 * np.linspace(1, 1.5, 20)
    y = np.log(x / 1e5) + np.cos(range(20)) / 100
    evidence = MarginalLikelihood(Dataset.from_user_input({"x": x}, y), "constant")
    formula = erase_parameter_names(parse_formula("a*log(x) + b", ["x"]))
    tape = evidence.compiler.compile_tape(formula)
    start = find_best_start(
        tape, build_node_table(tape), get_trial_problem(evidence, evidence.likelihoods["constant"])
    )
    assert start == pytest.approx(np.polyfit(np.log(x), y, 1), rel=1e-4)
