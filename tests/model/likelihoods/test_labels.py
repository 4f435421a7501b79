import numpy as np
import pytest
from scipy import integrate, special, stats

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.expression.parser import parse_formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.kernels.labels import LOG_ODDS_SCALE, integrate_error_rate


def make_noisy_labels(row_count, error_rate=0.1, slope=6.0):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, row_count)
    labels = (rng.random(row_count) < special.expit(slope * x)) ^ (rng.random(row_count) < error_rate)
    return x, labels.astype(float)


@pytest.mark.parametrize(("row_count", "error_rate"), [(10, 0.2), (200, 0.0), (200, 0.1), (200, 0.5)])
def test_error_rate_integral_matches_quadrature(row_count, error_rate):
    x, y = make_noisy_labels(row_count, error_rate)
    probabilities = special.expit(np.where(y, 6 * x, -6 * x))
    rates = np.linspace(0, 0.5, 20001)
    likelihoods = np.prod(rates[:, None] + (1 - 2 * rates[:, None]) * probabilities, axis=1)
    expected = integrate.trapezoid(2 * likelihoods, rates)
    assert integrate_error_rate(1.0, y, 6 * x) == pytest.approx(np.log(expected), abs=0.03)


def test_evidence_matches_quadrature_over_the_parameter(posterior_of):
    x, y = make_noisy_labels(400, slope=4.0)
    best = posterior_of(["a*x"], {"x": x}, y, "labels").best
    slopes = np.geomspace(0.3, 3000, 600)
    log_likelihoods = [integrate_error_rate(1.0, y, slope * x) for slope in slopes]
    density = np.exp(log_likelihoods + stats.cauchy.logpdf(slopes, scale=LOG_ODDS_SCALE / np.abs(x).mean()))
    assert best.log_evidence == pytest.approx(np.log(integrate.trapezoid(density, slopes)), abs=1.5)


def test_complete_separation_gives_finite_parameters(posterior_of):
    x = np.linspace(-1, 1, 40)
    posterior = posterior_of(["a*x", "a"], {"x": x}, x > 0, "labels")
    assert 5 < posterior.best.constants["c1"].value < 1000
    assert posterior.noise.sigma.interval()[1] < 0.12


def test_target_other_than_zero_and_one_is_rejected(posterior_of):
    with pytest.raises(pg.InputError, match="SymbolicClassifier"):
        posterior_of(["a*x"], {"x": [1, 2, 3]}, [0, 1, 2], "labels")


@pytest.mark.parametrize("class_count", [2, 3, 7])
def test_class_count_survives_subsetting_and_saving(class_count, weigh_formulas, tmp_path):
    x, y = make_noisy_labels(30)
    evidence = MarginalLikelihood(
        Dataset.from_user_input({"x": x}, y), "labels", options={"class_count": class_count}
    )
    weigh_formulas(evidence, [parse_formula("a*x", ["x"])]).save(tmp_path / "labels.json")
    loaded = pg.load(tmp_path / "labels.json")
    assert loaded.data.y.tolist() == y.tolist()
    for copy in (loaded.best.evidence, evidence.select_rows(np.flatnonzero(y))):
        # Far outside the class, a row has its label only by error.
        log_prob = copy.likelihoods["labels"].log_prob(np.ones(1), np.array([-99.0]), 0.1)
        assert np.exp(log_prob) == pytest.approx([0.1 / (class_count - 1)])
