"""Checks `probgram.fit`, with no starting values, against the usual models of classic tables.

    python examples/benchmarks/classic_models.py DIRECTORY

DIRECTORY holds a CSV file for each table, whose last column is the target, and models.csv. That has the
columns name, family (gaussian, binomial or poisson), trials, formula in c1, c2, ..., constants, deviance.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import probgram as pg

REQUIRED_DIGITS = 4
MAX_DIGITS = 6.0  # that models.csv records


def fit_model(model, directory):
    table = pd.read_csv(directory / f"{model.name}.csv")
    y, formula = table.pop(table.columns[-1]), model.formula
    for comparison, column, label in re.findall(r"(\((\w+)=='(\w+)'\))", formula):
        table[f"is_{label}"] = (table[column] == label).astype(float)
        formula = formula.replace(comparison, f"is_{label}")
    options = {"trials": table.pop(model.trials)} if model.family == "binomial" else {}
    noise = "constant" if model.family == "gaussian" else model.family
    return pg.fit(formula, table.select_dtypes("number"), y, noise=noise, **options)


def count_correct_digits(estimates, expected):
    return min(-np.log10(np.abs(np.divide(estimates, expected) - 1).max() + 1e-300), MAX_DIGITS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    print(f"{'table':16}{'family':10}{'deviance':>10}{'digits: constants':>20}{'deviance':>10}")
    matches = []
    for model in pd.read_csv(directory / "models.csv").itertuples():
        equation, expected = fit_model(model, directory), list(map(float, model.constants.split()))
        values = [equation.constants[f"c{index + 1}"].value for index in range(len(expected))]
        digits = (
            count_correct_digits(values, expected),
            count_correct_digits(equation.deviance, model.deviance),
        )
        matches.append(min(digits) >= REQUIRED_DIGITS)
        print(f"{model.name:16}{model.family:10}{equation.deviance:10.6g}{digits[0]:20.1f}{digits[1]:10.1f}")
    print(f"{sum(matches)} of {len(matches)} match to {REQUIRED_DIGITS} digits")
    return 0 if all(matches) else 1


if __name__ == "__main__":
    sys.exit(main())
