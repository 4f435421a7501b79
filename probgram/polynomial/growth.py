"""The default method, stepwise growth: apply the best extension, refit all coefficients, and prune."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probgram.data.columns import Floats
from probgram.polynomial.candidate import CandidateTree
from probgram.polynomial.joint_fit import JointFit
from probgram.polynomial.losses import Loss
from probgram.polynomial.proposals import get_penalties, propose_extensions
from probgram.polynomial.tree import Tree

RETENTION_RATIO = 0.7  # of a term's entry penalty, to stay; below 1, so that terms do not oscillate
TRIAL_COUNT = 5  # proposals that are fitted in each round
TRIAL_ITERATIONS = 3  # Levenberg-Marquardt iterations for each of them
FINAL_ITERATIONS = 6  # the same for the best one
MIN_DEVIANCE_DECREASE = 1e-3  # in a round that removes no term
NOISE_CONVERGENCE_RATIO = 1.1  # of successive estimates of the noise variance
LEAVE_ONE_OUT_PENALTY = 2  # deviance per term that leave-one-out implies, as in AIC


@dataclass(frozen=True)
class Growth:
    max_nodes: int
    max_stalled_rounds = 20

    @property
    def max_rounds(self) -> int:
        return 2 * self.max_nodes + 12

    def generate_candidates(self, x: Floats, loss: Loss, rng: np.random.Generator) -> Iterator[CandidateTree]:
        """Yield ever better fits, from a constant until no extension helps. It is deterministic."""
        fit = _initialize_fit(CandidateTree.from_constant(len(x) + 1, loss.fit_constant()), x, loss)
        while True:
            yield fit.tree
            extensions = propose_extensions(fit, self.max_nodes, TRIAL_COUNT)
            trials = [JointFit(tree, fit.x, fit.loss).optimize(TRIAL_ITERATIONS) for tree in extensions]
            if not trials:
                return
            best = prune_terms(min(trials, key=_estimate_test_deviance).optimize(FINAL_ITERATIONS))
            has_stalled = best.deviance > fit.deviance - MIN_DEVIANCE_DECREASE
            if has_stalled and best.tree.term_count >= fit.tree.term_count:
                return
            fit = _iterate_noise_estimate(best)

    def refit_candidate(self, candidate: CandidateTree, x: Floats, loss: Loss) -> CandidateTree:
        return _iterate_noise_estimate(_initialize_fit(candidate, x, loss).optimize(FINAL_ITERATIONS)).tree

    def build_tree(self, candidate: CandidateTree, x: Floats, loss: Loss) -> Tree:
        return Tree.from_steps(x, *candidate.to_steps()).clip_output(loss.max_output)


def prune_terms(fit: JointFit) -> JointFit:
    """Backward elimination: drop each term whose Wald statistic is below its threshold, weakest first."""
    covariance = fit.linear.whitener.T @ fit.linear.whitener
    values = fit.tree.parameters
    thresholds = RETENTION_RATIO * get_penalties(fit.tree)
    dropped = np.zeros(len(values), bool)
    while len(kept := np.flatnonzero(~dropped[:-1])):  # the last parameter is the intercept
        margins = values[kept] ** 2 / np.maximum(covariance.diagonal()[kept], 1e-100) - thresholds[kept]
        if margins.min() >= 0:
            break
        weakest = kept[margins.argmin()]
        direction = covariance[weakest] / covariance[weakest, weakest]
        values = values - direction * values[weakest]
        covariance = covariance - np.outer(direction, covariance[weakest])
        dropped[weakest] = True
    if not dropped.any():
        return fit
    # The Wald statistics are a local approximation, so a refit confirms them, unless it has diverged.
    pruned = JointFit(fit.tree.replace_parameters(values).drop_terms(dropped), fit.x, fit.loss)
    if not pruned.deviance < 2 * fit.deviance + 100:
        return fit
    pruned = pruned.optimize(FINAL_ITERATIONS)
    cutoff = fit.compute_objective(fit.linear.ridge) + thresholds[dropped].sum()
    return pruned if pruned.compute_objective(pruned.linear.ridge) < cutoff else fit


def _iterate_noise_estimate(fit: JointFit) -> JointFit:
    """Alternate estimating the noise and refitting: less noise weakens the ridge, which improves the fit."""
    for _ in range(FINAL_ITERATIONS):
        previous_deviance = fit.deviance
        fit = fit.estimate_noise()
        if fit.deviance < NOISE_CONVERGENCE_RATIO * previous_deviance:
            break
        fit = prune_terms(fit.optimize(FINAL_ITERATIONS))
    return fit


def _estimate_test_deviance(fit: JointFit) -> float:
    return fit.estimate_loo_deviance() + float(np.sum(get_penalties(fit.tree) - LEAVE_ONE_OUT_PENALTY))


def _initialize_fit(tree: CandidateTree, x: Floats, loss: Loss) -> JointFit:
    return JointFit(tree, np.vstack([x, np.zeros(x.shape[1])]), loss).estimate_noise()
