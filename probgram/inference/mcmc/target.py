"""The chains' target density, and the cheaper surrogate that screens their proposals.

Both depend on the formula alone: fits start from a stable hash, or from values frozen before sampling.
"""

import math
import uuid
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.tree import FREE_MARK, Formula, Free
from probgram.fitting.initialization import fit_from_scratch
from probgram.fitting.marginal_likelihood import DEFAULT_TOLERANCE
from probgram.grammar.grammar import MAX_PARSED_SIZE
from probgram.inference.forward.base import HASHED_FIT, FitConfig
from probgram.inference.problem import Candidate, Problem
from probgram.inference.surrogates.groups import align_groups
from probgram.inference.surrogates.input_errors import make_calibrated_evidence
from probgram.runtime.deadline import NO_DEADLINE, Deadline
from probgram.runtime.errors import InputError
from probgram.runtime.timeout import call_with_deadline

SURROGATE_ROW_COUNT = 200
MAX_COLD_START_ROWS = 2000  # with more rows, a fit starts only from the surrogate's parameters
SCREENING_WINDOW = 30.0  # nats behind the best mode, beyond which a formula has that mode's likelihood alone
SCREENING_TOLERANCE = 1.0  # nats: the loss decrease at which its fit stops
MIN_WARM_START_GAIN = 1.0  # nats by which a warm start must beat the hashed one to replace it
MIN_LOG_EVIDENCE = -1e9  # the surrogate's for an undefined formula; finite, so that differences are defined
MAX_CACHED_FITS = 100_000
ROOT = "root"  # the parent of the outermost sum's coefficients

type Context = tuple[str, str]  # a number's parent, and what it multiplies or raises to a power


class SurrogateFit(NamedTuple):
    log_evidence: float
    parameters: Floats
    is_warm_started: bool


