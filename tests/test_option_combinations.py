"""Each option of the model works beside the others, from the fit to the saved file."""

import numpy as np
import pandas as pd
import pytest

import probgram as pg

RNG = np.random.default_rng(0)
DOSE = np.tile([0.25, 0.5, 1, 2, 4, 8, 16], 6)
TABLE = pd.DataFrame({"dose": DOSE, "strain": np.repeat(list("ABCDEF"), 7), "sex": np.repeat(["F", "M"], 21)})
CURVE = DOSE / (2 + DOSE)
NOISY, KILLED = CURVE + RNG.normal(0, 0.02, 42), RNG.binomial(200, CURVE)
HAS_GAP = np.arange(42) == 3
LAW, SHAPE = "a*dose/(K + dose)", ["increasing(dose)", "y <= 0.885"]
CASES = {
    "trials, constraints": (LAW, KILLED, {"trials": 200, "constraints": SHAPE}),
    "trials, population": (LAW, KILLED, {"trials": 200, "groups": "strain", "varying": ["K"]}),
    "exposure, groups, gap": (LAW, np.where(HAS_GAP, np.nan, KILLED), {"exposure": 200, "groups": "sex"}),
    "population, constraints": (LAW, NOISY, {"groups": "strain", "varying": ["K"], "constraints": SHAPE}),
    "population, weights": (LAW, NOISY, {"groups": "strain", "sample_weight": 1 + HAS_GAP, "varying": ["a"]}),
    "x_sigma, constraints, gap": (
        LAW,
        np.where(HAS_GAP, np.nan, NOISY),
        {"x_sigma": {"dose": 0.02 * DOSE}, "constraints": SHAPE},
    ),
    "lognormal, groups": (LAW, NOISY, {"noise": "lognormal", "groups": "sex"}),
    "categorical, trials": (
        "dose/(K + d*(sex == 'M') + dose)",
        KILLED,
        {"trials": 200, "constraints": "y >= 0"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_combined_options_recover_the_curve(case, tmp_path):
    formula, y, options = CASES[case]
    pg.compare([formula, "a*dose**n"], TABLE, y, **options).save(tmp_path / "run.json")
    posterior = pg.load(tmp_path / "run.json")
    assert "K" in posterior.best.form and str(posterior)
    assert posterior.predict(TABLE) == pytest.approx(CURVE, abs=0.06)
    low, high = posterior.interval(TABLE)
    assert ((low < CURVE) & (high > CURVE) & (high - low < 0.4)).all()
    at = {"sex": "F"} if "sex" in formula else {}
    solutions = posterior.solve("dose", y=0.5, at=at)
    for estimate in solutions.values() if isinstance(solutions, dict) else [solutions]:
        low, high = estimate.interval(0.99)
        assert 1.3 < low < 2 < high < 3


def test_counts_of_a_new_group_include_the_spread_between_groups():
    midpoints = np.repeat([1.0, 1.5, 2.0, 2.5, 3.0, 4.0], 7)
    killed = RNG.binomial(500, DOSE / (midpoints + DOSE))
    equation = pg.fit("dose/(K + dose)", TABLE, killed, trials=500, groups="strain", varying=["K"])
    known_width, new_width = np.subtract(
        *equation.interval({"dose": [2, 2], "strain": ["C", "unseen"]})[::-1]
    )
    assert new_width > 3 * known_width
