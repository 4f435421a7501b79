import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_enzyme_kinetics_recovers_constants_and_units():
    namespace = run_example("enzyme_kinetics")
    constants = namespace["fit"].constants
    truth = {"Km": 0.84, "Vmax[wild type]": 12.7, "Vmax[K41A]": 7.3, "Vmax[D88N]": 21.4}
    assert list(constants) == list(truth)
    assert all(
        abs(constants[name].value - value) < 2 * constants[name].error for name, value in truth.items()
    )
    assert (constants["Km"].unit, constants["Vmax[K41A]"].unit) == ("mM", "µM/min")
    assert namespace["comparison"].best.form == namespace["posterior"].best.form == "Vmax*S/(Km + S)"
    assert namespace["posterior"].verdict.status == "decided"


def test_pipe_friction_verdict_is_approximate():
    namespace = run_example("pipe_friction")
    assert namespace["posterior"].verdict.status == "approximate"
    assert namespace["posterior"].predict(namespace["X_test"]) == pytest.approx(namespace["y_test"], rel=0.25)


def test_rate_law_verdict_is_approximate_after_smoothing():
    namespace = run_example("rate_law")
    assert namespace["differenced"].best.form == "c1*c**2"
    assert namespace["differenced"].best.constants["c1"].value == pytest.approx(-0.13, abs=0.008)
    assert namespace["smoothed"].verdict.status == "approximate"


def test_exact_ranking_recovers_power_law_and_noise():
    post = run_example("exact_ranking")["post"]
    low, high = post.noise.sigma.interval(0.9)
    assert post.best.form == "c1*length**c2" and post.inclusion["mass"] < 0.1 and low < 0.02 < high


def test_sampling_recovers_exponential_law():
    post = run_example("sampling_a_large_space")["post"]
    assert post.best.form == "A*exp(k*acid*t)"
    assert post.inclusion["stirring"] < 0.01


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_noise_diagnostics_select_relative_noise(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    assert run_example("diagnosing_noise")["post"].noise.kind == "relative"
    plt.close("all")
    comparison = capsys.readouterr().out.rpartition("rank")[2]
    assert comparison.index("relative") < comparison.index("constant")
    assert (tmp_path / "trace.png").stat().st_size > 10_000


def test_epidemic_recovers_the_reproduction_number():
    namespace = run_example("epidemic")
    low, high = namespace["reproduction_number"].interval(0.95)
    assert namespace["system"].equations["S"].form == "-b*I*S/1200" and low < 2.5 < high < low + 0.5


def test_reaction_network_recovers_both_rate_laws():
    namespace = run_example("reaction_network")
    assert namespace["post"].best.form == "A' = -c1*A; B' = c1*A - c2*B**2"
    assert namespace["batch"].y[:, -1] @ [1, 1, 2] == pytest.approx(24)
