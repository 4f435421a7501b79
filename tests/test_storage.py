"""`saved/` holds one file of each kind, as the version of its day wrote it. Add to them; never rewrite them.

For a new kind, add it to KINDS and run this file, which saves it and records what it predicts.
"""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probgram as pg
from probgram.export.summary import build_json_summary
from probgram.runtime import files

SAVED = Path(__file__).with_name("saved")
RECORDED = SAVED.with_name("saved_predictions.json")
NEW_ROWS = {"S": [1.5, 6.0], "enzyme": ["wild", "wild"], "day": [1, 1]}
X = pd.DataFrame({"S": np.linspace(0.5, 8, 24).round(2)})
RATE = (3 * X.S / (1.5 + X.S) + np.random.default_rng(0).normal(0, 0.01, 24)).round(3).rename("rate")
SPEED = pd.Series(np.where(RATE > 2, "fast", "slow"), name="speed")
LAW, HILL = "Vmax*S/(Km + S)", "hill(u) = u/(1 + u)"
RULES = "E -> c*S | c*S/(c + S) | c*S^c"
SEARCH = {"max_size": 8, "seed": 0, "n_jobs": 1}
SUBJECTS = X.assign(enzyme=["wild", "mutant"] * 12, day=[1, 2, 3] * 8)
SUBJECT_FACTORS = np.tile([1.0, 0.8, 1.3, 0.9, 1.1, 0.7], 4)
KINDS = {
    "search": lambda: pg.search(X, RATE, **SEARCH),
    "include": lambda: pg.search(X, RATE, include=[LAW], **SEARCH),
    "own_function": lambda: pg.search(X, RATE, functions=["log", HILL], **SEARCH),
    "rank": lambda: pg.rank(X, RATE, grammar=pg.Grammar.from_text(RULES, ["S"]), count=3),
    "sample": lambda: pg.sample(X, RATE, draws=20, chains=2, **SEARCH),
    "posterior": lambda: pg.compare([LAW, "a*S**b", "a*S"], X, RATE),
    "equation": lambda: pg.fit(LAW, X, RATE),
    "sigma": lambda: pg.fit(LAW, X, RATE, sigma=0.01, noise="robust"),
    "units": lambda: pg.fit(LAW, X, RATE, units={"S": "mM", "rate": "umol/min"}),
    "groups": lambda: pg.fit(LAW, X.assign(enzyme=["wild", "mutant"] * 12), RATE, groups="enzyme"),
    "labels": lambda: pg.SymbolicClassifier(max_size=3, random_state=0, n_jobs=1).fit(X, SPEED).posterior_,
    "standard_curve": lambda: pg.search(X, RATE, max_size=7, n_jobs=1),
    "constraints": lambda: pg.compare([LAW, "a*S**b + c"], X, RATE, constraints=["y(S=0) == 0", "y <= 2.5"]),
    "input_errors": lambda: pg.fit(LAW, X, RATE, x_sigma={"S": 0.02}, sample_weight=[1, 2] * 12),
    "exposure": lambda: pg.fit(LAW, X, (RATE * 900).round(), exposure=900, noise="negative_binomial"),
    "lognormal": lambda: pg.fit(LAW, X, RATE, noise="lognormal"),
    "population": lambda: pg.fit(
        LAW, SUBJECTS, RATE * SUBJECT_FACTORS, groups=["enzyme", "day"], varying=["Vmax"]
    ),
    "categorical": lambda: pg.fit(
        "(V + d*(enzyme == 'wild'))*S/(Km + S)", X.assign(enzyme=["wild", "mutant", None] * 8), RATE
    ),
    "targets": lambda: pg.fit(LAW, X, {"rate": RATE, "repeat": RATE + 0.01}),
    "polynomial": lambda: pg.PolynomialTreeRegressor(max_nodes=3).fit(X, RATE).model_,
    "polynomial_classes": lambda: pg.PolynomialTreeClassifier(max_nodes=3).fit(X, SPEED).model_,
}


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda literal: pytest.fail(f"{literal} is not JSON"))


def save_and_load(result, directory):
    result.save(directory / "run.json")
    parse_strict_json((directory / "run.json").read_text())
    return pg.load(directory / "run.json")


def predict_new_rows(result):
    return (result.predict_proba if getattr(result, "classes", None) else result.predict)(NEW_ROWS)


