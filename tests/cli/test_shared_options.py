"""A field that is added to a config class reaches every interface with no other edit."""

import subprocess
import sys

import pytest

from probgram.cli import main

# It runs in a new process, because the interfaces read the config classes when they are imported.
PROGRAM = """
import dataclasses
import inspect

import pytest
from sklearn.base import clone

import probgram as pg
from probgram import config


class OptionReceived(Exception):
    pass


def add_field(class_name, name, **metadata):
    def report_value(self):
        if hasattr(base, "__post_init__"):
            base.__post_init__(self)
        if getattr(self, name) is not None:
            raise OptionReceived(repr(getattr(self, name)))

    base = getattr(config, class_name)
    field = dataclasses.field(default=None, metadata={"type": "float", **metadata}, doc="A new option.")
    extended = dataclasses.make_dataclass(
        class_name, [(name, float, field)], bases=(base,), frozen=True,
        namespace={"__post_init__": report_value},
    )
    setattr(config, class_name, extended)


NAMES = {"ModelConfig": "new_model", "GrammarConfig": "new_prior", "RunConfig": "new_run"}
for class_name, name in NAMES.items():
    add_field(class_name, name)
add_field("ModelConfig", "new_rows", per_row=True)

from probgram.cli import main

X, y = {"x": [1, 2, 3, 4, 5, 6]}, [0, 0, 0, 1, 1, 1]
is_received = pytest.raises(OptionReceived, match="^2.5$")
for name in NAMES.values():
    for function in (pg.search, pg.rank, pg.sample):
        assert f"{name} : float, optional" in function.__doc__
        with is_received:
            function(X, y, **{name: 2.5})
        with is_received:
            main([function.__name__, "data.csv", "--" + name.replace("_", "-"), "2.5"])
    for estimator_type in (pg.SymbolicRegressor, pg.SymbolicClassifier):
        assert f"{name} : float, optional" in estimator_type.__doc__
        with is_received:
            clone(estimator_type().set_params(**{name: 2.5})).fit(X, y)
with is_received:
    main(["fit", "a*x", "data.csv", "--new-model", "2.5"])
for estimator in (pg.SymbolicRegressor(), pg.SymbolicClassifier()):
    assert "new_rows" in inspect.signature(estimator.fit).parameters.keys() - estimator.get_params().keys()
    with is_received:
        estimator.fit(X, y, new_rows=2.5)
"""


def test_new_config_field_reaches_functions_commands_and_estimators(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n1,2.1\n2,3.9\n3,6.2\n4,7.8\n5,10.1\n")
    process = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_help_shows_the_first_sentence_of_a_field_and_its_default(capsys):
    with pytest.raises(SystemExit):
        main(["search", "--help"])
    assert "--jobs N the number of cores; -1 is all (default: -1)" in " ".join(
        capsys.readouterr().out.split()
    )
