import ctypes
import json
import re
import shutil
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sympy

import probgram as pg
from probgram.polynomial import export
from probgram.polynomial.fitting import PolynomialConfig, fit_classification_model, fit_regression_model

rng = np.random.default_rng(0)
raw = rng.normal(size=(150, 4))
signal = raw[:, 0] * raw[:, 1] + np.sin(raw[:, 2]) + 0.2 * rng.normal(size=150)
X = pd.DataFrame(
    raw * [1, 1e-3, 50, 0] + [1e6, 0, -20, 1], columns=["z1", "v [m/s]", "$\\lambda^$", "unused"]
)
NEW = X.mean() + 2 * (X[:20] - X.mean())  # partly outside the clipping limits


@pytest.fixture(scope="module", params=["number", "paper", "two classes", "three classes"])
def model(request):
    if "classes" in request.param:
        labels = np.digitize(signal, [0] if "two" in request.param else [-0.5, 0.5])
        return fit_classification_model(X, np.array(["a", "b", "c"])[labels], PolynomialConfig(max_nodes=5))
    return fit_regression_model(
        X, 1e4 + signal, PolynomialConfig("paper" if request.param == "paper" else "grow", 8)
    )


def predict_outputs(model):
    return model.predict_proba(NEW).T if model.classes else model.predict(NEW)[None]


def test_the_printed_steps_give_the_predictions(model):
    values = {f"c{i}": NEW[name].to_numpy() for i, name in enumerate(X)}
    text = (
        re.sub(r"\bz1(?=')|(?<=\()z1", "c0", str(model))
        .replace("`v [m/s]`", "c1")
        .replace("`$\\lambda^$`", "c2")
    )
    text = re.sub(r"score\((\w)\)", r"score_\1", text.replace("'", "_"))
    for name, formula, low, high in re.findall(r"^(\w+) = (.*?) +\[(.*), (.*)\]$", text, re.MULTILINE):
        values[name] = np.clip(eval(formula, values), float(low), float(high))
    if model.classes:
        odds = np.exp([values.get(f"score_{label}", 0) + np.zeros(len(NEW)) for label in model.classes])
    assert (odds / odds.sum(axis=0) if model.classes else values["y"][None]) == pytest.approx(
        predict_outputs(model), abs=0.02
    )


def test_python_code(model):
    namespace = {}
    exec(model.code("python"), namespace)
    assert np.atleast_2d(namespace["equation"](*NEW.to_numpy().T)) == pytest.approx(
        predict_outputs(model), abs=1e-7
    )


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_code(model, tmp_path):
    library = tmp_path / "model.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-lm"],
        input=model.code("c").encode(),
        check=True,
    )
    equation, results = ctypes.CDLL(library).equation, (ctypes.c_double * 3)()
    equation.restype = ctypes.c_double
    number = equation(*map(ctypes.c_double, NEW.iloc[0]), results)
    assert (results[: len(model.classes)] if model.classes else [number]) == pytest.approx(
        predict_outputs(model)[:, 0]
    )


def test_sympy_as_one_expression_and_as_steps(model):
    expressions = list(model.sympy().values()) if model.classes else [model.sympy()]
    computed = sympy.lambdify(list(map(sympy.Symbol, X)), expressions, "math")(*NEW.iloc[0])
    assert computed == pytest.approx(predict_outputs(model)[:, 0], abs=1e-4)
    values = {sympy.Symbol(name): sympy.Float(value) for name, value in NEW.iloc[0].items()}
    for name, value in model.sympy_steps():
        values[name] = value.xreplace(values)
    assert float(values[name]) == pytest.approx(predict_outputs(model)[-1, 0])


def test_oversized_expression_is_rejected(model, monkeypatch):
    monkeypatch.setattr(export, "MAX_EXPRESSION_LEAVES", 2)
    with pytest.raises(pg.InputError, match="sympy_steps"):
        model.sympy()


def test_save_and_load_round_trip(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = pg.load(tmp_path / "model.json")
    assert str(loaded) == str(model) and loaded.classes == model.classes
    assert np.array_equal(predict_outputs(loaded), predict_outputs(model))


@pytest.mark.parametrize("corruption", [{"inputs": [[0, 99]]}, {"inputs": []}, {"limits": [[0, None]]}])
def test_corrupt_tree_is_rejected(model, corruption, tmp_path):
    model.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["content"]["trees"][0] = {
        "inputs": [[0, 1]],
        "coefficients": [[1] * 6],
        "limits": [[0, 1]],
    } | corruption
    path.write_text(json.dumps(document))
    with pytest.raises(pg.InputError, match="damaged"):
        pg.load(path)


@pytest.mark.parametrize("classes", ["xy", ["x"], [[], []], ["x", "x"]])
def test_corrupt_classes_are_rejected(model, classes, tmp_path):
    model.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["content"]["classes"] = classes
    path.write_text(json.dumps(document))
    with pytest.raises(pg.InputError, match="two or more labels"):
        pg.load(path)


def test_new_rows_need_only_the_columns_used_in_any_order(model):
    assert "unused" not in model.used
    assert np.array_equal(model.predict(NEW[list(model.used[::-1])]), model.predict(NEW))


def test_plot_shows_column_names_as_plain_text(model):
    figure = model.plot()
    figure.canvas.draw()
    assert set(model.used) <= {text.get_text() for text in figure.axes[0].texts}
    plt.close(figure)
