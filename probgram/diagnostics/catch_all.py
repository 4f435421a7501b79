"""The catch-all hypothesis: that none of the listed equations is the law.

It has two parts. Either a formula is nearly right, and a Gaussian process is its discrepancy; or no formula
is, and the curve is a constant plus such a process.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from probgram.data.columns import Floats
from probgram.diagnostics.discrepancy import (
    RATIOS,
    AmplitudePrior,
    Discrepancy,
    DiscrepancyPredictor,
    Linearization,
)
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.gaussian_process import KERNELS, list_processes
from probgram.diagnostics.intervals import select_representatives
from probgram.diagnostics.predictive import CurveComponent
from probgram.diagnostics.structure_classes import group_equations
from probgram.expression.constructors import make_sum, make_term
from probgram.expression.tree import Free
from probgram.fitting.difference_noise import select_informative_rows
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.problem import Candidate
from probgram.model.likelihoods import get_likelihood_class
from probgram.runtime.blas import limit_blas_threads

MAX_FEATURE_ROWS = 36_000  # rows times processes; a longer table is subsampled
MAX_ROW_EVALUATIONS = 4 * MAX_FEATURE_ROWS  # the same, times formulas
MAX_CLASS_COUNT = 4  # the leading structure classes that get a discrepancy of their own
MAX_FRONT_COUNT = 4  # and the simpler formulas of the Pareto front
MAX_SINGLE_COLUMNS = 4  # that get processes of their own
COMPONENT_COUNT = 24  # of a predictive mixture, if the catch-all hypothesis has all the probability
MIN_COMPONENT_FRACTION = 0.01  # of one component's probability, below which intervals omit the hypothesis
MIN_LOG_TOTAL = -1e12  # stands for minus infinity, where no listed equation has any evidence


class CatchAllPrior(NamedTuple):
    odds: float  # against a formula that is exactly right
    amplitude: AmplitudePrior


DISCREPANCY_PRIOR = CatchAllPrior(1.0, AmplitudePrior(0.3, 2.0))
NO_FORMULA_PRIOR = CatchAllPrior(0.1, AmplitudePrior(1.0, 2.0))


class Hypothesis(NamedTuple):
    """A formula plus any one of the processes, which are equally probable."""

    log_weight: float  # of the formula alone, relative to the sum over the listed equations
    prior: CatchAllPrior
    discrepancies: list[Discrepancy]

    def compute_log_odds(self) -> Floats:
        """Compute the log posterior odds against the listed equations, by process and amplitude."""
        log_joints = np.array([one.compute_log_joints(self.prior.amplitude) for one in self.discrepancies])
        return log_joints + self.log_weight + math.log(self.prior.odds / len(self.discrepancies))


@dataclass(frozen=True, eq=False)
class CatchAll:
    """The posterior of the catch-all hypothesis. With no `hypotheses` its probability is zero."""

    hypotheses: Sequence[Hypothesis] = ()
    variables: frozenset[str] = frozenset()  # the columns that new rows must have

    @cached_property
    def _log_odds(self) -> Floats:
        return np.ravel([hypothesis.compute_log_odds() for hypothesis in self.hypotheses])

    @cached_property
    def probability(self) -> float:
        return float(expit(logsumexp(self._log_odds))) if self.hypotheses else 0.0

    def list_components(self, sigma: Any = None) -> list[tuple[float, CurveComponent]]:
        """Draw a systematic sample of the posterior, as the `extra` components of `compute_interval`."""
        if not (count := math.ceil(self.probability * COMPONENT_COUNT - MIN_COMPONENT_FRACTION)):
            return []
        discrepancies = [one for hypothesis in self.hypotheses for one in hypothesis.discrepancies]
        is_known = np.isin(discrepancies[0].model.equation.evidence.data.names, list(self.variables))
        drawn = np.searchsorted(np.cumsum(softmax(self._log_odds)), (np.arange(count) + 0.5) / count)
        indices, nodes = np.divmod(drawn, len(RATIOS))
        components = []
        for index in np.unique(indices).tolist():
            one, draw_counts = discrepancies[index], Counter(nodes[indices == index].tolist())
            predictor = DiscrepancyPredictor(one, list(draw_counts), is_known)
            for node, draw_count in draw_counts.items():
                predict = partial(predictor.predict, node)
                component = CurveComponent(one.model.equation, one.sigmas[node], predict, sigma)
                components.append((self.probability * draw_count / count, component))
        return components


@np.errstate(all="ignore")
def fit_catch_all(equations: Sequence[FittedFormula], front: Sequence[FittedFormula]) -> CatchAll:
    """Weigh the catch-all hypothesis against the probable `equations`. `front` is the Pareto front."""
    evidence = equations[0].evidence
    variables = frozenset().union(*(eq.formula.variables for eq in select_representatives(equations)[0]))
    column_sets = _list_column_sets(equations)
    process_count = len(column_sets) * len(KERNELS)
    sample = _select_rows(equations[0], MAX_FEATURE_ROWS // process_count)
    max_count = MAX_ROW_EVALUATIONS // (len(sample.data) * process_count)
    with limit_blas_threads():
        processes = list_processes(sample.data, column_sets)
        if not processes or not np.ptp(sample.data.y):  # nothing varies for a curve to explain
            return CatchAll()
        features = [process.compute_features(sample.data.x) for process in processes]
        scores = [eq.score for eq in dict.fromkeys([*equations, *front]) if eq.score > -math.inf]
        log_total = max(logsumexp(scores), MIN_LOG_TOTAL)
        formulas = _select_formulas(equations, front, variables, max_count)
        weighted = [(equation, score, DISCREPANCY_PRIOR) for equation, score in formulas.items()]
        constant = _fit_constant(evidence)
        hypotheses = []
        for equation, score, prior in [*weighted, (constant, constant.score, NO_FORMULA_PRIOR)]:
            if score > -math.inf and (model := Linearization(equation, sample)).is_finite:
                discrepancies = [Discrepancy(model, *pair) for pair in zip(processes, features, strict=True)]
                hypotheses.append(Hypothesis(score - log_total, prior, discrepancies))
    return CatchAll(hypotheses, variables)


def _select_rows(best: FittedFormula, max_count: int) -> MarginalLikelihood:
    """Subsample the rows. Replicates that all agree count once, as they would drive a free sigma to zero."""
    sample = best.evidence.subsample_rows(max_count)
    rows = np.sort(select_informative_rows(sample.data.x, sample.data.y))
    is_complete = best.fit.likelihood.has_fixed_sigma or len(rows) == len(sample.data)
    return sample if is_complete else sample.select_rows(rows)


def _list_column_sets(equations: Sequence[FittedFormula]) -> list[frozenset[str]]:
    """List all the columns, those of the best equation, and the most probable inputs one by one."""
    data = equations[0].evidence.data
    by_inclusion = sorted(
        data.input_names,
        key=lambda name: -sum(eq.probability for eq in equations if name in eq.formula.variables),
    )
    singles = [frozenset([name]) for name in by_inclusion[:MAX_SINGLE_COLUMNS]]
    return list(dict.fromkeys([frozenset(data.names), equations[0].formula.variables, *singles]))


def _select_formulas(
    equations: Sequence[FittedFormula],
    front: Sequence[FittedFormula],
    variables: frozenset[str],
    max_count: int,
) -> dict[FittedFormula, float]:
    """Select the formulas that get a discrepancy, each with the log of the score that it stands for."""

    def is_eligible(equation: FittedFormula) -> bool:
        return frozenset() < equation.formula.variables <= variables and equation.score > -math.inf

    varying = [
        equation for equation in equations if equation.formula.variables and equation.score > -math.inf
    ]
    classes = [members for members in group_equations(varying) if is_eligible(members[0])]
    classes = classes[: min(MAX_CLASS_COUNT, max_count // 2)]
    scores = {}
    if classes:
        # The other classes take the leading ones' average Bayes factor.
        class_scores = np.array([logsumexp([eq.score for eq in members]) for members in classes])
        class_scores += logsumexp([equation.score for equation in varying]) - logsumexp(class_scores)
        scores = {members[0]: float(score) for members, score in zip(classes, class_scores, strict=True)}
    # With a process to fit what it misses, a formula that is far behind can lead by its prior.
    covered = {equation for members in classes for equation in members}
    simpler = [eq for eq in front if is_eligible(eq) and eq not in covered and eq.size < equations[0].size]
    simpler.sort(key=lambda equation: -equation.score)
    return scores | {eq: eq.score for eq in simpler[: min(MAX_FRONT_COUNT, max_count // 2)]}


def _fit_constant(evidence: MarginalLikelihood) -> FittedFormula:
    """Fit a constant under the plainest likelihood: other kinds would take the curve for their noise."""
    name = get_likelihood_class(evidence.noise_option).name
    likelihood = evidence.likelihoods.get(name) or next(iter(evidence.likelihoods.values()))
    formula = make_sum([make_term(Free(float(np.mean(evidence.response))))])
    fit = evidence.fit_with_likelihood(likelihood, formula)
    return FittedFormula(evidence, Candidate(fit, fit.log_evidence, log_prior=0.0), 0.0)
