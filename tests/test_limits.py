"""Input over a limit of docs/limits.md raises InputError in a process with a low memory limit."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import probgram as pg
from probgram.export.symbolic import to_sympy
from probgram.expression.parser import parse_formula

MEMORY_HEADROOM = 300 * 2**20  # bytes
X, Y = {"x": np.linspace(0.5, 0.9, 20)}, np.cos(np.arange(20.0))
EQUATION = json.loads((Path(__file__).with_name("saved") / "equation.json").read_text())


def nest_pattern(pattern, depth):
    return pattern.format(nest_pattern(pattern, depth - 1)) if depth else "x"


def make_text_writer(content, name="table.csv"):
    def write(directory):
        (directory / name).write_text(content())
        return directory / name

    return write


def make_sparse_file_writer(name):
    def write(directory):
        with (directory / name).open("wb") as file:
            file.truncate(2**30 + 1)
        return directory / name

    return write


def make_workbook_writer(cell, value="note"):
    def write(directory):
        book = openpyxl.Workbook()
        for row in (["x", "y"], [1, 2], [3, 4]):
            book.active.append(row)
        book.active[cell].value, book.active[cell].number_format = value, "0.0"
        book.save(directory / "table.xlsx")
        return directory / "table.xlsx"

    return write


def write_oversized_workbook(directory):
    with zipfile.ZipFile(path := make_workbook_writer("C1")(directory), "a") as archive:
        archive.writestr("xl/worksheets/sheet2.xml", "")
        archive.infolist()[-1].file_size = 2**31 - 1
    return path


def write_oversized_parquet(directory):
    pd.DataFrame({"x": np.zeros(5_000_001, np.int8)}).to_parquet(directory / "table.parquet")
    return directory / "table.parquet"


def make_saved_formula_writer(formula):
    content = EQUATION["content"] | {"equation": EQUATION["content"]["equation"] | {"formula": "?"}}
    return make_text_writer(
        lambda: json.dumps(EQUATION | {"content": content}).replace('"?"', formula), "run.json"
    )


def fit_formula(text):
    return pg.fit(text, X, Y)


def rank_formulas(max_size):
    return pg.rank(X, Y, max_size=max_size, n_jobs=1)


def export_to_sympy(text):
    return to_sympy(parse_formula(text, X, pg.Grammar.scientific(X, ["f(u) = u*sin(u)"]).functions))


parse_grammar = pg.Grammar.from_text
POWERS_OF_S = json.dumps([[{"free": 1}, {"column": "S", "power": n}] for n in range(1, 20_000)])
# The function under test, its argument or a function that writes it to a directory, and the expected message.
CASES = {
    "long formula": (fit_formula, "x + " * 3000 + "x", "limit is 10,000"),
    "many names": (fit_formula, "x+" * 1000 + "x", "limit of 1,000"),
    "many constants": (fit_formula, "+".join(f"c{n}*x^{n}" for n in range(61)), "limit is 60"),
    "deep formula": (fit_formula, nest_pattern("sin({})", 51), "more than 50 deep"),
    "deeper formula": (fit_formula, "(" * 4000 + "x" + ")" * 4000, "more than 50 deep"),
    "signs": (fit_formula, "-" * 9000 + "x", "more than 50 deep"),
    "power tower": (fit_formula, "x*9^9^9^9", "1e-308 to 1e308"),
    "huge numeral": (fit_formula, "x*1e" + "9" * 5000, "1e-308 to 1e308"),
    "huge power": (fit_formula, "(2*x)^1e15", "1e-308 to 1e308"),
    "doubling function": (export_to_sympy, nest_pattern("f({})", 40), "limit of 5,000"),
    "long grammar": (parse_grammar, "E -> x" + " | x" * 5000, "limit is 20,000"),
    "long production": (parse_grammar, "E -> x" + " + x" * 50, "1 to 100"),
    "many symbols": (parse_grammar, "\n".join(f"S{n} -> x" for n in range(101)), "limit is 100"),
    "many operations": (parse_grammar, "E -> x" + " Op x" * 40 + "; Op -> + | *", "limit of 2,000"),
    "tiny weight": (parse_grammar, "E -> E*x [1e99] | x [1e-99]", "limit of 1e-09"),
    "max_size": (rank_formulas, 10**9, "limit of 200"),
    "large space": (rank_formulas, 200, "limit is 5,000,000"),
    "large file": (pg.read_table, make_sparse_file_writer("table.csv"), "limit is 1 GB"),
    "many rows": (pg.read_table, make_text_writer(lambda: "1,2\n" * 5_000_002), "limit is 5,000,000"),
    "many columns": (pg.read_table, make_text_writer(lambda: ("1," * 16_384 + "1\n") * 3), "limit is 16,384"),
    "many cells": (
        pg.read_table,
        make_text_writer(lambda: ("1," * 9 + "1\n") * 2_500_002),
        "limit is 25,000,000",
    ),
    "long line": (pg.read_table, make_text_writer(lambda: "1," * 10**7), "limit of 1,000,000"),
    "insufficient memory": (
        pg.read_table,
        make_text_writer(lambda: "12,34\n" * 2_000_000),
        "does not fit in the memory",
    ),
    "distant cell": (pg.read_table, make_workbook_writer("CQ1048576"), "limit is 25,000,000"),
    "last cell": (pg.read_table, make_workbook_writer("XFD1048576"), "limit is 25,000,000"),
    "oversized workbook": (pg.read_table, write_oversized_workbook, "limit is 1 GB"),
    "parquet": (pg.read_table, write_oversized_parquet, "limit is 5,000,000"),
    "large result": (pg.load, make_sparse_file_writer("run.json"), "1 GB"),
    "deep JSON": (pg.load, make_text_writer(lambda: "[" * 10**6, "run.json"), "damaged"),
    "long JSON list": (pg.load, make_text_writer(lambda: "[" + "0," * 4 * 10**7, "run.json"), "does not fit"),
    "empty lists": (pg.load, make_text_writer(lambda: "[" + "[]," * 10**7, "run.json"), "does not fit"),
    "deep saved formula": (
        pg.load,
        make_saved_formula_writer('[[1, {"power": 2, "bracket": ' * 101 + "[]" + "}]]" * 101),
        "nested",
    ),
    "saved constants": (pg.load, make_saved_formula_writer(POWERS_OF_S), "limit of 500"),
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    arguments = {
        name: str(value(tmp_path_factory.mktemp("limit"))) if callable(value) else value
        for name, (_, value, _) in CASES.items()
    }
    command = [sys.executable, __file__]
    run = subprocess.run(command, input=json.dumps(arguments), capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize("name", CASES)
def test_input_over_limit_raises_input_error_under_memory_limit(name, messages):
    assert CASES[name][2] in messages[name] and "\n" not in messages[name]


@pytest.mark.parametrize("pattern", ["sin({})", "(x + 1/{})", "min(x, 2*{})", "x^({})"])
def test_formula_at_max_nesting_depth_is_fitted_saved_and_exported(pattern, tmp_path):
    equation = fit_formula("a*" + nest_pattern(pattern, 50))
    equation.save(tmp_path / "fit.json")
    assert pg.load(tmp_path / "fit.json").summary() == equation.summary()
    namespace = {}
    exec(equation.code("python"), namespace)
    np.testing.assert_allclose(namespace["equation"](X["x"]), equation.predict(X))
    assert equation.latex()


def test_enumeration_omits_formulas_over_max_nesting_depth():
    recursive_grammar = parse_grammar("E -> sin(E) | x")
    assert [formula.depth for formula in recursive_grammar.enumerate(count=1000)] == list(range(51))


def test_formatted_empty_cells_do_not_count_towards_cell_limit(tmp_path):
    assert pg.read_table(make_workbook_writer("XFD1048576", None)(tmp_path)).shape == (2, 2)


def test_table_with_max_column_count_is_read(tmp_path):
    np.savetxt(tmp_path / "wide.csv", np.random.default_rng(0).random((3, 16_384)), delimiter=",")
    assert pg.read_table(tmp_path / "wide.csv").shape == (3, 16_384)


def test_saving_result_over_size_limit_raises_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr("probgram.runtime.files.MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(pg.InputError, match="over the limit"):
        fit_formula("a*x").save(tmp_path / "fit.json")
    assert not list(tmp_path.iterdir())


if __name__ == "__main__":
    import resource

    import psutil
    import pyarrow.dataset  # noqa: F401
    import sympy  # noqa: F401

    rank_formulas(1)  # libraries and kernels are loaded before the memory limit is set
    memory_limit = psutil.Process().memory_info().vms + MEMORY_HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
    messages_by_case = {}
    for name, value in json.load(sys.stdin).items():
        try:
            messages_by_case[name] = f"accepted: {type(CASES[name][0](value))}"
        except pg.InputError as error:
            messages_by_case[name] = str(error)
    print(json.dumps(messages_by_case))
