import numpy as np
import pytest
import statsmodels.api as sm

import probgram as pg


@pytest.mark.parametrize(("row_count", "tolerance"), [(40, 0.06), (400, 1e-3)])  # sampled, then linearized
def test_fit_matches_regression_on_the_logarithm(row_count, tolerance):
    x, new = np.linspace(0, 10, row_count), np.array([0.0, 5.0, 12.0])
    y = np.exp(1 + 0.3 * x) * np.random.default_rng(0).lognormal(0, 0.5, row_count)
    expected = sm.OLS(np.log(y), sm.add_constant(x)).fit()
    equation = pg.fit("exp(a + b*x)", {"x": x}, y, noise="lognormal")
    assert [equation.constants[name].value for name in "ab"] == pytest.approx(expected.params)
    assert [equation.constants[name].error for name in "ab"] == pytest.approx(expected.bse)
    assert equation.deviance == pytest.approx(expected.ssr)
    assert equation.noise.sigma.value == pytest.approx(np.sqrt(expected.scale), rel=0.02)
    assert "No check on the residuals" in equation.summary() and not len(equation.suspects)
    ends = expected.get_prediction(sm.add_constant(new)).conf_int(obs=True, alpha=0.1)
    assert np.log(equation.interval({"x": new})) == pytest.approx(ends.T, abs=tolerance)
