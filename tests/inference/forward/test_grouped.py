import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import probgram as pg

S = np.tile([0.1, 0.2, 0.5, 1, 2, 5, 10, 20], 3)
CODES = np.repeat([0, 1, 2], 8)
GROUP_VALUES = np.array([2.2, 3.1, 5.3])[CODES]
NOISE = np.random.default_rng(0).normal(0, 0.03, len(S))
TABLE = pd.DataFrame(
    {"S": S, "enzyme": np.array(["wild", "A", "B"])[CODES], "v": GROUP_VALUES * S / (1.2 + S) + NOISE}
)
EXTRAPOLATION_ROWS = {"S": [0.01, 3, 1000], "group": [0, 1, 2]}
LAW = "Vmax*S/(Km + S)"


def get_varying_names(equation):
    return {name.partition("[")[0] for name in equation.constants if "[" in name}


@pytest.mark.parametrize(
    ("vmax", "km", "expected"),
    [
        (3.0, 1.2, set()),
        (GROUP_VALUES, 1.2, {"Vmax"}),
        (3.0, GROUP_VALUES, {"Km"}),
        (GROUP_VALUES, 9 / GROUP_VALUES, {"Vmax", "Km"}),
    ],
)
def test_evidence_selects_which_constants_vary_by_group(vmax, km, expected):
    assert get_varying_names(pg.fit(LAW, {"S": S}, vmax * S / (km + S) + NOISE, groups=CODES)) == expected


def test_joint_fit_matches_scipy_curve_fit():
    expected, covariance = curve_fit(
        lambda s, km, *vmax: np.array(vmax)[CODES] * s / (km + s), S, TABLE.v, [1] * 4
    )
    constants = pg.fit(LAW, TABLE, TABLE.v, groups="enzyme").constants
    assert list(constants) == ["Km", "Vmax[wild]", "Vmax[A]", "Vmax[B]"]
    assert [c.value for c in constants.values()] == pytest.approx(expected, rel=1e-5)
    assert [c.error for c in constants.values()] == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-4)


def test_small_differences_among_many_groups_are_detected():
    rng, codes = np.random.default_rng(1), np.arange(240) % 30
    x = rng.uniform(1, 10, 240)
    y = 5 * x + rng.normal(0, 0.25, 30)[codes] + rng.normal(0, 0.3, 240)
    assert get_varying_names(pg.fit("a*x + b", {"x": x}, y, groups=codes)) == {"b"}


def test_disjoint_peaks_are_located_in_each_group():
    x, codes = np.tile(np.linspace(0, 100, 60), 3), np.repeat([0, 1, 2], 60)
    y = 2 * np.exp(-((x - np.array([15, 50, 85])[codes]) ** 2) / 18) + np.random.default_rng(2).normal(
        0, 0.02, 180
    )
    fit = pg.fit("a*exp(-(x - m)^2/(2*s^2))", {"x": x}, y, groups=codes)
    assert get_varying_names(fit) == {"m"}
    assert [fit.constants[f"m[{code}]"].value for code in range(3)] == pytest.approx([15, 50, 85], abs=0.1)


def test_predict_requires_known_group_label():
    fit = pg.fit(LAW, TABLE, TABLE.v, groups=TABLE.enzyme)
    assert fit.predict(TABLE) == pytest.approx(TABLE.v, abs=0.1)
    assert fit.predict({"S": [1.2, 1e9], "enzyme": "B"}) == pytest.approx([2.65, 5.3], abs=0.06)
    with pytest.raises(pg.InputError, match="needs the column 'enzyme'"):
        fit.predict({"S": [1.0]})
    with pytest.raises(pg.InputError, match=r"no group 'wilde'\. Did you mean 'wild'"):
        fit.predict({"S": [1.0], "enzyme": ["wilde"]})


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], "2 labels for 24 rows"),
        (np.arange(24), "one row each"),
        ([1.0] * 23 + [np.nan], "row 24"),
        ("enzime", "Did you mean"),
    ],
)
def test_invalid_groups_raise_input_error(groups, message):
    with pytest.raises(pg.InputError, match=message):
        pg.fit(LAW, TABLE, TABLE.v, groups=groups, missing="error")


@pytest.mark.parametrize(
    ("vmax", "km", "varying_name"), [(GROUP_VALUES, 1.2, "Vmax"), (3.7, GROUP_VALUES / 2, "Km")]
)
def test_search_recovers_law_and_varying_constant(vmax, km, varying_name):
    posterior = pg.search({"S": S}, vmax * S / (km + S) + NOISE, groups=CODES, n_jobs=1)
    reference = pg.fit(LAW, {"S": S}, vmax * S / (km + S) + NOISE, groups=CODES)
    equation = next(
        eq
        for eq in posterior
        if eq.predict(EXTRAPOLATION_ROWS) == pytest.approx(reference.predict(EXTRAPOLATION_ROWS), rel=1e-4)
    )
    assert equation.probability > 0.3
    assert get_varying_names(equation) == {varying_name}
    assert list(posterior.inclusion) == ["S"]


def test_search_uses_input_that_is_constant_within_groups():
    rng, codes = np.random.default_rng(3), np.arange(60) % 6
    X = {"x": rng.uniform(1, 5, 60), "T": np.array([1.0, 2, 3, 5, 7, 9])[codes]}
    best = pg.search(X, 1.37 * X["x"] * X["T"] + rng.normal(0, 0.05, 60), groups=codes, n_jobs=1).best
    assert (best.form, get_varying_names(best)) == ("c1*T*x", set())


def test_grouped_posterior_round_trips_through_save_and_load(tmp_path):
    units = {"S": "mM", "v": "µM/s"}
    posterior = pg.compare(
        [LAW, "a*S"], TABLE, TABLE.v, bounds={"Km": (1.3, 9)}, groups="enzyme", units=units
    )
    posterior.save(tmp_path / "run.json")
    loaded = pg.load(tmp_path / "run.json")
    assert str(loaded) == str(posterior)
    assert loaded.best.constants == posterior.best.constants
    assert loaded.best.latex() == posterior.best.latex()
    assert np.array_equal(loaded.interval(TABLE), posterior.interval(TABLE))


@pytest.mark.parametrize(
    ("engine", "options"),
    [(pg.rank, {"max_size": 7, "functions": []}), (pg.sample, {"draws": 150, "chains": 2})],
)
def test_rank_and_sample_recover_grouped_law(engine, options):
    best = engine({"S": S}, 3.7 * S / (GROUP_VALUES / 2 + S) + NOISE, groups=CODES, n_jobs=1, **options).best
    assert (best.form, get_varying_names(best)) == ("Vmax*S/(Km + S)", {"Km"})
