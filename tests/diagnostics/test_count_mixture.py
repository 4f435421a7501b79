import numpy as np
import pytest

import probgram as pg
from probgram.diagnostics.count_mixture import CountDraws, CountMixture, merge_draws

SIZES = np.array([2.0, 40.0, 40.0, 150.0, 40.0])
DRAW_COUNT = 256


@pytest.mark.parametrize("noise", ["poisson", "binomial", "negative_binomial", "beta_binomial"])
@np.errstate(all="ignore")
def test_merged_draws_match_the_sum_over_all_draws(noise):
    rng, option = np.random.default_rng(0), "trials" if noise in ("binomial", "beta_binomial") else "exposure"
    equation = pg.fit("a*x", {"x": np.ones(6)}, [3, 14, 8, 20, 5, 11], noise=noise, **{option: 40})
    likelihood = equation.fit.likelihood.replace_denominators(SIZES)
    spreads = np.array([0.1, 0.1, 1.0, 0.05, np.nan])  # the third exceeds the bins, and the last is undefined
    values = np.array([0.3, 0.02, 0.2, 0.9, 0.5]) * rng.lognormal(0, 1, (DRAW_COUNT, 1)) ** spreads
    levels = equation.fit.sigma * rng.lognormal(0, 0.1 * likelihood.has_level, DRAW_COUNT)
    draws = CountDraws.from_values(1.0, likelihood, values, levels, np.ones(DRAW_COUNT))
    nodes = merge_draws([draws])
    assert sum(len(one.rows) for one in nodes) < values.size / 2

    mixture = CountMixture(nodes, SIZES, likelihood.prediction_bounds[1] * SIZES)
    ends = np.rint(np.array(mixture.compute_interval(0.9)) * SIZES)
    assert np.isnan(ends[:, -1]).all()
    for counts, probability in zip(np.nan_to_num(ends), (0.05, 0.95), strict=True):
        below, through = (
            likelihood.compute_cdf(counts + step, draws.means, levels[:, None]).mean(axis=0)[:-1]
            for step in (-2, 1)
        )
        assert (below < probability).all() and (probability < through).all()
        expected = likelihood.compute_cdf(counts, draws.means, levels[:, None]).mean(axis=0)
        assert mixture.compute_cdf(counts)[:-1] == pytest.approx(expected[:-1], abs=3e-3)
