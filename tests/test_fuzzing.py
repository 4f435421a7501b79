"""Random and mutated input for each parser gives a usable result or a one-line InputError.

For a longer run, run this file with a number of trials: python tests/test_fuzzing.py 20000
"""

import contextlib
import itertools
import json
import math
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import probgram as pg
from probgram.data.readers.table import read_source_table
from probgram.data.roles import assign_roles
from probgram.export.code import generate_code
from probgram.export.symbolic import to_sympy
from probgram.expression.constructors import make_call, make_sum, make_term, make_variable
from probgram.expression.latex import format_latex
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import get_parameter_values, replace_parameter_values
from probgram.expression.parser import parse_formula

SAVED_PATHS = sorted(Path(__file__).with_name("saved").glob("*.json"))
X = {name: np.linspace(0.5, 3, 8) ** power for power, name in enumerate(["x", "T (°C)", "x̄"], 1)}
Y = 2 * X["x"] + np.cos(np.arange(8))
NUMBERS = ["0", "1", "2", "3", "0.5", "pi", "1e308", "1e-308", "1e15", "1e-20", "1000", "007", "1e999"]
NAMES = ["x", "x", "x", "`T (°C)`", "`x̄`", "a", "b", "lambda", "k₁", "π", "_0", "inf"]
CALLS = [*OPERATORS, "sqrt", "ln", "-", "+"]
INVALID_TOKENS = [
    *"()+-*/^,`'\"[]|;#=?.\\ \n\0²é\ud800{}",
    "**",
    "//",
    "()",
    "``",
    "->",
    "e",
    "__import__",
    "9" * 400,
]


def generate_expression(rng, leaves, depth=4):
    if not depth or rng.random() < 0.2:
        return rng.choice(leaves if rng.random() < 0.75 else NUMBERS)
    left, right = (generate_expression(rng, leaves, depth - 1) for _ in range(2))
    if rng.random() < 0.3:
        name = rng.choice(CALLS)
        return f"{name}({left}, {right})" if name in ("min", "max", "pow") else f"{name}({left})"
    return rng.choice(["({}{}{})", "{}{}{}"]).format(left, rng.choice("+-*/^"), right)


def mutate_text(rng, text):
    for _ in range(rng.choice([0, 0, 0, 1, 1, 3])):
        index = rng.randrange(len(text) + 1)
        insertion = rng.choice(
            [rng.choice(INVALID_TOKENS), "", text[index : index + 5] * rng.choice([2, 70, 3000])]
        )
        text = text[:index] + insertion + text[index + rng.randrange(2) :]
    return text


def generate_formula_text(rng):
    return mutate_text(rng, generate_expression(rng, NAMES, rng.randint(1, 5)))


def check_formula(text):
    formula = parse_formula(text, X)
    with forbid_input_error():
        assert parse_formula(str(formula), X) == formula
        assert format_latex(formula)
        for grammar in (pg.Grammar.scientific(X), pg.Grammar.arithmetic(X)):
            assert 0 <= grammar.prior(text) < 1
    fitted = replace_parameter_values(formula, itertools.count(0.37, 0.211))
    compile(generate_code("python", fitted, list(X)), "equation", "exec")
    to_sympy(fitted)


def check_fit(text):
    equation = pg.fit(text, X, Y)
    assert np.isfinite(equation.predict(X)).all() and not math.isnan(equation.log_evidence)
    assert equation.summary() and equation.latex() and equation.code("c")
    with tempfile.TemporaryDirectory() as directory, forbid_input_error():
        equation.save(Path(directory, "fit.json"))
        assert pg.load(Path(directory, "fit.json")).summary() == equation.summary()


def generate_definition_text(rng):
    parameters = rng.choice([["u"], ["u"], ["u", "lambda"]])
    return mutate_text(rng, f"f({', '.join(parameters)}) = {generate_expression(rng, parameters, 3)}")


def check_definition(text):
    (*_, name) = pg.Grammar.scientific(X, [text]).functions
    with forbid_input_error():
        function = OPERATORS[name]
        assert function.name == name
        formula = make_sum(
            [make_call(name, *[make_sum([make_term(1.0, [make_variable("x")])])] * function.arity)]
        )
        assert parse_formula(str(formula), X, [name]) == formula
    assert generate_code("c", formula, list(X))
    assert all(map(str, pg.Grammar.scientific(X, [text]).sample(5, seed=0)))


def generate_grammar_text(rng):
    symbols, lines = "EFG"[: rng.randint(1, 3)], []
    for symbol in symbols:
        leaves = [*symbols, *symbols, "x", "c", "'x'", "`T (°C)`", "Fun(x)", "x Op E"]
        productions = [generate_expression(rng, leaves, rng.randint(0, 2)) for _ in range(rng.randint(1, 3))]
        productions.append(rng.choice(["x", "x", "c", symbols[-1]]))
        if rng.random() < 0.4:
            weights = ["1", "1", "2", "1/3", "1000", "1e-6", "1e8", "1e-320"]
            productions = [f"{production} [{rng.choice(weights)}]" for production in productions]
        lines.append(f"{symbol} -> {' | '.join(productions)}")
    return mutate_text(rng, "\n".join([*lines, "Op -> + | *; Fun -> sin | exp"]))


