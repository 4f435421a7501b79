"""The search under a grammar read from text, which the ordinary moves would leave at once.

The simplest formulas are ranked, which settles a small grammar. Beyond them, derivations evolve, and the
ordinary search proposes formulas that are then parsed.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from probgram.config import RunConfig
from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.normalization import generate_bracket_normalizations
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import free_coefficients
from probgram.expression.tree import Formula
from probgram.fitting.residuals import check_lack_of_fit
from probgram.grammar.equivalent_forms import close_under_rewrites
from probgram.grammar.grammar import MAX_PARSED_SIZE, Grammar
from probgram.inference.candidates import LOG_POSTERIOR_WINDOW, CandidateSet
from probgram.inference.curves import is_same_curve
from probgram.inference.enumeration.engine import EnumerationConfig, rank_space
from probgram.inference.forward.base import WARM_FIT
from probgram.inference.problem import Candidate, Problem
from probgram.inference.result import Convergence, InferenceResult, Termination
from probgram.inference.search.derivation_search import EvolutionTask, evolve_derivations
from probgram.inference.search.row_wise import load_search_kernels
from probgram.inference.surrogates.proposals import Proposer, replace_candidates
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError
from probgram.runtime.workers import Workers

ENUMERATION = EnumerationConfig(count=3000)
MAX_ENUMERATED_COUNT = 500  # of the ranked formulas that become candidates
SCREENING_ROW_COUNT = 256  # on which a larger space is explored
EVOLUTION_COUNT = 4
PROPOSAL_COUNT = 8  # of the ordinary search's best formulas, which are parsed
MAX_PARAMETRIZATIONS = 4
# Each step's fraction of the remaining time, at most.
ENUMERATION_FRACTION, PROPOSAL_FRACTION, EVOLUTION_FRACTION = 0.4, 0.4, 0.8


def search_text_grammar(
    search: Proposer, run: RunConfig, problem: Problem, starts: Sequence[Formula], deadline: Deadline
) -> InferenceResult:
    """Search a row-wise `problem`. `search` takes one with the scientific grammar."""
    screening = problem.subsample_rows(SCREENING_ROW_COUNT, run.seed)
    ranked = rank_space(screening, deadline.take_fraction(ENUMERATION_FRACTION), run, ENUMERATION)
    scores = ranked.candidates.scores
    count = min(int((scores > scores[0] - LOG_POSTERIOR_WINDOW).sum()), MAX_ENUMERATED_COUNT)
    candidates = CandidateSet(screening.evidence, ranked.candidates[:count])
    is_confirmed = ranked.has_converged and ranked.formula_count != ENUMERATION.count
    sources = [candidates]
    if not is_confirmed:
        proposed = _propose_candidates(search, screening, starts, deadline.take_fraction(PROPOSAL_FRACTION))
        sources.append(CandidateSet(screening.evidence, proposed))
        candidates, is_confirmed = _merge_sources(sources)
        if not is_confirmed or check_lack_of_fit(screening.evidence, candidates.best.fit):
            name, task_deadline = (
                candidates.best.fit.likelihood.name,
                deadline.take_fraction(EVOLUTION_FRACTION),
            )
            tasks = [
                EvolutionTask(screening, name, run.seed, i, task_deadline) for i in range(EVOLUTION_COUNT)
            ]
            evolved = Workers(run.n_jobs, load_search_kernels).map(evolve_derivations, tasks, deadline)
            sources += [CandidateSet(screening.evidence, one) for one in evolved]
            candidates, is_confirmed = _merge_sources(sources)
    convergence = Convergence.CONVERGED if is_confirmed else Convergence.RESTARTS_DISAGREE
    if screening is not problem:
        problem = replace(problem, explicit_log_priors={one.formula: one.log_prior for one in candidates})
        rescored = candidates.rescore(problem, WARM_FIT, deadline, PROPOSAL_COUNT * EVOLUTION_COUNT)
        convergence = Convergence.NOT_RESCORED if deadline.has_expired else convergence
        candidates = rescored or candidates.rescore_single_step(problem)
    termination = Termination.from_deadline(deadline, deadline.shared_state.has_truncated_work)
    return replace_candidates(InferenceResult(candidates, termination, convergence), candidates)


def _merge_sources(sources: Sequence[CandidateSet]) -> tuple[CandidateSet, bool]:
    """Return the union of independent results, and whether two of them lead with its best curve."""
    merged = sources[0].merge(itertools.chain(*sources[1:])) or sources[0]
    return merged, sum(
        is_same_curve(merged.evidence, merged.best.fit, one.best.fit) for one in sources if one
    ) > 1


def _propose_candidates(
    search: Proposer, problem: Problem, starts: Sequence[Formula], deadline: Deadline
) -> list[Candidate]:
    """Score those forms of `starts`, and of the ordinary search's best formulas, that the grammar derives."""
    functions = [name for name in problem.grammar.functions if OPERATORS[name].weight]
    grammar = Grammar.scientific(problem.grammar.names, functions)
    found = search(
        replace(problem, grammar=grammar, has_plain_prior=True), starts, deadline.take_fraction(0.8)
    )
    log_priors: dict[Formula, float] = {}
    for form in _generate_forms([*starts, *(one.formula for one in found.candidates[:PROPOSAL_COUNT])]):
        if deadline.has_expired:
            break
        with contextlib.suppress(InputError):  # it is too long to parse
            if form.size <= MAX_PARSED_SIZE and form not in log_priors:
                log_priors[form] = problem.log_prior(form)
    problem = replace(problem, explicit_log_priors=log_priors)
    return [problem.score(form) for form, log_prior in log_priors.items() if log_prior > -math.inf]


def _generate_forms(formulas: Iterable[Formula]) -> Iterator[Formula]:
    """Yield equivalent forms with the fitted values, also with every coefficient free."""
    for formula in formulas:
        forms = [formula]
        with contextlib.suppress(*UNDEFINED_ERRORS):
            forms.append(free_coefficients(formula))
            moves = generate_bracket_normalizations(forms[-1])
            forms += [move() for move in itertools.islice(moves, MAX_PARAMETRIZATIONS)]
        yield from close_under_rewrites(forms)
