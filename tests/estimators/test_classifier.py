import pickle

import numpy as np
import pandas as pd
import pytest

import probgram as pg

RNG = np.random.default_rng(0)
X = RNG.uniform(-1.5, 1.5, (500, 2))
NEW = RNG.uniform(-1.5, 1.5, (5000, 2))
FLIPPED = RNG.permutation(500) < 25


def test_circle_and_label_noise_rate_are_recovered():
    labels = np.where(((X**2).sum(axis=1) < 1) ^ FLIPPED, "inside", "beyond")
    model = pg.SymbolicClassifier(n_jobs=1).fit(X, labels)
    angles = np.linspace(0, 2 * np.pi, 60)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    assert set(model.predict(0.97 * circle)) == {"inside"} and set(model.predict(1.03 * circle)) == {"beyond"}
    low, high = model.outlier_rate_.interval(0.9)
    assert 0.02 < low < 0.05 < high < 0.09
    assert model.predict_proba([[0, 0]])[0] == pytest.approx([0.05, 0.95], abs=0.015)
    assert model.posterior_.verdict.status != "approximate"
    assert "of the labels are wrong" in str(model.posterior_)
    assert (pickle.loads(pickle.dumps(model)).predict(NEW) == model.predict(NEW)).all()


def test_three_classes_with_named_columns():
    def assign_labels(rows):
        return np.array([7, -1, 3])[np.digitize(rows[:, 0], [-0.5, 0.5])]

    labels = assign_labels(X)
    labels[FLIPPED] = [RNG.choice([other for other in (7, -1, 3) if other != own]) for own in labels[FLIPPED]]
    model = pg.SymbolicClassifier(n_jobs=1, functions=[]).fit(pd.DataFrame(X, columns=["u", "v"]), labels)
    new = pd.DataFrame(NEW, columns=["u", "v"])
    assert model.score(new, assign_labels(NEW)) > 0.98
    assert model.predict_proba(new).sum(axis=1) == pytest.approx(1)
    assert list(model.posteriors_) == [-1, 3, 7]
    assert model.outlier_rate_.value == pytest.approx(0.05, abs=0.015)
    with pytest.raises(AttributeError, match="posteriors_"):
        _ = model.posterior_


def test_undefined_equation_predicts_class_frequencies():
    x = np.geomspace(1e-3, 1e3, 300)[:, None]
    labels = RNG.random(300) < x[:, 0] / (1 + x[:, 0])
    model = pg.SymbolicClassifier(n_jobs=1).fit(x, labels)
    assert np.isnan(model.posterior_.best.predict([[-1.0]])).all()
    assert model.predict_proba([[-1.0]])[0, 1] == pytest.approx(labels.mean(), abs=0.02)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a"] * 4, "only one class"), ([1, 0, np.nan, 1], "row 3"), ([0.1, 0.7, 2.2, 0.3], "continuous")],
)
def test_invalid_labels_are_rejected(labels, message):
    with pytest.raises(ValueError, match=message):
        pg.SymbolicClassifier(missing="error").fit(X[:4], labels)