def check_grammar(text):
    grammar = pg.Grammar.from_text(text)
    for formula in grammar.sample(3, seed=0):
        assert str(formula) and not any(map(math.isnan, get_parameter_values(formula)))
    for bound in ({"max_size": 4}, {"count": 20}):
        enumerated = list(grammar.listing(**bound))
        assert all(str(formula) and log_prior <= 1e-9 for formula, log_prior in enumerated)
        assert len({formula for formula, _ in enumerated}) == len(enumerated)


def iter_entries(node):
    """Yield every (container, key) of a JSON document, but only the first two of each list."""
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 2)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_entries(node[key])


def generate_saved_text(rng):
    invalid_values = [None, True, -1, 0, 2, 1e308, 1e-320, 10**400, math.nan, math.inf, -math.inf]
    invalid_values += ["", "x", "a\nb", "\ud800", "f(u) = 1/u", [], [[]], [1, 2], {}]
    document = json.loads(rng.choice(SAVED_PATHS).read_text(encoding="utf-8"))
    (container, key), (other, other_key) = rng.choices(list(iter_entries(document)), k=2)
    if (draw := rng.random()) < 0.1:
        return mutate_text(rng, json.dumps(document))
    if draw < 0.2:
        del container[key]
    else:
        container[key] = (
            json.loads(json.dumps(other[other_key])) if draw < 0.4 else rng.choice(invalid_values)
        )
    return json.dumps(document)


def check_saved_result(text):
    rows = {"S": [1.5, 6.0], "enzyme": ["wild", "wild"]}
    with (
        tempfile.TemporaryDirectory() as directory,
        np.errstate(all="ignore"),
    ):  # a changed number may overflow
        (path := Path(directory, "run.json")).write_text(text, encoding="utf-8", errors="replace")
        result = pg.load(path)
        with forbid_input_error():
            assert str(result) and getattr(result, "best", result).summary()
            result.save(path)
        assert len(result.predict(rows)) == 2
        for one in result.values() if isinstance(result, pg.MultiTargetResult) else [result]:
            assert getattr(one, "best", one).code("c")
        if hasattr(result, "interval"):
            assert len(result.interval(rows)[0]) == 2


def generate_table_text(rng):
    sep = rng.choice(",;\t| ")
    cells = ["1", "2.5", "-3e4", "1,5", "1.234", "", "n/a", "1e999"]
    width = rng.randint(2, 4)
    header = rng.sample(["x", "T (K)", "sd", "", "1", "#", "mM", "-"], width)
    rows = [
        header,
        *(rng.choices(rng.choice([cells, *["123"] * 4]), k=width) for _ in range(rng.randint(1, 5))),
    ]
    return mutate_text(rng, "\n".join(map(sep.join, rows)))


def check_table(text):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        path.write_text(text, encoding="utf-8", errors="surrogatepass")
        selection = assign_roles(read_source_table(path))
    assert len(selection.X) == len(selection.y) <= len(text.splitlines())


@contextlib.contextmanager
def forbid_input_error():
    try:
        yield
    except pg.InputError as error:
        raise AssertionError("accepted input raised InputError in a later step") from error


PARSERS = {
    "formula": (generate_formula_text, check_formula, 300),
    "fit": (generate_formula_text, check_fit, 80),
    "definition": (generate_definition_text, check_definition, 100),
    "grammar": (generate_grammar_text, check_grammar, 120),
    "saved": (generate_saved_text, check_saved_result, 300),
    "table": (generate_table_text, check_table, 150),
}


def is_accepted(parser, seed):
    generate_text, check_text, _ = PARSERS[parser]
    text = generate_text(random.Random(seed))
    try:
        check_text(text)
    except pg.InputError as error:
        assert len(str(error).splitlines()) == 1, str(error)
        assert len(str(error)) < 400 or parser == "table"  # which quotes a column's name in full
        return False
    except Exception as error:
        error.add_note(f"{parser}, seed {seed}: {text[:300]!a}")
        raise
    return True


@pytest.mark.parametrize("parser", PARSERS)
def test_random_text_gives_usable_result_or_one_line_input_error(parser):
    accepted = [is_accepted(parser, seed) for seed in range(PARSERS[parser][2])]
    assert 0.1 < np.mean(accepted) < 0.9  # both valid and invalid inputs occur


if __name__ == "__main__":
    for parser in PARSERS:
        print(parser, sum(is_accepted(parser, seed) for seed in range(int(sys.argv[1]))), "accepted")