class Target:
    def __init__(
        self, problem: Problem, modes: Sequence[Candidate] = (), curves: Sequence[Candidate] = ()
    ) -> None:
        """`modes` are the search's candidates, best first. The surrogate has one likelihood and few rows.

        `curves` are the standard curves, which only the cold replicas visit, and only by jumps.
        """
        self.problem = problem
        self.curves = {curve.key: curve for curve in curves}
        evidence = problem.forward_model.transform_evidence(problem.evidence)
        evidence = make_calibrated_evidence(evidence, modes[0].fit if modes else None)
        if problem.data.groups:
            evidence = evidence.replace_data(align_groups(evidence, modes[0].fit.formula))
        names = [*(mode.fit.likelihood.name for mode in modes[:1]), *evidence.likelihoods]
        self._likelihood_name = next(name for name in names if name in evidence.likelihoods)
        self.surrogate = evidence
        if len(evidence.data) > SURROGATE_ROW_COUNT or len(evidence.likelihoods) > 1:
            rows = np.sort(np.random.default_rng(0).permutation(len(evidence.data))[:SURROGATE_ROW_COUNT])
            self.surrogate = evidence.select_rows(rows).restrict_likelihoods([self._likelihood_name])
        self._screening: Problem | None = None
        self._min_score = modes[0].score - SCREENING_WINDOW if modes else -math.inf
        if modes and len(problem.data) > SURROGATE_ROW_COUNT and not problem.data.groups:
            self._screening = problem.restrict_likelihoods([self._likelihood_name])
        self._modes = {mode.key: mode for mode in modes}
        self._start_values = dict(item for mode in reversed(modes) for item in _iter_numbers(mode.formula))
        self._id = uuid.uuid4()
        self._surrogate_cache: dict[str, SurrogateFit] = {}
        self._candidate_cache: dict[str, Candidate] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_surrogate_cache": {}, "_candidate_cache": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker reuses its first copy, whose caches hold the fits of earlier tasks.
        vars(self).update(_get_worker_storage(state["_id"]).setdefault("state", state))

    def log_prior(self, formula: Formula) -> float:
        if formula.key in self.curves:
            return self.curves[formula.key].log_prior
        # No grammar derives a formula in under half its printed size.
        max_size = min(2 * (self.problem.max_size or MAX_PARSED_SIZE) + 1, MAX_PARSED_SIZE)
        if not self.problem.grammar.has_closed_form_prior and formula.size > max_size:
            return -math.inf
        try:
            return self.problem.log_prior(formula)
        except InputError:  # too long for its grammar to parse
            return -math.inf

    def score_formula(self, formula: Formula, deadline: Deadline = NO_DEADLINE) -> Candidate:
        """On a long table, raise `DeadlineExceeded` rather than finish a fit after `deadline`."""
        if formula.key in self.curves:
            return self.curves[formula.key]
        if formula.key not in self._candidate_cache:
            if len(self._candidate_cache) > MAX_CACHED_FITS:
                self._candidate_cache.clear()
            if len(self.problem.data) > MAX_COLD_START_ROWS and deadline is not NO_DEADLINE:
                self._candidate_cache[formula.key] = call_with_deadline(deadline, self._fit_formula, formula)
            else:
                self._candidate_cache[formula.key] = self._fit_formula(formula)
        return self._candidate_cache[formula.key]

    def _fit_formula(self, formula: Formula) -> Candidate:
        """On a long table, fit precisely and under every likelihood only if the formula could be drawn."""
        if self._screening and formula.key not in self._modes:
            screened = self._fit_to_problem(self._screening, formula, SCREENING_TOLERANCE)
            if -math.inf < screened.score < self._min_score:
                return screened
        return self._fit_to_problem(self.problem, formula, DEFAULT_TOLERANCE)

    def _fit_to_problem(self, problem: Problem, formula: Formula, tolerance: float) -> Candidate:
        is_warm_only = len(problem.data) > MAX_COLD_START_ROWS or problem.data.groups is not None
        warm = self._modes.get(formula.key)
        if warm is None and (is_warm_only or self.fit_surrogate(formula).is_warm_started):
            start = replace_parameter_values(formula, self.fit_surrogate(formula).parameters)
            warm = problem.score(
                start, FitConfig(tolerance=tolerance, first_likelihood=self._likelihood_name)
            )
        if warm and is_warm_only:
            return warm
        hashed = problem.score(formula, HASHED_FIT)
        return warm if warm and warm.log_evidence > hashed.log_evidence + MIN_WARM_START_GAIN else hashed

    def fit_surrogate(self, formula: Formula) -> SurrogateFit:
        if formula.key not in self._surrogate_cache:
            if len(self._surrogate_cache) > MAX_CACHED_FITS:
                self._surrogate_cache.clear()
            hashed = fit_from_scratch(self.surrogate, formula)
            start = self._make_warm_start(formula)
            warm = self.surrogate.fit_formula(start, 20, 1e-3) if start else hashed
            best = warm if warm.log_evidence > hashed.log_evidence + MIN_WARM_START_GAIN else hashed
            fit = SurrogateFit(max(best.log_evidence, MIN_LOG_EVIDENCE), best.parameters, best is not hashed)
            self._surrogate_cache[formula.key] = fit
        return self._surrogate_cache[formula.key]

    def _make_warm_start(self, formula: Formula) -> Formula | None:
        """Give `formula` the search's values from the same contexts, if all its inner parameters have one."""
        if formula.key in self._modes:
            return self._modes[formula.key].formula
        if not any(FREE_MARK in term.shape for term in formula.terms):
            return None
        contexts = [context for context, number in _iter_numbers(formula) if type(number) is Free]
        if not all(context in self._start_values for context in contexts if context[0] != ROOT):
            return None
        return replace_parameter_values(formula, [float(self._start_values.get(c, 0.0)) for c in contexts])


@lru_cache(maxsize=2)
def _get_worker_storage(target_id: uuid.UUID) -> dict[str, Any]:
    """Return the dict in which a worker keeps a target between tasks. That never changes a result."""
    return {}


def _iter_numbers(formula: Formula, parent: str = ROOT) -> Iterator[tuple[Context, float]]:
    """Yield every coefficient and exponent, free or fixed, in the order of the parameter vector."""
    for term in formula.terms:
        for factor in term.factors:
            for argument in factor.args:
                yield from _iter_numbers(argument, factor.name)
            yield ("^", factor.base), factor.power
        yield (parent, term.shape), term.coefficient
