"""Converts the chains' draws to a posterior, and diagnoses their convergence."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from probgram.expression.structure import get_structure_key, group_by_structure, have_same_structure
from probgram.inference.candidates import CandidateSet
from probgram.inference.chains import MIN_DRAWS_PER_CHAIN, Chains, compute_mixing
from probgram.inference.include import get_grammar_form
from probgram.inference.mcmc.archive import is_curve
from probgram.inference.mcmc.chain import JUMP
from probgram.inference.mcmc.sampler import Sampler
from probgram.inference.problem import Candidate
from probgram.inference.result import Convergence, InferenceResult
from probgram.inference.standard_curves.merging import add_derivation, find_equal_index

MAX_R_HAT = 1.05
MIN_EFFECTIVE_DRAWS = 100
NEGLIGIBLE_ERROR = 0.02  # a Monte Carlo error that overrides both limits, which one rare excursion can break
MIN_CLASS_PROBABILITY = 0.05  # of a structure class whose mixing is checked
MAX_CLASSIFIED_COUNT = 100  # the most frequent formulas are grouped into structure classes
AGREEMENT_WINDOW = 3.0  # nats within which the search's best score agrees with the chains'


def summarize_draws(
    sampler: Sampler, search_result: InferenceResult, draw_count: int, thinning: int
) -> InferenceResult | None:
    """Weigh the candidates by the cold replicas' visits. Return None if there are too few draws."""
    draws = sampler.select_draws()
    available_count = min(draw_count * thinning, *map(len, draws))
    length = min(draw_count, available_count)
    if length < min(MIN_DRAWS_PER_CHAIN, draw_count):
        return None
    draws = [[chain[i * available_count // length] for i in range(length)] for chain in draws]
    keys = sorted({key for chain in draws for key, _ in chain})
    candidates, index_by_key = _list_visited_candidates(sampler, keys)
    indices = np.array([[index_by_key[key] for key, _ in chain] for chain in draws])
    weights = np.bincount(indices.ravel()) / indices.size
    frequent = np.argsort(-weights, kind="stable")[:MAX_CLASSIFIED_COUNT]
    classes = group_by_structure(
        [get_grammar_form(candidates[index].formula) for index in frequent], weights[frequent]
    )
    best_class, *other_classes = [frequent[members].tolist() for members in classes]
    other_classes = [each for each in other_classes if weights[each].sum() >= MIN_CLASS_PROBABILITY]
    proposed = sum((chain.proposed for chain in sampler.chains), Counter[str | int]())
    accepted = sum((chain.accepted for chain in sampler.chains), Counter[str | int]())
    rates = {key: accepted[key] / count for key, count in proposed.items()}
    chains = Chains(
        indices,
        np.array([[rate for _, rate in chain] for chain in draws]),
        {name: rates[name] for name in [*sampler.kernel.moves, JUMP] if name in rates},
        tuple(rates[index] for index in range(len(sampler.kernel.inverse_temperatures)) if index in rates),
        sum(chain.proposal_count for chain in sampler.chains),
        *_compute_worst_mixing(candidates, [best_class, *other_classes], indices),
    )
    convergence = Convergence.CONVERGED
    if indices.size < MIN_EFFECTIVE_DRAWS or length < MIN_DRAWS_PER_CHAIN:
        convergence = Convergence.TOO_FEW_DRAWS
    elif not has_mixed(chains):
        convergence = Convergence.CHAINS_NOT_MIXED
    elif not _is_confirmed(candidates[min(best_class)], search_result, sampler):
        convergence = Convergence.CHAINS_NOT_CONFIRMED
    return InferenceResult(
        candidates, convergence=convergence, notes=(str(chains),), log_weights=np.log(weights), chains=chains
    )


def _list_visited_candidates(sampler: Sampler, keys: list[str]) -> tuple[CandidateSet, dict[str, int]]:
    """List the candidates, and each key's index. A reparametrization of a curve counts as that curve."""
    target = sampler.kernel.target
    evidence, curves = target.problem.evidence, list(target.curves.values())
    listed: dict[str, Candidate] = {}
    listed_keys = {}
    for key in keys:
        candidate = sampler.candidates[key]
        index = None if key in target.curves else find_equal_index(evidence, candidate, curves)
        if index is not None:
            candidate = curves[index] = add_derivation(curves[index], candidate)
        if index is not None or key not in listed:
            listed[candidate.key] = candidate
        listed_keys[key] = candidate.key
    candidates = CandidateSet(evidence, listed.values())
    indices = {candidate.key: index for index, candidate in enumerate(candidates)}
    return candidates, {key: indices[listed_key] for key, listed_key in listed_keys.items()}


def has_mixed(chains: Chains) -> bool:
    is_within_limits = chains.r_hat <= MAX_R_HAT and chains.effective_draws >= MIN_EFFECTIVE_DRAWS
    return is_within_limits or chains.error <= NEGLIGIBLE_ERROR


def _compute_worst_mixing(
    candidates: CandidateSet, classes: list[list[int]], indices: NDArray[np.intp]
) -> tuple[float, float, float]:
    """Compute the worst R-hat, effective sample size and Monte Carlo error over several events.

    The events are that a draw is in one of `classes`, and that its size or its score is beyond the median.
    """
    statistics = np.array([(candidate.formula.size, -candidate.score) for candidate in candidates]).T
    events = [values[indices] > np.median(values[indices]) for values in statistics]
    events += [np.isin(indices, members) for members in classes]
    r_hats, effective_sizes = np.array([compute_mixing(event) for event in events]).T
    errors = np.sqrt([event.var() for event in events] / np.maximum(effective_sizes, 1))
    return float(r_hats.max()), float(effective_sizes.min()), float(errors.max())


def _is_confirmed(best: Candidate, search_result: InferenceResult, sampler: Sampler) -> bool:
    """Return whether two independent runs found `best`. Jumps to one archive make any chains agree."""
    if is_curve(best.formula):  # every curve is scored
        return True
    key = get_structure_key(best.formula)
    search_best = search_result.candidates.best
    is_close = search_best.score > best.score - AGREEMENT_WINDOW
    search_agrees = is_close or have_same_structure(get_structure_key(search_best.formula), key)
    if search_agrees and search_result.has_converged:  # two of its restarts agree
        return True
    agreeing_chain_count = sum(
        any(have_same_structure(get_structure_key(formula), key) for formula in formulas)
        for formulas in sampler.independent_formulas
    )
    return agreeing_chain_count >= (1 if search_agrees else 2)
