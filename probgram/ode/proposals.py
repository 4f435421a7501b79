"""One task of the search: propose right-hand sides for one state, and score each within the best system."""

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from probgram.config import RunConfig
from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.constructors import UNDEFINED_ERRORS, make_sum
from probgram.expression.parameters import free_coefficients
from probgram.expression.tree import Formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.problem import Problem
from probgram.inference.search.config import make_preview_config
from probgram.inference.search.row_wise import search_row_wise
from probgram.inference.surrogates.proposals import select_proposals
from probgram.ode.candidates import SystemCandidate, list_simplifications, sort_candidates
from probgram.ode.library import build_library
from probgram.ode.linearization import Linearization
from probgram.ode.prior import SystemPrior
from probgram.ode.regression import TermRegression
from probgram.ode.shooting import SCREENING, Shooting
from probgram.ode.smoothing import Reference
from probgram.ode.system import PRIME, System, build_system
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError
from probgram.runtime.seeds import make_rng

LOG_POSTERIOR_WINDOW = 25.0  # nats behind the best system, within which another could lead once simplified
MAX_SIMPLIFIED_COUNT = 5  # of a task's best systems
MAX_FAILED_SIMPLIFICATIONS = 2  # in a row
RESULT_COUNT = 20
MIN_FIRST_SEGMENT_COUNT, MAX_FIRST_ROW_COUNT = 4, 1024  # a first fit has more segments on fewer rows
FITTED_FORMULA_COUNT = 3  # of a task's earlier right-hand sides, whose terms join the library
SPLINE_ROW_COUNT = (
    80  # the most that the rows weigh in a regression along splines, whose errors are correlated
)
SLOPE_POINT_COUNT = 60  # rows of a row-wise search
SLOPE_ERROR_FLOOR = 1e-5  # of the typical slope
ROW_WISE_ROUNDS = 3
PROPOSAL_TIME_FRACTION = 0.75  # of a task's; the rest is for scoring


class Method(Enum):
    RESPONSE = auto()  # sparse regression on how the best system's trajectory responds to a library's terms
    INTEGRAL = auto()  # the same on the terms' integrals along the splines, which needs no good system
    ROW_WISE = auto()  # the ordinary search, on the reference trajectory's slopes


