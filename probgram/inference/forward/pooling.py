"""Finds which parameters of a law the groups share, and sums the evidence over the choices.

Each parameter varies between groups with prior probability VARYING_PROBABILITY, unless the user has decided.
Its values then come from a population, as `fitting.group_solver` describes.
"""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.grouping import index_group_parameters
from probgram.expression.parameters import get_named_parameters
from probgram.expression.rounding import format_percent
from probgram.expression.tree import Formula
from probgram.fitting.bounded_solver import COARSE_TOLERANCE, FINE_TOLERANCE, MAX_FINE_STEPS
from probgram.fitting.curve_priors import get_prior_bounds
from probgram.fitting.fit import Fit
from probgram.fitting.group_expansion import GroupExpansion
from probgram.fitting.group_noise import GroupNoise, accepts_group_noise, estimate_group_noise
from probgram.fitting.group_solver import GroupMode, GroupSolver, GroupValues
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.random_starts import find_linear_parameters
from probgram.model.likelihoods.base import Likelihood
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError

VARYING_PROBABILITY = 0.3
GROUP_NOISE_PROBABILITY = 0.2  # that constant noise has a level for each group
LOG_SCALE_PROBABILITY = 0.75  # that a varying parameter is log-normal; 1 minus this if it is one of a sum's
MAX_TRIAL_STEPS = 30  # of the fit of one choice
TRIAL_TOLERANCE = 0.01  # nats
LOG_EVIDENCE_WINDOW = 5.0  # nats behind the best choice, within which another one matters
MAX_REFINEMENT_STEPS = 100
REFINEMENT_TOLERANCE = 1e-6  # nats
MAX_NOISE_ROUNDS = 8  # of fitting the values and the groups' noise levels in turn
NOISE_TOLERANCE = 0.05  # of the logarithm of a group's noise level
MAX_PARAMETER_COUNT = 300  # counting a varying parameter once for each group
MAX_PARAMETERS_FOR_SWAPS = 4  # with more, exchanging a varying and a shared parameter is not tried
MAX_SMALL_GROUP_ROW_COUNT = 2  # a group this small is shrunk, even among too few groups for a population
MIN_CLEAR_PROBABILITY = 0.9  # below it, a note says that a parameter's pooling is uncertain


class _Choice(NamedTuple):
    varying: frozenset[str]
    likelihood_name: str
    has_group_noise: bool = False


class _ChoiceFit(NamedTuple):
    log_joint: float  # the log evidence plus the log prior of the choice
    choice: _Choice
    mode: GroupMode
    group_noise: GroupNoise | None


