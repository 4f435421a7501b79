"""Merges named formulas with an engine's own, where both describe one family of curves."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.candidates import CandidateSet
from probgram.inference.curves import is_same_family
from probgram.inference.problem import Candidate


def find_equal_index(
    evidence: MarginalLikelihood, candidate: Candidate, named: Sequence[Candidate]
) -> int | None:
    """Find the index of the one of `named` that reparametrizes `candidate`."""
    return next((i for i, one in enumerate(named) if is_same_family(evidence, one.fit, candidate.fit)), None)


def add_derivation(named: Candidate, other: Candidate) -> Candidate:
    """Sum over two derivations of one family, each with its own priors on the parameters."""
    log_prior = float(np.logaddexp(named.log_prior, other.log_prior))
    log_evidence = float(np.logaddexp(named.score, other.score)) - log_prior
    return replace(named, log_prior=log_prior, log_evidence=log_evidence)


def merge_named_candidates(candidates: CandidateSet, named: Iterable[Candidate]) -> CandidateSet:
    """Add `named`, each of which absorbs the candidates that only reparametrize it."""
    merged, others = list(named), []
    for candidate in candidates:
        index = find_equal_index(candidates.evidence, candidate, merged)
        if index is None:
            others.append(candidate)
        else:
            merged[index] = add_derivation(merged[index], candidate)
    return CandidateSet(candidates.evidence, [*merged, *others])
