import numpy as np
import pytest

import probgram as pg

X = np.linspace(0, 10, 100)


@pytest.mark.parametrize("offsets", [[3, -4, 5], [1e3, 1e3, 1e3], [0.5, -50, 1e4]])
def test_outliers_are_reported_and_do_not_bias_the_fit(offsets):
    y = 3 * np.exp(-0.4 * X) + np.random.default_rng(0).normal(0, 0.02, 100)
    y[[5, 40, 77]] += offsets
    posterior = pg.search({"x": X}, y, n_jobs=1)
    assert posterior.best.predict({"x": X}) == pytest.approx(3 * np.exp(-0.4 * X), abs=0.02)
    assert posterior.noise.kind == "robust"
    assert posterior.suspects.tolist() == [5, 40, 77]
    assert "6, 41 and 78" in str(posterior)


@pytest.mark.parametrize("rows", [6, 15, 200])
@pytest.mark.parametrize("sigma", [None, 1.0])
def test_outlier_false_positive_rate_is_low(rows, sigma):
    rng, x = np.random.default_rng(rows), np.linspace(1, 10, rows)
    fits = [pg.fit("a*x + b", {"x": x}, 100 + x + rng.normal(size=rows), sigma=sigma) for _ in range(200)]
    assert sum(len(fit.suspects) > 0 for fit in fits) <= 6


def test_high_leverage_outlier_is_reported():
    x = np.array([1.0, 2, 3, 4, 5, 6, 7, 15])
    y = 2 * x + np.random.default_rng(1).normal(0, 0.05, 8) + 4 * (x == 15)
    assert pg.fit("a*x + b", {"x": x}, y, noise="constant").suspects.tolist() == [7]


def test_rounding_errors_are_not_outliers():
    assert not len(pg.fit("a*exp(k*x)", {"x": X}, np.exp(X) / 3, noise="constant").suspects)


def test_next_measurement_is_where_alternatives_differ_most():
    # At whole x the two agree, and they are furthest apart halfway between.
    x = np.arange(6.0) + np.array([0, 0, 0, 0, 0, 1e-3])
    y = x + np.random.default_rng(2).normal(0, 0.05, 6)
    posterior = pg.compare(["a*x", "a*x + sin(pi*x)^4"], {"x": x}, y)
    suggestion = posterior.next_measurement()
    assert posterior.verdict.status == "undecided"
    assert suggestion.inputs["x"] % 1 == pytest.approx(0.5, abs=0.2)
    assert suggestion.share > 0.9
    assert "Measure next at x = " in str(posterior)
    assert posterior.next_measurement({"x": [1.0, 2.35, 4.1]}).inputs == {"x": 2.35}
    assert posterior.next_measurement({"x": [1.0]}).share < 0.01


def test_suggested_share_matches_simulated_entropy_reduction():
    rng, x = np.random.default_rng(3), np.linspace(0.1, 0.6, 10)
    laws = {"x": lambda x: x, "sin(x)": np.sin}
    y = (x + np.sin(x)) / 2

    def compute_entropy(posterior):
        return -sum(eq.probability * np.log(eq.probability) for eq in posterior)

    before = pg.compare(list(laws), {"x": x}, y, sigma=0.1, noise="constant")
    entropies = [
        compute_entropy(
            pg.compare(
                list(laws), {"x": [*x, 1.0]}, [*y, law(1.0) + rng.normal(0, 0.1)], sigma=0.1, noise="constant"
            )
        )
        for law in laws.values()
        for _ in range(200)
    ]
    assert before.next_measurement({"x": [1.0]}).share == pytest.approx(
        1 - np.mean(entropies) / compute_entropy(before), abs=0.04
    )


def test_deviance_names_its_likelihood_if_the_averaged_noise_is_another():
    x, counts = {"x": [1, 2, 3, 4, 5]}, [2, 5, 5, 9, 10]
    posterior = pg.compare(["a*x"], x, counts, noise="poisson")
    assert "on 4 degrees of freedom." in str(posterior)
    vars(posterior)["noise"] = pg.fit("a*x", x, counts, noise="constant").noise
    assert "on 4 degrees of freedom, with this equation's own noise, 'poisson'." in str(posterior)