@dataclass(frozen=True, eq=False)
class Scorer:
    shooting: Shooting
    prior: SystemPrior

    def score_system(
        self, system: System, near: Floats, min_score: float = -math.inf
    ) -> SystemCandidate | None:
        """Fit `system` from the trajectory `near`. Give up once it cannot reach `min_score`.

        Shorter segments come first. Their fit converges from further away, and its loss is a lower bound.
        """
        if (log_prior := self.prior.log_prior(system)) == -math.inf:
            return None
        shooting, cutoff = self.shooting, log_prior - min_score
        count = max(MIN_FIRST_SEGMENT_COUNT, MAX_FIRST_ROW_COUNT // len(shooting.series))
        finer = shooting.replace_options(max(min(count, shooting.max_segment_count), shooting.segment_count))
        fit = finer.fit_system(system, near, SCREENING, cutoff)
        if fit and finer.segment_count > shooting.segment_count:
            fit = shooting.merge_segments(fit, SCREENING, loss_cutoff=cutoff)
        return SystemCandidate(fit, log_prior) if fit else None

    def simplify_system(
        self, candidate: SystemCandidate, indices: Sequence[int], deadline: Deadline, is_final: bool = False
    ) -> list[SystemCandidate]:
        """Remove one parameter of the equations `indices` at a time while the score rises."""
        scored: list[SystemCandidate] = []
        for system in list_simplifications(candidate.fit, indices, is_final)[:MAX_FAILED_SIMPLIFICATIONS]:
            if deadline.has_expired:
                break
            if fit := self.shooting.fit_system(system, candidate.fit.trajectory, SCREENING):
                scored.append(simpler := SystemCandidate(fit, self.prior.log_prior(system)))
                if simpler.score > candidate.score:
                    return scored + self.simplify_system(simpler, indices, deadline, is_final)
        return scored


@dataclass(frozen=True, eq=False)
class ProposalTask:
    scorer: Scorer
    reference: Reference
    index: int  # of the equation
    method: Method
    window_count: int  # of an integral regression, in each experiment
    seed: int
    deadline: Deadline
    best: SystemCandidate | None = None  # without one, nothing is scored
    earlier: Sequence[Formula] = ()  # good right-hand sides from other systems
    scored_keys: Collection[tuple[str, ...]] = ()


def run_proposal_task(task: ProposalTask) -> list[SystemCandidate]:
    if task.deadline.has_expired:
        return []
    with np.errstate(all="ignore"):
        return _score_formulas(task, [*task.earlier, *propose_formulas(task), make_sum([])])


@np.errstate(all="ignore")
def propose_formulas(task: ProposalTask) -> list[Formula]:
    if task.deadline.has_expired:
        return []
    shooting, prior, reference = task.scorer.shooting, task.scorer.prior, task.reference
    names = (*shooting.states, shooting.series.time_name, *shooting.series.inputs)
    columns = {
        name: x
        for name, x in zip(names, reference.x, strict=True)
        if name in prior.grammar.names and np.isfinite(x).all()
    }
    if task.method is Method.ROW_WISE:
        return _search_slopes(task, columns)
    formulas = [*task.best.system.formulas, *task.earlier[:FITTED_FORMULA_COUNT]] if task.best else []
    terms = [*prior.known_terms, *(term for one in formulas for term in one.terms)]
    library = build_library(columns, prior, shooting.states[task.index], terms)
    if task.method is Method.RESPONSE:
        assert task.best
        model, max_row_count = Linearization(shooting, reference, task.best.system), math.inf
    else:
        # Only the equations that define a derivative, since no other is known to be right.
        orders = Counter(state.rstrip(PRIME) for state in shooting.states)
        system = build_system(orders, dict.fromkeys(orders, make_sum([])), names[len(shooting.states) :])
        windows = shooting.replace_options(min(task.window_count, shooting.max_segment_count))
        model, max_row_count = Linearization(windows, reference, system), SPLINE_ROW_COUNT
    return TermRegression(library, model, task.index, max_row_count).propose_formulas(task.deadline)


def _search_slopes(task: ProposalTask, columns: dict[str, Floats]) -> list[Formula]:
    """Search on points that are spread evenly along the trajectory, with the errors of smoothed slopes."""
    reference, prior = task.reference, task.scorer.prior
    x = np.array(list(columns.values()))
    steps = np.linalg.norm(np.diff(x / (np.ptp(x, axis=1, keepdims=True) + 1e-300), prepend=np.nan), axis=0)
    steps = np.nan_to_num(steps)
    lengths = np.cumsum(steps + 0.3 * (steps.mean() or 1.0))
    fractions = (
        np.arange(SLOPE_POINT_COUNT) + make_rng(task.seed, task.index).random(SLOPE_POINT_COUNT)
    ) / SLOPE_POINT_COUNT
    points = np.unique(np.searchsorted(lengths, fractions * lengths[-1]))
    slopes, errors = reference.slopes[points, task.index], reference.slope_errors[points, task.index]
    if not (np.isfinite(slopes + errors).all() and slopes.any()):
        return []
    errors = np.hypot(errors, SLOPE_ERROR_FLOOR * np.abs(slopes).mean())
    data = Dataset(tuple(columns), np.ascontiguousarray(x[:, points]), slopes, sigma=errors)
    problem = Problem(
        MarginalLikelihood(data, "constant"), prior.grammar, prior.max_size, has_plain_prior=True
    )
    formulas = []
    with contextlib.suppress(InputError):  # no formula is defined
        run, deadline = (
            RunConfig(seed=task.seed, n_jobs=1),
            task.deadline.take_fraction(PROPOSAL_TIME_FRACTION),
        )
        result = search_row_wise(
            problem.replace_variables(data.names) or problem,
            (),
            deadline,
            run=run,
            config=make_preview_config(),
            max_rounds=ROW_WISE_ROUNDS,
        )
        for candidate in select_proposals(result.candidates):
            with contextlib.suppress(*UNDEFINED_ERRORS):
                formulas.append(free_coefficients(candidate.formula))
    return formulas


def _score_formulas(task: ProposalTask, formulas: Iterable[Formula]) -> list[SystemCandidate]:
    assert task.best
    scorer, best_fit, best_score = task.scorer, task.best.fit, task.best.score
    scored = []
    for formula in dict.fromkeys(formulas):
        system = best_fit.system.replace_formula(task.index, formula)
        if task.deadline.has_expired:
            break
        if system.key not in task.scored_keys and (
            candidate := scorer.score_system(
                system, task.reference.trajectory, best_score - LOG_POSTERIOR_WINDOW
            )
        ):
            scored.append(candidate)
            best_score = max(best_score, candidate.score)
    for candidate in sort_candidates(scored)[:MAX_SIMPLIFIED_COUNT]:
        if candidate.score > best_score - LOG_POSTERIOR_WINDOW:
            scored += scorer.simplify_system(candidate, [task.index], task.deadline)
    return sort_candidates(scored)[:RESULT_COUNT]
