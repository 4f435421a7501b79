"""Turns a table of measurements into equations, each with an honest probability."""

lazy from probgram.api import compare, fit, rank, sample, search
lazy from probgram.data.readers.table import read_table
lazy from probgram.estimators.classifier import SymbolicClassifier
lazy from probgram.estimators.polynomial import PolynomialTreeClassifier, PolynomialTreeRegressor
lazy from probgram.estimators.symbolic import SymbolicRegressor
lazy from probgram.export.derivations import Derivations
lazy from probgram.export.simulation import simulate
lazy from probgram.fitting.estimate import Estimate
lazy from probgram.fitting.thesis_score import ThesisScore
lazy from probgram.grammar.grammar import Grammar
lazy from probgram.model.likelihoods.base import Scales
lazy from probgram.ode.api import compare_ode, fit_ode, search_ode
lazy from probgram.ode.results.ode_posterior import OdePosterior
lazy from probgram.ode.results.ode_system import OdeSystem
lazy from probgram.results.equation import Equation
lazy from probgram.results.multi_target import MultiTargetResult
lazy from probgram.results.posterior import Posterior
lazy from probgram.runtime.errors import InputError
lazy from probgram.storage import load

__all__ = [
    "Derivations",
    "Equation",
    "Estimate",
    "Grammar",
    "InputError",
    "MultiTargetResult",
    "OdePosterior",
    "OdeSystem",
    "PolynomialTreeClassifier",
    "PolynomialTreeRegressor",
    "Posterior",
    "Scales",
    "SymbolicClassifier",
    "SymbolicRegressor",
    "ThesisScore",
    "compare",
    "compare_ode",
    "fit",
    "fit_ode",
    "load",
    "rank",
    "read_table",
    "sample",
    "search",
    "search_ode",
    "simulate",
]
