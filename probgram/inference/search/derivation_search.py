"""One evolutionary search over a grammar's derivations, so that every formula is within the grammar."""

import contextlib
import heapq
import math
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.tree import Formula
from probgram.fitting.batches import TapeBatch
from probgram.grammar.rules import RuleSet
from probgram.inference.forward.base import HASHED_FIT
from probgram.inference.problem import Candidate, Problem
from probgram.runtime.deadline import Deadline
from probgram.runtime.seeds import make_rng

GENERATION_SIZE = 150
MAX_GENERATION_COUNT = 40
MAX_STALLED_COUNT = 8  # generations without a better formula
PARENT_COUNT = 40  # the best formulas so far, of which the better ones are drawn more often
RESULT_COUNT = 30
MAX_DERIVATION_LENGTH = 120

type Derivation = tuple[int, ...]  # rule indices in preorder


class Individual(NamedTuple):
    score: float
    log_prior: float
    formula: Formula
    derivation: Derivation


@dataclass(frozen=True, eq=False)
class EvolutionTask:
    problem: Problem
    likelihood_name: str  # the only one under which the generations are compared
    seed: int
    index: int
    deadline: Deadline


def evolve_derivations(task: EvolutionTask) -> list[Candidate]:
    """Return the best candidates found, each with the prior of the best derivation that was seen."""
    problem, rng = task.problem, make_rng(task.seed, task.index)
    rules, restricted = problem.grammar.rules, problem.restrict_likelihoods([task.likelihood_name])
    population: dict[Formula, Individual] = {}
    parents: list[Individual] = []
    stalled_count = 0
    for _ in range(MAX_GENERATION_COUNT):
        if task.deadline.has_expired or stalled_count == MAX_STALLED_COUNT:
            break
        derivations = [_propose_derivation(rules, parents, rng) for _ in range(GENERATION_SIZE)]
        _add_individuals(restricted, population, derivations)
        previous, parents = (
            parents[:1],
            heapq.nlargest(PARENT_COUNT, population.values(), attrgetter("score")),
        )
        stalled_count = stalled_count + 1 if previous == parents[:1] else 0
    best = [one for one in parents[:RESULT_COUNT] if one.score > -math.inf]
    problem = replace(problem, explicit_log_priors={one.formula: one.log_prior for one in best})
    return [problem.score(one.formula, HASHED_FIT) for one in best]


def _add_individuals(
    problem: Problem, population: dict[Formula, Individual], derivations: list[Derivation]
) -> None:
    rules, new = problem.grammar.rules, dict[Formula, Individual]()
    for derivation in dict.fromkeys(derivations):
        size = sum(rules.rules[index].size for index in derivation)
        if size > (problem.max_size or math.inf) or len(derivation) > MAX_DERIVATION_LENGTH:
            continue
        with contextlib.suppress(*UNDEFINED_ERRORS):
            formula = rules.build_formula(derivation)
            log_prior = rules.compute_log_probability(derivation) + problem.compute_log_prior_odds(formula)
            known = new.get(formula) or population.get(formula)
            if known is None or log_prior > known.log_prior:
                new[formula] = Individual(-math.inf, log_prior, formula, derivation)
    log_evidences = problem.score_batch(TapeBatch.from_formulas(problem.evidence.compiler, list(new)))[0]
    for individual, log_evidence in zip(new.values(), log_evidences.tolist(), strict=True):
        population[individual.formula] = individual._replace(score=individual.log_prior + log_evidence)


def _propose_derivation(rules: RuleSet, parents: list[Individual], rng: np.random.Generator) -> Derivation:
    """Replace a subtree of a parent by a new one, a new one around it, or one from another parent."""
    if not parents:
        return tuple(rules.sample_derivation(rng))
    parent, donor = (parents[int(len(parents) * rng.random() ** 2)].derivation for _ in range(2))
    start = int(rng.integers(len(parent)))
    end, symbol = _find_subtree_end(rules, parent, start), rules.rules[parent[start]].symbol
    subtree = tuple(rules.sample_derivation(rng, symbol))
    match rng.integers(3):
        case 0 if span := _draw_subtree(rules, subtree, symbol, rng, first_index=1):
            subtree = subtree[: span.start] + parent[start:end] + subtree[span.stop :]
        case 1 if span := _draw_subtree(rules, donor, symbol, rng):
            subtree = donor[span]
    return parent[:start] + subtree + parent[end:]


def _draw_subtree(
    rules: RuleSet, derivation: Derivation, symbol: str, rng: np.random.Generator, first_index: int = 0
) -> slice | None:
    starts = [i for i in range(first_index, len(derivation)) if rules.rules[derivation[i]].symbol == symbol]
    if not starts:
        return None
    start = starts[rng.integers(len(starts))]
    return slice(start, _find_subtree_end(rules, derivation, start))


def _find_subtree_end(rules: RuleSet, derivation: Derivation, index: int) -> int:
    open_count = 1
    while open_count:
        open_count += len(rules.rules[derivation[index]].children) - 1
        index += 1
    return index