def assert_contains(new, old):
    """All that is in the old document is in the new one."""
    if isinstance(old, dict):
        for key in old.keys() - {"version"}:
            assert_contains(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_contains(*pair)
    else:
        assert new == old


@pytest.mark.parametrize("kind", KINDS)
def test_saved_fixtures_round_trip_and_predict_recorded_values(kind, tmp_path):
    result = pg.load(path := SAVED / f"{kind}.json")
    np.testing.assert_allclose(predict_new_rows(result), json.loads(RECORDED.read_text())[kind], rtol=1e-12)
    if "labels" not in kind and "classes" not in kind:
        assert np.abs(predict_new_rows(result).T - [1.5, 2.4]).max() < 0.1  # the law's own values
    result.save(tmp_path / "again.json")
    assert_contains(json.loads((tmp_path / "again.json").read_text()), json.loads(path.read_text()))
    assert str(result)


def test_fixtures_match_their_kinds():
    assert {path.stem for path in SAVED.glob("*.json")} == set(KINDS)
    opened = {kind: pg.load(SAVED / f"{kind}.json") for kind in KINDS}
    assert "hill(" in opened["own_function"].best.form
    assert LAW in [equation.form for equation in opened["include"]]
    assert opened["units"].constants["Km"].unit == "mM"
    assert "Vmax[wild]" in opened["groups"].constants
    assert opened["labels"].noise.kind == "labels"
    assert opened["standard_curve"].best.name == "Michaelis-Menten"
    assert opened["sigma"].noise.is_known
    assert str(opened["sample"].chains) in opened["sample"].notes
    assert opened["polynomial_classes"].predict(NEW_ROWS).tolist() == ["slow", "fast"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("law", [LAW, "a*S**b + d*exp(-k*S)"])
@pytest.mark.parametrize(("per_x", "per_y"), [(1, 1e-300), (1, 1e300), (1e300, 1e-3), (1e-300, 1), (1, 0)])
def test_fit_to_extreme_numbers_round_trips(law, per_x, per_y, tmp_path):
    equation = pg.fit(law, X * per_x, RATE * per_y)
    assert save_and_load(equation, tmp_path).summary() == equation.summary()


def test_infinite_bounds_are_strict_json_and_bare_literals_still_load(tmp_path):
    equation = pg.fit(LAW, X, RATE, bounds={"Km": (0, None), "Vmax": (None, 9)})
    expected = {"Km": (0, math.inf), "Vmax": (-math.inf, 9)}
    assert save_and_load(equation, tmp_path).fit.bounds == expected
    text, literal_count = re.subn(r'"(-?Infinity)"', r"\1", (tmp_path / "run.json").read_text())
    assert literal_count == 2
    (tmp_path / "earlier.json").write_text(text)
    assert pg.load(tmp_path / "earlier.json").fit.bounds == expected


@pytest.mark.parametrize("number", [math.inf, -math.inf, math.nan])
def test_non_finite_statistics_round_trip_as_strict_json(number, tmp_path):
    posterior = pg.load(SAVED / "sample.json")
    posterior.chains.accepted[0, 0] = number
    candidate = replace(posterior.best.candidate, log_prior=number)
    equations = [replace(posterior.best, candidate=candidate), *posterior.equations[1:]]
    posterior = replace(posterior, equations=equations, chains=replace(posterior.chains, r_hat=number))
    loaded = save_and_load(posterior, tmp_path)
    np.testing.assert_equal([loaded.best.log_prior, loaded.chains.r_hat], [number, number])
    np.testing.assert_equal(loaded.chains.accepted, posterior.chains.accepted)
    assert parse_strict_json(json.dumps(build_json_summary(posterior)))["equations"][0]["log_prior"] is None
    model = replace(pg.load(SAVED / "polynomial.json"), held_out_score=number)
    np.testing.assert_equal(save_and_load(model, tmp_path).held_out_score, number)


def test_constants_saved_in_another_order_keep_their_errors(tmp_path):
    equation = pg.fit(LAW, X, RATE, noise="constant")
    equation.save(tmp_path / "run.json")
    document = json.loads((tmp_path / "run.json").read_text())
    stored = document["content"]["equation"]
    stored.update({name: np.flip(stored[name]).tolist() for name in ("constants", "unit", "normal")})
    (tmp_path / "run.json").write_text(json.dumps(document))
    for name, estimate in pg.load(tmp_path / "run.json").constants.items():
        assert estimate.error == pytest.approx(equation.constants[name].error)


@pytest.mark.parametrize("change", [{"version": files.VERSION + 1}, {"kind": "hologram"}])
def test_a_file_from_a_later_version_asks_for_an_upgrade(change, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(json.loads((SAVED / "equation.json").read_text()) | change))
    with pytest.raises(pg.InputError, match="Upgrade"):
        pg.load(tmp_path / "run.json")


if __name__ == "__main__":
    recorded = json.loads(RECORDED.read_text())
    for kind in [kind for kind in KINDS if kind not in recorded]:
        if not (path := SAVED / f"{kind}.json").exists():
            KINDS[kind]().save(path)
        recorded[kind] = predict_new_rows(pg.load(path)).tolist()
    RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")
