"""The tuning numbers of the rounds of restarts and of the final refinement."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class ScheduleConfig:
    """The fields of `SearchConfig` that apply outside one local search."""

    # Rounds. Work is counted in parents: the formulas that a restart may expand.
    # For each round, the number of restarts and the work of each. The last round repeats.
    rounds: tuple[tuple[int, int], ...] = ((1, 10), (1, 10), (2, 24), (4, 32), (4, 48), (8, 48), (8, 64))
    max_rounds: int = 8  # without max_time
    linear_model_round: int = 2  # before which easy problems end, and so skip a wide table's linear model
    max_few_row_rounds: int = 4  # the same with few rows, once the best fit leaves only noise
    min_round_seconds: float = 0.1  # with less time left, no round starts
    # The multiple of all counts of restarts from `first_wide_round` on, and of `lack_of_fit_work`.
    width: int = 1
    first_wide_round: int = 2

    # Further restarts, by round, while the best candidate lacks fit: those of the compiled search, and those
    # for implicit relations. Without lack of fit, half of the former run, with that candidate as an oracle.
    tree_restart_counts: tuple[int, ...] = (1, 1, 2, 2, 4, 4, 6)
    implicit_restart_counts: tuple[int, ...] = (0, 0, 6, 6, 6, 4, 4)
    implicit_works: tuple[int, ...] = (12, 12, 12, 12, 24)
    implicit_tree_fraction: float = 0.35  # of that work, for the compiled search
    lack_of_fit_share: float = 0.5  # of its other restarts that a round of more than two then keeps
    min_tree_row_count: int = 32  # in a table, for either kind
    min_tree_max_size: int = 10  # under a lower `max_size` nearly all their formulas are too large
    min_oracle_row_count: int = 200  # from which a fit that leaves only noise is more precise than the rows
    # Below this unexplained fraction the data are clean. Every second further restart then includes the rows
    # that the best candidate fits worst, as a term may vanish on all others.
    tree_clean_residual: float = 5e-3
    worst_row_count: int = 12

    # One restart.
    restart_row_count: int = 256
    continuation_row_count: int = 1000  # for a restart that continues from the best candidates
    max_imitation_residual: float = 0.2  # below which one that lacks fit needs no more rows than the others
    continuation_best_count: int = 8  # best candidates from which it continues, beside the simpler ones
    full_breadth_index: int = 3  # the index of the first restart that uses the whole term library
    fresh_greediness: float = 0.15  # the probability of expanding the best queued formula
    continuation_greediness: float = 0.4
    min_stalled_iterations: int = 4  # a restart ends after half its work, or this many, without improvement
    hot_restart_period: int = 4  # one fresh restart in this many is tempered, whatever the residuals
    # Fractions of the target's variation that the best candidate leaves unexplained. Below the first every
    # added term pays, so restarts are tempered; above the second it says little about the noise.
    clean_data_residual: float = 1e-3
    poor_fit_residual: float = 0.5

    # The scan of similarity forms, on tables of few rows.
    similarity_round: int = 1  # before which it runs
    max_similarity_input_count: int = 4
    similarity_prefactor_count: int = 400  # the most probable products of powers
    similarity_argument_count: int = 100
    similarity_form_count: int = 40  # that are fitted
    similarity_snapping_budget: int = 80

    # Selection of a restart's formulas for scoring on all rows.
    best_count: int = 14
    promising_count: int = 10
    max_row_ratio: float = 4.0  # by which more rows are assumed to multiply a difference in loss
    snapping_gain_per_parameter: float = 6.0  # nats
    min_simple_loss_decrease: float = 3.0  # nats, for a simpler formula to be selected too
    max_simple_count: int = 20  # of those; on clean data each added term would qualify
    max_selected_loss_excess: float = 100.0  # nats over the best formula's, beyond which only that counts
    refinement_seconds: float = 0.06  # that a restart reserves for refinement
    min_restart_seconds: float = 0.09  # with less time left, no restart but the first begins

    # Refinement.
    final_max_steps: int = 100
    refinement_max_steps: int = 25
    full_data_max_steps: int = 8  # from parameters fitted to tens of thousands of rows
    snapping_budget: int = 30  # parameters plus formulas that one restart tries to snap
    thorough_snapping_count: int = 3  # formulas whose other parametrizations are snapped too
    max_thorough_parameter_count: int = 8
    max_snapped_count: int = 25  # snapped formulas that are scored under every likelihood
    min_kept_count: int = 10  # candidates that are kept however improbable
    max_kept_count: int = 2000

    # Long tables.
    max_search_row_count: int = 4000  # on which restarts compare their candidates
    max_snapping_row_count: int = 30_000
    rescoring_row_budget: int = 2_000_000  # rows times candidates
    min_rescored_count: int = 12
    rescoring_seconds: float = 0.4  # reserved for rescoring, plus the next field for each row
    rescoring_seconds_per_row: float = 6e-6

    # Convergence: the best structure must stand unbeaten for more work the more complex it is.
    agreement_window: float = 2.0  # nats behind the best candidate, within which a restart agrees with it
    agreement_candidate_count: int = 5  # of each restart, that may agree
    max_remembered_restarts: int = 200
    base_work: float = 10.0  # at `base_complexity`
    base_complexity: float = 30.0  # nats of prior, plus `snapping_gain_per_parameter` for each parameter
    complexity_scale: float = 10.0  # nats over which the required work grows by a factor of e
    max_work_exponent: float = 4.0
    max_exact_fit_work: float = 60.0
    # Once many rows are matched exactly: the work in all, that of one restart, and its number of starts.
    solved_work: float = 16.0
    exact_fit_work: int = 8
    exact_start_count: int = 2
    exact_restart_count: int = 2
    few_row_count: int = 100  # with so few rows, residuals cannot expose a poor fit
    unanimous_weak_data_work: float = 50.0  # with few rows or a poor fit, if all restarts agree
    weak_data_work: float = 350.0  # otherwise
    leading_curve_work: float = 150.0  # in all, while a standard curve leads
    alternative_work: float = 300.0  # if another structure fits as well
    unconfirmed_work_factor: float = 4.0  # if no two restarts agree
    min_unconfirmed_work: float = 1000.0
    lack_of_fit_work: float = 600.0
