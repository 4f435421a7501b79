"""One local search: it fills an archive with initial formulas, then applies moves to parents from it."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from probgram.expression.centering import generate_centerings
from probgram.expression.constructors import ONE, UNDEFINED_ERRORS, make_sum, make_term
from probgram.expression.cursor import Move
from probgram.expression.parameters import free_coefficients
from probgram.expression.rewrites import generate_rewrites
from probgram.expression.tree import Formula, Free, Term
from probgram.fitting.fit import Fit
from probgram.fitting.residuals import check_lack_of_fit
from probgram.inference.search.archive import Archive, QueueItem
from probgram.inference.search.moves.edit_moves import generate_edit_moves, generate_pruning_moves
from probgram.inference.search.moves.exponents import list_free_exponents, relax_exponents, round_exponents
from probgram.inference.search.moves.insertion_moves import list_insertion_moves
from probgram.inference.search.moves.power_laws import (
    draw_random_start,
    find_separable_factors,
    fit_power_laws,
    select_log_linear_factors,
)
from probgram.inference.search.moves.rational import generate_rational_starts
from probgram.inference.search.moves.stepwise import generate_forward_selections, generate_pruned_polynomials
from probgram.inference.search.moves.tree_schedule import TreeSchedule
from probgram.inference.search.moves.univariate_moves import UnivariateProposer
from probgram.inference.search.moves.wrapper_moves import WrapperProposer
from probgram.inference.search.sensitivities import NodeSensitivities
from probgram.inference.search.subsample import Subsample
from probgram.inference.search.term_library import TermLibrary
from probgram.runtime.deadline import Deadline


class LocalSearch:
    """`breadth`, from 0 to 1, trades speed for variety. `temperature` is the archive's."""

    def __init__(
        self, sample: Subsample, rng: np.random.Generator, breadth: float, temperature: float
    ) -> None:
        self.archive = Archive(sample, temperature)
        self._sample = sample
        self._config = sample.config
        self._rng = rng
        self._breadth = breadth
        self._is_broad = breadth > sample.config.costly_move_breadth
        library_breadth = breadth * min(1.0, sample.config.library_row_count / sample.row_count)
        self._library = TermLibrary(sample, rng, library_breadth)
        self._wrapper_proposer = WrapperProposer(sample)
        self._univariate_proposer = UnivariateProposer(sample, self._wrapper_proposer, rng)

    def fit_initial_formulas(self, given_formulas: Sequence[Formula], deadline: Deadline) -> None:
        """Fit the initial formulas: `given_formulas`, power laws, regressions and random starts."""
        sample, config, library = self._sample, self._config, self._library
        mean_formula = make_sum([make_term(Free(np.mean(sample.evidence.response)))])
        for formula in (mean_formula, *given_formulas):
            self.archive.try_move(partial(free_coefficients, formula), config.start_iterations, force=True)
        laws = fit_power_laws(sample)
        for law in laws:
            if item := self.archive.try_move(partial(make_sum, [law]), config.start_iterations):
                self._try_roundings(item.fit)

        prefactors = [ONE, *self._draw_prefactors(laws[-1])] if laws else [ONE]
        polynomial_count = 0 if given_formulas else config.polynomial_prefactor_count
        regression_count = config.warm_regression_count if given_formulas else config.initial_regression_count
        generators = [generate_pruned_polynomials(library, p) for p in prefactors[:polynomial_count]]
        generators.append(generate_forward_selections(library, prefactors, self._rng, regression_count))
        if self._is_broad and not given_formulas:
            generators.append(generate_rational_starts(library, prefactors, self._rng))
        for move in itertools.chain(*generators):
            if deadline.has_expired:
                return
            self.archive.try_move(move, config.regression_iterations)
        if laws and sample.log_columns and not given_formulas:
            self._try_random_starts(laws[0], deadline)

    def run_steps(
        self, max_steps: int, max_stalled_steps: int, greedy_probability: float, deadline: Deadline
    ) -> None:
        """Expand one parent a step, until `max_stalled_steps` in a row bring no improvement."""
        config = self._config
        parents = self.archive.generate_parents(greedy_probability, self._rng)
        expansion_period = round(config.best_expansion_period / greedy_probability)
        stalled_steps = 0
        for step, parent in enumerate(itertools.islice(parents, max_steps)):
            if stalled_steps >= max_stalled_steps or deadline.has_expired:
                return
            previous_priority = self._best.priority
            self._expand_parent(parent, config.wrapper_move_count, config.edit_move_count)
            if (step + 1) % expansion_period == 0 and not deadline.has_expired:
                self._expand_parent(self._best, config.best_wrapper_move_count, config.best_edit_move_count)
            if self._is_broad and (step + 1) % config.pareto_wrapper_period == 0 and not deadline.has_expired:
                self._try_wrapper_moves(self.archive.sample_pareto_front(self._rng))
            if step % config.univariate_period == config.univariate_first_step and not deadline.has_expired:
                self._try_univariate_moves(config.univariate_curves_per_step * max_steps, deadline)
            if step % config.restart_period == config.restart_first_step and not deadline.has_expired:
                is_even_restart = step // config.restart_period % 2 == 0
                self._restart_regression(self._best if is_even_restart else parent)
            has_improved = self._best.priority < previous_priority - config.min_improvement
            stalled_steps = 0 if has_improved else stalled_steps + 1

    def run_tree_steps(self, max_steps: int, stops_at_noise: bool, deadline: Deadline) -> None:
        """Search for subexpressions at a few sites, and expand the best formula whenever they improve it."""
        config, sample = self._config, self._sample
        if not (self.archive.best and sample.columns) or sample.row_count < config.min_tree_sample_row_count:
            return
        schedule = TreeSchedule(self._library, max_steps, deadline, self._rng)
        for _ in range(math.ceil(max_steps / config.tree_site_work)):
            if deadline.has_expired or self._is_solved():
                return
            if stops_at_noise and not check_lack_of_fit(sample.evidence, self._best.fit):
                return
            with contextlib.suppress(*UNDEFINED_ERRORS):  # from a parent's zero or NaN coefficient
                self._run_tree_step(schedule, deadline)

    def _run_tree_step(self, schedule: TreeSchedule, deadline: Deadline) -> None:
        config, sample, rng, previous = self._config, self._sample, self._rng, self._best
        best = NodeSensitivities(previous.fit, sample)
        is_greedy = rng.random() < config.tree_greediness
        parent = best if is_greedy else NodeSensitivities(self.archive.sample_pareto_front(rng).fit, sample)
        self._try_tree_moves(schedule.generate_moves(best, parent))
        if self._best.priority > previous.priority - config.min_improvement:
            return
        if not (self._is_solved() or deadline.has_expired):
            self._try_tree_moves(schedule.generate_follow_up_moves(NodeSensitivities(self._best.fit, sample)))
        if not deadline.has_expired:
            self._expand_parent(self._best, config.wrapper_move_count, config.best_edit_move_count)

    def _is_solved(self) -> bool:
        """Whether the best formula has reached the noise floor, and is too short to be an imitation."""
        formula = self._best.fit.initial_formula
        is_short = self._sample.problem.log_prior(formula) > -self._config.max_solved_neg_log_prior
        return is_short and self._sample.is_exact(self._best.fit)

    def _try_tree_moves(self, moves: Iterable[Move]) -> None:
        for move in moves:
            if item := self.archive.try_move(move, self._config.start_iterations, force=True):
                self._try_roundings(item.fit)

    @property
    def _best(self) -> QueueItem:
        assert self.archive.best, "an archive that has yielded a parent has a best item"
        return self.archive.best

    def _draw_prefactors(self, law: Term) -> Iterable[Term]:
        """Return the monomials by which regressions divide the target: some factors of `law`, and all."""
        subset = select_log_linear_factors(self._sample, law)
        subset = subset or [f for f in law.factors if self._rng.random() < self._config.prefactor_probability]
        return dict.fromkeys(make_term(1.0, factors) for factors in (subset, law.factors) if factors)

    def _compute_loss_cutoff(self, item: QueueItem | None) -> float:
        margin = self._config.max_loss_increase_per_row * self._sample.row_count
        return item.fit.loss + margin if item else np.inf

    def _try_random_starts(self, law: Term, deadline: Deadline) -> None:
        for _ in range(int(self._config.random_start_count * self._breadth)):
            if deadline.has_expired:
                return
            with contextlib.suppress(*UNDEFINED_ERRORS):
                formula = draw_random_start(self._sample, law, self._rng)
                loss_cutoff = self._compute_loss_cutoff(self.archive.best)
                fit = self.archive.fit_formula(formula, self._config.start_iterations, loss_cutoff)
                self._try_roundings(fit)

    def _restart_regression(self, parent: QueueItem) -> None:
        """Run stepwise regressions on the target divided by the separable factors of `parent`."""
        if factors := find_separable_factors(parent.fit.formula):
            count = self._config.restart_regression_count
            for move in generate_forward_selections(
                self._library, [make_term(1.0, factors)], self._rng, count
            ):
                self.archive.try_move(move, self._config.restart_iterations)

    def _expand_parent(self, parent: QueueItem, wrapper_move_count: int, edit_move_count: int) -> None:
        sensitivities = NodeSensitivities(parent.fit, self._sample)
        rewrites = generate_rewrites(parent.fit.formula, self._sample.log_columns)
        moves = [
            *list_insertion_moves(sensitivities, self._library, self._rng),
            *self._wrapper_proposer.generate_moves(sensitivities, wrapper_move_count, self._rng),
            *generate_pruning_moves(sensitivities),
            *generate_centerings(parent.fit.formula),
            *self._draw_moves(list(generate_edit_moves(sensitivities)), edit_move_count),
            *self._draw_moves(list(rewrites), self._config.rewrite_move_count),
        ]
        loss_cutoff = self._compute_loss_cutoff(parent)
        children = [self.archive.try_move(move, loss_cutoff=loss_cutoff) for move in moves]
        self._try_roundings(parent.fit)
        self._try_relaxation(parent.fit)
        if best_child := min(filter(None, children), default=None):
            self._try_roundings(best_child.fit)
            if best_child.priority < parent.priority:
                self._try_relaxation(best_child.fit)

    def _try_wrapper_moves(self, parent: QueueItem) -> None:
        """Fit many curves, since the scan's coarse grid of scales cannot rank similar ones."""
        sensitivities = NodeSensitivities(parent.fit, self._sample)
        count = self._config.pareto_wrapper_move_count
        for move in self._wrapper_proposer.generate_moves(sensitivities, count, self._rng):
            self.archive.try_move(move, loss_cutoff=parent.fit.loss)

    def _try_univariate_moves(self, curve_count: int, deadline: Deadline) -> None:
        sensitivities = NodeSensitivities(self._best.fit, self._sample)
        for move in self._univariate_proposer.generate_moves(sensitivities, curve_count, deadline):
            if item := self.archive.try_move(move, self._config.univariate_iterations, force=True):
                self._try_roundings(item.fit)

    def _draw_moves(self, moves: list[Move], count: int) -> list[Move]:
        return [moves[i] for i in self._rng.permutation(len(moves))[:count]]

    def _try_relaxation(self, fit: Fit) -> None:
        """Free as many exponents as the parameter budget allows, fit them, and round them again."""
        config = self._config
        names = list(self._sample.log_columns)
        row_limit = self._sample.row_count // config.min_rows_per_relaxed_parameter
        budget = min(config.max_relaxed_parameter_count, row_limit) - len(fit.parameters)
        probability = min(1.0, budget / max(len(names) * len(fit.parameters), 1))
        probability *= self._rng.choice(config.relaxation_fractions)
        try:
            relaxed = relax_exponents(fit.formula, names, probability, self._rng)
        except UNDEFINED_ERRORS:
            return
        if relaxed != fit.formula:
            self._try_roundings(self.archive.fit_formula(relaxed, config.relaxed_iterations))

    def _try_roundings(self, fit: Fit) -> None:
        """Round the free exponents of `fit`: all at once, and in two stages with a fit in between."""
        archive, config = self.archive, self._config
        exponent_count = len(list_free_exponents(fit.formula))
        if not exponent_count or fit.loss == np.inf:
            return
        confidence = self._rng.choice(config.exponent_confidences)
        round_fit = partial(round_exponents, sample=self._sample, confidence=confidence)
        archive.try_move(partial(round_fit, fit))
        if archive.best and fit.loss < archive.best.fit.loss + config.precise_fit_loss_margin:
            archive.try_move(partial(round_fit, fit, max_distance=config.max_rounding_distance))
        if exponent_count == 1:
            return
        try:
            formula = round_fit(fit, fraction=config.partial_rounding_fraction)
            partial_fit = archive.fit_formula(formula, config.partial_rounding_iterations)
        except UNDEFINED_ERRORS:
            return
        if partial_fit.loss < np.inf and list_free_exponents(partial_fit.formula):
            archive.try_move(lambda: partial_fit.formula, config.converged_iterations)
            archive.try_move(partial(round_fit, partial_fit))