class PoolingSearch:
    """Hill climbing over the sets of varying parameters of `law`, all of whose parameters are named.

    `prescribed` says whether a parameter varies, for those that the evidence is not to decide.
    """

    def __init__(
        self,
        evidence: MarginalLikelihood,
        law: Formula,
        prescribed: Mapping[str, bool],
        max_steps: int = MAX_TRIAL_STEPS,
        bounds: Floats | None = None,
        min_log_evidence: float = -math.inf,
    ) -> None:
        assert evidence.data.groups
        self.evidence = evidence
        self.law = law
        self._groups = evidence.data.groups
        self._names = list(get_named_parameters(law))
        self._required = frozenset(name for name in self._names if prescribed.get(name))
        self._undecided = [name for name in self._names if name not in prescribed]
        self._max_steps = min(max_steps, MAX_TRIAL_STEPS)
        self._solver = GroupSolver(evidence, law, get_prior_bounds(law) if bounds is None else bounds)
        self._is_linear = find_linear_parameters(law)
        self._fits: dict[_Choice, _ChoiceFit] = {}
        self._min_log_evidence = min_log_evidence  # below which a choice need not be fitted precisely
        self._tried: set[_Choice] = set()
        if evidence.data.x_sigma and self._groups.has_population:
            raise InputError(
                t"{'x_sigma':option} does not apply to a population of {len(self._groups.labels)} groups."
                t" Fit the groups one by one, or drop it."
            )
        if (count := self._count_parameters(self._required)) > MAX_PARAMETER_COUNT:
            raise InputError(
                t"{'varying':option} gives the {len(self._groups.labels)} groups {count} values in all."
                t" The limit is {MAX_PARAMETER_COUNT}, so let fewer constants vary."
            )

    @property
    def best(self) -> _ChoiceFit | None:
        return max(self._fits.values(), key=lambda fit: fit.log_joint, default=None)

    def try_extremes(self, likelihood: Likelihood, group_values: Floats | None = None) -> None:
        """Let none, the linear ones, and all of the parameters vary, from the law's and `group_values`."""
        own_values = np.outer(
            list(get_named_parameters(self.law).values()), np.ones(len(self._groups.labels))
        )
        linear = np.array(self._names)[self._is_linear].tolist()
        extremes = [self._required | set(self._undecided) & set(names) for names in (linear, self._names, [])]
        for values in [own_values] if group_values is None else [own_values, group_values]:
            start = _make_start(values)
            for index, varying in enumerate(dict.fromkeys(extremes)):
                if index == 2 and self.best and self.best.log_joint < self._min_log_evidence:
                    break  # sharing more cannot rescue a law that misses the rows
                self._try_choice(_Choice(varying, likelihood.name), start)

    def resume_from(self, fit: Fit) -> None:
        """Try the choice that a fit of the law's expanded formula to other rows embodies."""
        indices = index_group_parameters(self.law, fit.initial_formula, self._groups.labels)
        varying = frozenset(self._names).difference(get_named_parameters(fit.initial_formula))
        for choice in self._generate_noise_choices(varying):
            self._try_choice(choice, _make_start(fit.parameters[indices]))

    def improve_pooling(self, deadline: Deadline) -> None:
        """Change one parameter's pooling, or the noise, until no such change helps."""
        current = None
        while self.best is not current:
            current = self._get_best()
            varying = current.choice.varying
            toggles = [{name} for name in self._undecided]
            if len(self._names) <= MAX_PARAMETERS_FOR_SWAPS:  # correlated parameters can replace each other
                toggles += [
                    {first, second}
                    for first in self._undecided
                    for second in self._undecided
                    if first in varying and second not in varying
                ]
            choices = [current.choice._replace(varying=varying ^ toggle) for toggle in toggles]
            for choice in [*self._generate_noise_choices(varying), *choices]:
                if choice not in self._tried and not deadline.has_expired:
                    self._try_choice(choice, current.mode.parameters, current.group_noise)

    def compute_log_evidence(self) -> float:
        return float(np.logaddexp.reduce([fit.log_joint for fit in self._fits.values()]))

    def finish_fit(self, is_refined: bool) -> tuple[Fit, Formula, float]:
        """Return the most probable choice's fit, the law with typical values, and the log evidence of all.

        If `is_refined`, the populations' scales are chosen, and the fit has full precision.
        """
        best, log_evidence = self._get_best(), self.compute_log_evidence()
        varying = best.choice.varying
        has_small_group = self._solver.row_counts.min() <= max(len(varying), MAX_SMALL_GROUP_ROW_COUNT)
        is_shrunk = bool(varying) and (self._groups.has_population or has_small_group)
        if is_refined and log_evidence > -math.inf:
            best, log_gain = self._select_scales(best)
            log_evidence += log_gain
            if is_shrunk or best.group_noise:
                start, noise = best.mode.parameters, best.group_noise
                best = (
                    self._fit_choice(best.choice, start, noise, MAX_REFINEMENT_STEPS, REFINEMENT_TOLERANCE)
                    or best
                )
        expansion = GroupExpansion(self.evidence, self.law, self._solver.bounds, best.mode)
        noise_model = self._get_likelihood(best.choice, best.group_noise), best.group_noise
        if is_shrunk:
            fit, law = expansion.make_shrunk_fit(*noise_model)
        elif is_refined:
            fit, law = expansion.maximize_likelihood(*noise_model, MAX_FINE_STEPS, FINE_TOLERANCE)
        else:
            fit, law = expansion.maximize_likelihood(*noise_model, self._max_steps, COARSE_TOLERANCE)
        return fit, law, log_evidence if fit.log_evidence > -math.inf else -math.inf

    def get_means(self) -> dict[str, float]:
        return dict(zip(self._names, self._get_best().mode.parameters.values[:, -1].tolist(), strict=True))

    def describe_uncertain_pooling(self) -> tuple[str, ...]:
        log_evidence, best, notes = self.compute_log_evidence(), self._get_best().choice, []
        if log_evidence == -math.inf:
            return ()
        for name in self._undecided:
            fits = [fit for fit in self._fits.values() if name in fit.choice.varying]
            probability = sum(math.exp(fit.log_joint - log_evidence) for fit in fits)
            if (probability if name in best.varying else 1 - probability) < MIN_CLEAR_PROBABILITY:
                notes.append(
                    f"It is unclear whether {name} differs between groups:"
                    f" {format_percent(probability)} that it does."
                )
        return tuple(notes)

    def _get_best(self) -> _ChoiceFit:
        best = self.best
        assert best
        return best

    def _count_parameters(self, varying: frozenset[str]) -> int:
        return len(self._names) + len(varying) * (len(self._groups.labels) - 1)

    def _generate_noise_choices(self, varying: frozenset[str]) -> Iterator[_Choice]:
        for name, likelihood in self.evidence.likelihoods.items():
            yield _Choice(varying, name)
            if accepts_group_noise(likelihood, self.evidence.data):
                yield _Choice(varying, name, has_group_noise=True)

    def _get_likelihood(self, choice: _Choice, noise: GroupNoise | None) -> Likelihood:
        likelihood = self.evidence.likelihoods[choice.likelihood_name]
        return noise.weight_likelihood(likelihood, self._groups.codes) if noise else likelihood

    def _try_choice(self, choice: _Choice, start: GroupValues, noise: GroupNoise | None = None) -> None:
        self._tried.add(choice)
        if self._count_parameters(choice.varying) > MAX_PARAMETER_COUNT:
            return
        is_varying = np.array([name in choice.varying for name in self._names], dtype=bool)
        values = np.where(is_varying[:, None], start.values, start.values[:, -1:])
        is_positive = (self._solver.bounds[0] >= 0) & (values > 0).all(axis=1)
        is_logarithmic = is_varying & is_positive
        is_known = (start.spreads > 0) & (is_logarithmic == start.is_logarithmic)
        spreads = np.where(is_varying, np.where(is_known, start.spreads, np.inf), 0.0)
        start = GroupValues(values, spreads, is_logarithmic)
        fit, earlier = self._fit_choice(choice, start, noise, self._max_steps), self._fits.get(choice)
        if fit and (earlier is None or fit.log_joint > earlier.log_joint):
            self._fits[choice] = fit
            self._min_log_evidence = max(self._min_log_evidence, fit.log_joint - LOG_EVIDENCE_WINDOW)

    def _fit_choice(
        self,
        choice: _Choice,
        start: GroupValues,
        noise: GroupNoise | None,
        max_steps: int,
        tolerance: float = TRIAL_TOLERANCE,
    ) -> _ChoiceFit | None:
        noise, log_odds = noise if choice.has_group_noise else None, 0.0
        # The evidence is below the likelihood. The rounds of a group's noise can still gain much.
        is_final = choice.has_group_noise or tolerance < TRIAL_TOLERANCE
        loss_cutoff = math.inf if is_final else -self._min_log_evidence
        for remaining_rounds in reversed(range(MAX_NOISE_ROUNDS)):
            likelihood = self._get_likelihood(choice, noise)
            mode = self._solver.fit_values(start, likelihood, max_steps, tolerance, loss_cutoff)
            if mode is None or (choice.has_group_noise and mode.log_evidence == -math.inf):
                return None
            if not choice.has_group_noise:
                break
            ratios = noise.ratios[:-1] if noise else np.ones(len(self._groups.labels))
            estimate, log_odds = estimate_group_noise(mode, likelihood, self._groups.codes, ratios)
            is_converged = np.abs(np.log(estimate.ratios[:-1] / ratios)).max() < NOISE_TOLERANCE
            if noise and (is_converged or not remaining_rounds):
                break
            start, noise = mode.parameters, estimate
        assert mode
        return _ChoiceFit(mode.log_evidence + log_odds + self._compute_log_prior(choice), choice, mode, noise)

    def _compute_log_prior(self, choice: _Choice) -> float:
        prior = self.evidence.likelihood_priors[choice.likelihood_name]
        if accepts_group_noise(self.evidence.likelihoods[choice.likelihood_name], self.evidence.data):
            prior *= GROUP_NOISE_PROBABILITY if choice.has_group_noise else 1 - GROUP_NOISE_PROBABILITY
        for name in self._undecided:
            prior *= VARYING_PROBABILITY if name in choice.varying else 1 - VARYING_PROBABILITY
        return math.log(prior)

    def _select_scales(self, best: _ChoiceFit) -> tuple[_ChoiceFit, float]:
        """Weigh a log scale for each varying parameter of one sign. Also return the gain in log evidence."""
        log_gain = 0.0
        for index in np.flatnonzero(best.mode.parameters.spreads):
            values, spreads, is_logarithmic = copy.deepcopy(best.mode.parameters)
            if is_logarithmic[index] or not (np.sign(values[index]) * values[index, -1] > 0).all():
                continue
            is_logarithmic[index] = True
            spreads[index] /= abs(values[index, -1])
            start = GroupValues(values, spreads, is_logarithmic)
            if not (other := self._fit_choice(best.choice, start, best.group_noise, self._max_steps)):
                continue
            is_coefficient = self._is_linear[index] and self._is_linear.sum() > 1
            prior = 1 - LOG_SCALE_PROBABILITY if is_coefficient else LOG_SCALE_PROBABILITY
            log_weights = math.log(1 - prior), math.log(prior) + other.log_joint - best.log_joint
            log_gain += np.logaddexp(*log_weights)
            best = other if log_weights[1] > log_weights[0] else best
        return best, float(log_gain)


def _make_start(values: Floats) -> GroupValues:
    """Make a start with unknown spreads from `values`, of shape (parameters, groups)."""
    values = np.column_stack([values, np.median(values, axis=1)])
    return GroupValues(values, np.zeros(len(values)), np.zeros(len(values), dtype=bool))
