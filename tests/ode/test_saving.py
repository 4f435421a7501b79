"""`saved/ode/` holds one file of each kind, as the version of its day wrote it. Never rewrite them."""

import json
from pathlib import Path

import numpy as np
import pytest

import probgram as pg

SAVED = Path(__file__).parents[1] / "saved/ode"


def load_edited(result, path, edit):
    result.save(path)
    document = json.loads(path.read_text())
    edit(document["content"])
    path.write_text(json.dumps(document))
    return pg.load(path)


@pytest.mark.parametrize("name", ["decay", "absorption", "driven", "oscillator", "dated", "segmented"])
def test_system_round_trips(name, request, tmp_path):
    system = request.getfixturevalue(name)
    system.save(tmp_path / "first.json")
    loaded = pg.load(tmp_path / "first.json")
    assert type(loaded) is pg.OdeSystem and loaded.summary() == system.summary()
    np.testing.assert_allclose(loaded.interval([1.5, 8]), system.interval([1.5, 8]), rtol=1e-9)
    loaded.save(tmp_path / "second.json")
    text = (tmp_path / "second.json").read_text()
    assert text == (tmp_path / "first.json").read_text()
    json.loads(text, parse_constant=lambda literal: pytest.fail(f"{literal} is not JSON"))


def test_posterior_round_trips(decay_posterior, tmp_path):
    decay_posterior.save(tmp_path / "run.json")
    loaded = pg.load(tmp_path / "run.json")
    assert type(loaded) is pg.OdePosterior and str(loaded) == str(decay_posterior)
    assert loaded.derive("k").interval() == pytest.approx(decay_posterior.derive("k").interval())


def test_saved_system_of_format_3_opens():
    system = pg.load(SAVED / "system.json")
    assert system.form == "G' = -ka*G; C' = ka*G - ke*C" and system.bounds == {"ka": (0.5, np.inf)}
    assert str(system.constants["ke"]) == "0.2484 ± 0.0012"
    expected = 6 / 0.75 * (np.exp(-0.5) - np.exp(-2))  # the law's own value
    assert system.simulate(["2024-01-03"], group="b")["C"].item() == pytest.approx(expected, abs=0.02)


def test_saved_posterior_of_format_3_opens():
    posterior = pg.load(SAVED / "posterior.json")
    assert [system.form for system in posterior] == ["x' = -k*x", "x' = -k*x**n"]
    assert str(posterior.best.constants["k"]) == "0.3031 ± 0.0014"
    assert posterior.derive("x(t=5)").value == pytest.approx(8 * np.exp(-1.5), abs=0.05)


def test_constants_saved_in_another_order_keep_their_errors(absorption, tmp_path):
    def reverse_constants(content):
        for key in ("constants", "prior_scales", "normal_matrix"):
            content["system"][key] = np.flip(content["system"][key]).tolist()

    loaded = load_edited(absorption, tmp_path / "run.json", reverse_constants)
    assert loaded.constants == absorption.constants


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("system", "lanes", [[0, 10**6]]),
        ("system", "lanes", [[-1, 12]]),
        ("system", "lanes", [[0, 10**30]]),
        ("system", "starts", [[1, 2]]),
        ("system", "formulas", {"x": [[1.0, {"column": "z", "power": 1.0}]]}),
        ("system", "formulas", {"x": "__import__('os')"}),
        ("system", "formulas", {}),
        ("system", "noise", "labels"),
        ("system", "sigmas", [-1]),
        ("system", "probability", 2),
        ("system", "verdict", {"status": '"><script>', "reason": ""}),
        ("system", "normal_matrix", [[1, 0], [0, "NaN"]]),
        ("series", "times", list(range(12, 0, -1))),
        ("series", "codes", [1] * 12),
        ("series", "inputs", {"u": [1]}),
        ("series", "observations", {}),
        ("series", "origin", "yesterday"),
    ],
)
def test_damaged_file_is_reported(decay, tmp_path, part, key, value):
    with pytest.raises(pg.InputError, match="is damaged"):
        load_edited(decay, tmp_path / "run.json", lambda content: content[part].update({key: value}))
