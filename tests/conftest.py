import math
import signal

import numpy as np
import pytest

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.grammar.grammar import Grammar
from probgram.inference.candidates import CandidateSet
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.results.assembly import build_posterior


def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="rewrite the docs' output, options and pictures")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Fill the cache of kernels before the test processes start, or each would compile the same ones."""
    x = np.linspace(1, 5, 40)
    pg.search(x, x**2)


@pytest.fixture
def refresh(request):
    return request.config.getoption("--refresh")


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts a job in the background with Ctrl-C ignored, and the job's children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def weigh_formulas():
    """The posterior over formulas that are equally likely beforehand, fitted from their own values."""

    def weigh(evidence, formulas):
        log_priors = dict.fromkeys(formulas, -math.log(len(formulas)))
        problem = Problem(evidence, Grammar.scientific(evidence.data.names), explicit_log_priors=log_priors)
        candidates = [candidate for candidate in map(problem.score, formulas) if candidate.score > -math.inf]
        return build_posterior(InferenceResult(CandidateSet(evidence, candidates)), checks_fit=False)

    return weigh


@pytest.fixture(scope="session")
def posterior_of(weigh_formulas):
    """The posterior over a few formulas, equally likely beforehand. Each named constant starts at 1."""

    def posterior(texts, X, y, noise="constant", sigma=None, scales=None, named=False):
        evidence = MarginalLikelihood(Dataset.from_user_input(X, y, sigma), noise, scales)
        formulas = [parse_formula(text, evidence.data.names) for text in texts]
        return weigh_formulas(
            evidence, [formula if named else erase_parameter_names(formula) for formula in formulas]
        )

    return posterior
