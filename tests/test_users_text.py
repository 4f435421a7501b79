"""A user's text is never executed, and is escaped in every output format."""

import csv
import html
import io
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib import pyplot

import probgram as pg
from probgram.cli import main
from probgram.expression.tokens import add_backticks

NAMES = ["<script>", "=1+1", r"x_{\input}", "*/", r"$\input{x}$"]


@pytest.fixture(scope="module")
def compiled_sources():
    """All source that Python compiles from now on. Every eval, exec and lambdify passes through here."""
    sources, is_recording = [], True

    def record_source(event, arguments):
        if is_recording and event == "compile":
            sources.append(arguments[0])

    sys.addaudithook(record_source)
    yield sources
    is_recording = False


def contains_canary(sources):
    return any(b"canary" in source for source in sources if isinstance(source, bytes))


def test_audit_hook_records_compiled_source(compiled_sources):
    compiled_sources.clear()
    sympy.lambdify([], sympy.Symbol("canary"))
    assert contains_canary(compiled_sources)


@pytest.mark.parametrize("payload", ["canary", "canary(1)", "open('canary', 'w')", "0\nopen('canary', 'w')#"])
def test_user_text_is_never_compiled(payload, compiled_sources, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled_sources.clear()
    x = np.linspace(1, 2, 12)
    X, y = {payload: x}, pd.Series(2 * x + np.cos(9 * x) / 50, name=f"{payload} 2")
    result = pg.compare([f"a*{add_backticks(payload)}", f"{add_backticks(payload)}**n"], X, y)
    result.report("report.html")
    result.save("run.json")
    best = pg.load("run.json").best
    assert best.sympy().free_symbols == {sympy.Symbol(payload)}
    np.testing.assert_allclose(best.jax()(X), best.predict(X), rtol=1e-5)

    document = json.loads((tmp_path / "run.json").read_text())
    call = {"function": f"f(u) = {payload}", "of": [[[1]]], "power": 1}
    document["content"]["equations"][0]["formula"] = [[1, call]]
    (tmp_path / "run.json").write_text(json.dumps(document))
    for action in (
        lambda: pg.load("run.json"),
        lambda: pg.fit(payload + " + w", {"x": x}, y),
        lambda: pg.Grammar.from_text(f"E -> {payload} + E", names=["x"]),
        lambda: pg.Grammar.scientific(["x"], [f"f(u) = u + {payload}"]),
        lambda: pg.fit("a*x", {"x": x}, y, units={"x": payload}),
    ):
        with pytest.raises(pg.InputError):
            action()
    assert not contains_canary(compiled_sources) and not (tmp_path / "canary").exists()

    namespace = {}
    exec(best.code("python"), namespace)
    np.testing.assert_allclose(namespace["equation"](x), best.predict(X))
    assert not (tmp_path / "canary").exists()


@pytest.fixture(scope="module", params=NAMES)
def named_fit(request):
    """A name, and a table that has it as an input, and within its target, its groups and their labels."""
    name, x = request.param, np.tile(np.linspace(1, 2, 10), 2)
    y = np.repeat([2, 3], 10) * x + np.cos(9 * x) / 50
    table = pd.DataFrame({name: x, f"{name} g": np.repeat([f"{name} 1", "plain"], 10), f"{name} y": y})
    return name, table, pg.fit(f"a*{add_backticks(name)}", table, table[f"{name} y"], groups=f"{name} g")


class PageParser(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_column_name_is_escaped_in_report(named_fit, tmp_path):
    name, table, equation = named_fit
    polynomial = pg.PolynomialTreeRegressor(max_nodes=2).fit(table[[name]], table[f"{name} y"]).model_
    for result in (equation, polynomial):
        result.report(tmp_path / "report.html")
        page = PageParser((tmp_path / "report.html").read_text(encoding="utf-8"))
        assert f"for {name} y" in page.text and "script" not in page.tags


def test_column_name_is_escaped_in_plot(named_fit):
    name, _, equation = named_fit
    svg = io.StringIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        equation.plot().savefig(svg, format="svg")
        pyplot.close()
        for label in (name, f"{name} y"):
            assert f">{html.escape(label)}</text>" in svg.getvalue()
        assert f">{html.escape(name)} 1: " in svg.getvalue()  # a group, before its constants


def test_column_name_is_escaped_in_csv_and_spreadsheet_output(named_fit, tmp_path, capsys):
    name, table, equation = named_fit
    equation.save(tmp_path / "run.json")
    table.to_csv(tmp_path / "new.csv", index=False)
    assert main(["predict", str(tmp_path / "run.json"), str(tmp_path / "new.csv")]) == 0
    header, first, *_ = csv.reader(io.StringIO(capsys.readouterr().out))
    prefix = "'" if name.startswith("=") else ""
    assert (header[0], first[1]) == (prefix + name, f"{prefix}{name} 1")
    assert name not in equation.code("spreadsheet")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_column_name_is_escaped_in_c_comment(named_fit):
    name, _, equation = named_fit
    source = equation.code("c").removeprefix("#include <math.h>")
    options = {"input": source, "capture_output": True, "text": True, "check": True}
    subprocess.run(["cc", "-Wall", "-Werror", "-fsyntax-only", "-xc", "-"], **options)
    assert (
        repr(name) in source and name not in subprocess.run(["cc", "-E", "-P", "-xc", "-"], **options).stdout
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_column_name_is_escaped_in_latex(named_fit, tmp_path):
    input_macro = r"\def\input{\errmessage{ran}}"
    latex = named_fit[2]._repr_latex_()
    body = rf"\documentclass{{article}}\begin{{document}}{{{input_macro} {latex}}}\end{{document}}"
    (tmp_path / "page.tex").write_text(body)
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "page.tex"]
    subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, check=True)


@pytest.mark.parametrize("name", ["sin", "cos", "exp", "log", "pow", "abs"])
def test_column_named_like_function_gives_same_predictions(name):
    x = np.linspace(0.5, 4, 100)
    y = 2.3 * x**1.5 + 1.4 + np.random.default_rng(0).normal(0, 0.01, 100)
    for run in (
        lambda name: pg.search({name: x}, y, seed=0, n_jobs=1).best,
        lambda name: pg.fit(f"a*`{name}`**b + c", {name: x}, y),
    ):
        np.testing.assert_allclose(run(name).predict(x[:, None]), run("x").predict(x[:, None]), rtol=1e-5)
