"""The known modes, to which a chain can jump. The archive is frozen while draws are recorded."""

import math
from collections.abc import Iterable
from random import Random

from probgram.expression.tree import NAMED_PARAMETER_MARK, Formula
from probgram.inference.candidates import find_representatives
from probgram.inference.mcmc.subtree_proposal import Categorical, SubtreeProposal
from probgram.inference.problem import Candidate

MAX_ARCHIVE_SIZE = 400  # formulas
P_NEW_FORMULA = 0.02  # that a jump samples a new formula, so that every jump is reversible
P_TEMPERED_JUMP = 0.2  # that a jump follows the tempered scores, which favor lower ranks
JUMP_TEMPERATURE = 3.0  # the divisor of those scores
MIN_LOG_WEIGHT = -50  # relative to the best formula's; it prevents underflow


def find_simplest_forms(candidates: Iterable[Candidate]) -> dict[str, Candidate]:
    """Map each candidate's key to its equivalent form of the highest prior, the one whose draws count."""
    by_formula = {candidate.formula: candidate for candidate in candidates}
    pairs = find_representatives(
        (formula, one.log_prior) for formula, one in by_formula.items() if not is_curve(formula)
    )
    representatives = dict(pairs)
    return {formula.key: by_formula[representatives.get(formula, formula)] for formula in by_formula}


def is_curve(formula: Formula) -> bool:
    """Whether a chain's formula is a standard curve: no other has named parameters."""
    return NAMED_PARAMETER_MARK in formula.key


class Archive:
    """An independence proposal on the best `candidates`. With none, the chains make no jumps."""

    def __init__(self, candidates: Iterable[Candidate] = ()) -> None:
        modes = sorted(candidates, key=lambda mode: (-mode.score, mode.key))[:MAX_ARCHIVE_SIZE]
        simplest_forms = find_simplest_forms(modes)
        # Draws of other equivalent forms are discarded, so any weight is valid. None may exceed the simplest.
        self.penalties = {
            mode.key: max(mode.score - simplest_forms[mode.key].score + 1, 0.0)
            for mode in modes
            if simplest_forms[mode.key] is not mode
        }
        self.formulas = {mode.key: mode.formula for mode in modes}
        scores = {mode.key: mode.score - self.penalties.get(mode.key, 0.0) for mode in modes}
        self.best_score = max(scores.values(), default=math.inf)
        gaps = [score - self.best_score for score in scores.values()]
        cold = [math.exp(max(gap, MIN_LOG_WEIGHT)) for gap in gaps]
        hot = [math.exp(max(gap / JUMP_TEMPERATURE, MIN_LOG_WEIGHT)) for gap in gaps]
        hot_scale = P_TEMPERED_JUMP / (1 - P_TEMPERED_JUMP) * sum(cold) / (sum(hot) or 1.0)
        self._keys = Categorical({key: cold[i] + hot_scale * hot[i] for i, key in enumerate(scores)})

    def propose_jump(self, q: SubtreeProposal, rng: Random, old: Formula) -> tuple[Formula, float]:
        is_new = rng.random() < P_NEW_FORMULA
        new = q.sample_sum(rng) if is_new else self.formulas[self._keys.sample_value(rng)]
        return new, self._score_jump(q, old) - self._score_jump(q, new)

    def _score_jump(self, q: SubtreeProposal, formula: Formula) -> float:
        if is_curve(formula):
            return (
                math.log(1 - P_NEW_FORMULA) + self._keys.log_prob(formula.key)
                if formula.key in self.formulas
                else -math.inf
            )
        log_new = math.log(P_NEW_FORMULA) + q.score_sum(formula)
        if formula.key not in self.formulas:
            return log_new
        return math.log((1 - P_NEW_FORMULA) * math.exp(self._keys.log_prob(formula.key)) + math.exp(log_new))
