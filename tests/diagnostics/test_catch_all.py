import numpy as np
import pytest
from scipy import special, stats

import probgram as pg
from probgram.diagnostics.effect_bound import compute_trend_bound
from probgram.export.summary import build_json_summary

X = np.linspace(1, 5, 14)
Z = np.random.default_rng(1).normal(size=14)
LINES = ["a*x", "a*x**2"]


def test_exact_fit_leaves_no_probability():
    post = pg.compare(LINES, {"x": X[:4]}, 2.3 * X[:4])
    assert post.catch_all_probability < 1e-9


@pytest.mark.parametrize("options", [{}, {"sigma": 0.05}, {"noise": "relative"}, {"noise": "robust"}])
def test_unlisted_law_is_detected_and_covered(options):
    curve = 2 * X + 0.8 * np.sin(1.5 * X)
    assert pg.compare(LINES, {"x": X}, 2 * X + 0.05 * Z, **options).catch_all_probability < 0.1
    post = pg.compare(LINES, {"x": X}, curve + 0.05 * Z, **options)
    assert post.catch_all_probability > 0.99
    assert post.verdict.status == "approximate"
    assert sum(equation.probability for equation in post) == pytest.approx(1)
    low, high = post.interval({"x": X}, 0.99, sigma=0)
    assert np.mean((low < curve) & (curve < high)) > 0.9
    assert np.median(high - low) < 0.4


def test_noise_that_could_hide_a_term_is_undecided_in_any_unit():
    y = 2 * X + 0.7 * Z
    post = pg.compare(LINES, {"x": X}, y)
    assert post.best.probability > 0.99
    assert str(post.verdict).startswith("Undecided: the law may be none of the listed equations")
    rescaled = pg.compare(LINES, {"x": X * 1e-90}, y * 1e100)
    assert rescaled.catch_all_probability == pytest.approx(post.catch_all_probability, rel=1e-4)


def test_probability_is_printed_and_survives_saving(tmp_path):
    post = pg.compare(LINES, {"x": X}, 2 * X + 0.7 * Z)
    assert f"none of the listed equations is the law: {post.catch_all_probability:.1%}" in str(post)
    post.save(tmp_path / "run.json")
    summary = build_json_summary(pg.load(tmp_path / "run.json"))
    assert summary["catch_all_probability"] == pytest.approx(post.catch_all_probability)


def test_omitted_column_is_detected_but_not_required(posterior_of):
    post = posterior_of(LINES, {"x": X, "u": Z}, 2 * X + Z + 0.02 * Z[::-1])
    assert post.catch_all_probability > 0.99
    low, high = post.interval({"x": X}, 0.99)
    assert np.mean((low < post.data.y) & (post.data.y < high)) > 0.8


def test_discrepancy_can_differ_between_groups():
    x, groups = np.tile(X, 2), np.repeat(["a", "b"], 14)
    y = x * np.repeat([2, 3], 14) + 0.05 * np.r_[Z, Z[::-1]]
    assert pg.compare(LINES, {"x": x}, y, groups=groups).catch_all_probability < 0.1
    y += np.sin(1.5 * x) * np.repeat([0.5, -0.5], 14)
    post = pg.compare(LINES, {"x": x}, y, groups=groups)
    assert post.catch_all_probability > 0.99
    low, high = post.interval({"x": x, "group": groups})
    assert np.mean((low < y) & (y < high)) > 0.8
    assert np.median(high - low) < 0.4


def test_labels_use_working_weights(posterior_of):
    rng = np.random.default_rng(0)
    x, uniform = rng.uniform(-2, 2, 3000), rng.random(3000)
    probabilities = [
        posterior_of(["a*x"], {"x": x}, 1.0 * (uniform < special.expit(f)), "labels").catch_all_probability
        for f in (2 * x, 2 * x + np.cos(3 * x))
    ]
    assert probabilities[0] < 0.5
    assert probabilities[1] > 0.99


def test_linearization_does_not_overstate_the_gain_on_a_rare_class(posterior_of):
    x = np.linspace(-1, 1, 400)
    assert posterior_of(["a*x + b"], {"x": x}, 1.0 * (x > 0.85), "labels").catch_all_probability < 0.9


def test_catch_all_halves_false_verdicts_on_autocorrelated_errors():
    rng, x, misled = np.random.default_rng(0), np.linspace(1, 5, 40), []
    for _ in range(100):
        y = 2 * x + np.convolve(rng.normal(0, 0.1, 41), np.ones(2), "valid")
        post = pg.compare(["a*x + b", "a*x + b + 0.1*sin(2*x)"], {"x": x}, y, noise="constant")
        if post.best.size > 5 and post.best.probability > 0.9:
            misled.append(post.verdict.status)
    assert len(misled) >= 3
    assert misled.count("decided") <= len(misled) / 2


def test_thesis_score_has_no_catch_all(tmp_path):
    score = pg.ThesisScore(sigma=0.1)
    pg.rank({"x": X}, np.sin(X), grammar="arithmetic", max_size=3, evidence=score).save(tmp_path / "run.json")
    post = pg.load(tmp_path / "run.json")
    assert post.catch_all_probability == 0
    assert "none of the listed" not in str(post)


def test_decided_constant_states_the_trend_that_is_ruled_out():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(1, 5, 100), rng.normal(10, 1, 100)
    post = pg.compare(["a", "a*x"], {"x": x}, y, noise="constant", units={"x": "s", "y": "m"})
    line = stats.linregress(x, y)
    expected = (abs(line.slope) + stats.t.ppf(0.975, 98) * line.stderr) * np.ptp(x)
    assert compute_trend_bound(post.best) == pytest.approx(expected)
    assert f"a trend of more than {expected:.2g} m across the range of 'x'" in " ".join(str(post).split())
