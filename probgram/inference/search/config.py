"""The tuning numbers of the search."""

from dataclasses import dataclass, replace

from probgram.inference.search.tree_config import TreeConfig


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchConfig(TreeConfig):
    """The tuning numbers of the search. They decide which formulas are found, never their final scores.

    A penalty approximates a negative log prior, in nats. A loss is a negative log likelihood, in nats.
    A move count of 0 disables those moves; examples/benchmarks/ablation.py measures the effect.
    """

    # Row weights and fits on the subsample
    min_relative_noise: float = 1e-10
    """Floor of the noise level, as a fraction of the target's variation: below it lie rounding errors."""
    max_weight_floor_quantile: float = 0.3
    """Relative weights are 1/(|y| + floor); the floor is a random quantile of |y| up to this one."""
    outlier_threshold: float = 3.0
    """Residual of the best fit beyond which a row is down-weighted, in standard deviations."""
    fit_tolerance: float = 0.05
    """Loss decrease at which a fit has converged, in nats."""
    start_iterations: int = 30
    """Optimizer iterations for a power law, a random start or a given formula."""
    regression_iterations: int = 8
    """Optimizer iterations for a formula that a linear regression has initialized."""
    restart_iterations: int = 6
    """Optimizer iterations for a formula from a stepwise restart."""
    move_iterations: int = 14
    """Optimizer iterations for the result of any other move."""
    max_loss_increase_per_row: float = 0.4
    """Excess over the parent's loss at which a stalled fit is abandoned, in nats per row."""

    # Column screening
    max_column_count: int = 10
    """Columns that a table may have without being screened."""
    screened_column_count: int = 8
    """Columns that screening keeps when few are significant."""
    min_new_column_count: int = 3
    """Columns that it then keeps, at least, beyond those of the best formula."""
    min_significant_column_count: int = 3
    """Significant columns from which screening keeps only those and the spare ones."""
    spare_column_count: int = 2
    """Insignificant columns that are kept beside the significant ones."""
    screening_significance: float = 5.0
    """Negative log p-value of a significant column, after Bonferroni's correction, in nats."""
    screening_jitter: float = 0.5
    """Scale of the Gumbel noise on a column's log significance."""
    screening_row_count: int = 2000
    """Rows on which columns are tested."""
    max_paired_column_count: int = 64
    """Columns that are also tested in pairs."""

    # Archive
    max_neg_log_prior: float = 260.0
    """Negative log prior above which a formula is not fitted, in nats."""
    clean_sigma: float = 0.03
    """Residual of the best formula, relative to the target's variation, below which a lower bound holds."""
    max_clean_neg_log_prior: float = 110.0
    """That bound, in nats."""
    max_fit_attempts: int = 2
    """Fits of one formula, from different initial values."""
    min_improvement: float = 1.0
    """Decrease of a priority that counts as progress, in nats."""
    min_parameter_penalty: float = 2.0
    """Complexity that each parameter adds at least, in nats."""
    max_remote_violation_loss: float = 8.0
    """Penalty, at most, for missing a constraint at a point or for being undefined in its range, in nats."""
    complexity_bin_width: float = 6.0
    """Range of the complexities that share a queue, in nats."""
    complexity_scale: float = 40.0
    """Complexity over which the probability of becoming a parent falls by a factor of e, in nats."""
    dominance_bin_gap: int = 3
    """Bins by which a formula must be simpler to dominate those with a higher loss."""
    high_temperature: float = 8.0
    """Divisor of the loss where residuals far exceed the noise, so that any added term would lower it."""
    max_equivalent_form_count: int = 2
    """Equivalent forms of one curve that become parents."""
    equivalent_loss_resolution: float = 0.25
    """Resolution at which two losses indicate equivalent forms, in nats."""
    equivalent_form_margin: float = 0.1
    """Priority decrease that admits a further equivalent form, in nats."""

    # Schedule of the local search. A step expands one parent.
    costly_move_breadth: float = 0.5
    """Breadth, from 0 to 1, above which rational starts and wrapper moves on the Pareto front run."""
    best_expansion_period: float = 1.2
    """Greedy steps, on average, between extra expansions of the best formula."""
    pareto_wrapper_period: int = 4
    """Steps between wrapper moves on a formula of the Pareto front."""
    univariate_period: int = 10
    """Steps between univariate moves on the best formula."""
    univariate_first_step: int = 3
    """Index of the first step with univariate moves."""
    restart_period: int = 10
    """Steps between stepwise restarts."""
    restart_first_step: int = 5
    """Index of the first step with a stepwise restart."""

    # Power laws and random starts
    max_power_law_exponent: float = 12.0
    """Largest absolute exponent of an initial power law."""
    curvature_threshold: float = 4.0
    """Curvature in a log-log regression that excludes a column from the prefactor, in standard errors."""
    prefactor_probability: float = 0.6
    """Probability that a factor joins the prefactor, if no column passes the curvature test."""
    random_start_count: int = 24
    """Random variations on a power law, at full breadth."""
    positive_bracket_probability: float = 0.7
    """Probability that a bracket of a random start is 1 + monomial and not 1 - monomial."""
    negative_bracket_peak: float = 0.6
    """Largest value of the monomial in a bracket 1 - monomial."""

    # Stepwise regression
    initial_regression_count: int = 7
    """Regressions at the start of an independent search."""
    warm_regression_count: int = 3
    """Regressions at the start of a search from given formulas."""
    restart_regression_count: int = 6
    """Regressions in a stepwise restart."""
    max_stepwise_term_count: int = 8
    """Terms that forward selection adds."""
    stepwise_monomial_probability: float = 0.4
    """Probability that forward selection is restricted to monomials."""
    min_loss_decrease_per_row: float = 0.02
    """Net contribution below which forward selection drops an earlier term, in nats per row."""
    coefficient_penalty: float = 5.0
    """Penalty of a term's coefficient in a linear regression, in nats."""
    polynomial_prefactor_count: int = 2
    """Prefactors for which backward elimination starts from a full polynomial."""
    max_polynomial_term_count: int = 64
    """Terms of that polynomial."""
    max_polynomial_degree: int = 3
    """Degree of that polynomial, and of those in a rational start."""
    max_pruned_term_count: int = 12
    """Terms that may remain after backward elimination for the result to be fitted."""
    min_rows_per_term: int = 2
    """Rows for each term of any linear regression."""
    min_rows_per_initial_term: int = 4
    """Rows for each term from which backward elimination starts."""
    max_linear_column_count: int = 150
    """Columns up to which a wide table gets a linear model."""
    linear_column_penalty: float = 2.0
    """Penalty of a column in that model beyond the log of the column count, in nats."""
    min_same_sign_fraction: float = 0.8
    """Fraction of the rows that must share the target's sign for roots and exp to be outer functions."""

    # Rational starts
    rational_step_count: int = 7
    """Terms that forward selection adds to the numerator or the denominator."""
    rational_terms_per_step: int = 4
    """Library terms that a step tries in each of the two."""
    rational_outer_function_count: int = 2
    """Random outer functions beside the identity."""
    max_rational_term_count: int = 15
    """Terms of each of the two polynomials from which backward elimination starts."""

    # Term library
    library_row_count: int = 300
    """Rows above which the library's breadth shrinks in proportion, to bound the cost of a scan."""
    monomial_count: int = 2000
    """Monomials."""
    product_count: int = 2200
    """Products of a curve and a monomial."""
    product_curve_count: int = 400
    """Curves from which the products are chosen."""
    product_monomial_count: int = 200
    """Monomials from which the products are chosen."""
    argument_monomial_count: int = 400
    """Monomials that can be a curve's argument."""
    curve_count: int = 2500
    """Curves other than oscillations, at full breadth."""
    oscillation_argument_count: int = 60
    """Monomials of which sines and cosines are included at many frequencies, at full breadth."""
    min_curve_fraction: float = 0.25
    """Fraction of those two counts at breadth 0."""
    monomial_jitter: float = 0.7
    """Half-width of the uniform noise on a power's penalty at full breadth, in nats."""
    oscillation_jitter: float = 2.0
    """Scale of the Gumbel noise on the penalty of an oscillation's argument at full breadth, in nats."""
    column_penalty: float = 1.0
    """Penalty of each occurrence of a column beyond the log of the column count, in nats."""
    oscillation_penalty: float = 8.0
    """Penalty of an oscillation beyond its argument's, in nats."""
    default_shape_penalty: float = 4.0
    """Penalty of a function without a tabulated shape beyond its argument's, in nats."""
    binomial_sum_penalty: float = 0.7
    """Penalty of a sum of two columns beyond their difference's, in nats."""
    binomial_square_penalty: float = 2.5
    """Penalty of squaring both columns of a binomial, in nats."""
    binomial_factor_penalty: float = 1.0
    """Penalty of multiplying a binomial by a third column, beyond that column's, in nats."""
    max_binomial_factor_column_count: int = 7
    """Columns up to which binomials are multiplied by a third column."""
    device_curve_count: int = 2048
    """Curves in the grid of products that an accelerator scans."""
    device_monomial_count: int = 1024
    """Monomials in that grid."""
    device_shortlist_size: int = 16
    """Products that the accelerator returns for each site."""

    # Insertion moves
    insertion_site_count: int = 14
    """Sites of a parent that are scanned."""
    full_scan_site_count: int = 2
    """Sites among those at which the rare terms are scanned too."""
    insertion_terms_per_site: int = 3
    """Terms that the scan returns for each site."""
    insertion_term_count: int = 12
    """Terms that are inserted: half by their rank at their site, half by their penalized loss."""
    replacement_saving: float = 6.0
    """Penalty saved for each term or factor that an insertion replaces, in nats."""
    add_term_weight: float = 3.0
    """Sampling weight of adding a term to a sum. Sites without a field here have weight 1."""
    replace_term_weight: float = 1.5
    """Sampling weight of replacing a term."""
    replace_pair_weight: float = 2.0
    """Sampling weight of replacing two terms, before division by the sum's term count."""
    multiply_term_weight: float = 1.5
    """Sampling weight of multiplying a term by a library term."""
    correction_weight: float = 2.0
    """Sampling weight of a correction factor on a sum; its terms share the same weight again."""
    shift_variable_weight: float = 0.4
    """Sampling weight of adding a term to a variable under a power."""
    initial_shift_fraction: float = 0.5
    """Fraction of the scan's coefficient at which that term starts."""
    max_bracket_correction: float = 0.8
    """Largest initial |t| in a correction factor (1 + t)**p, which keeps the bracket positive."""
    max_exponential_correction: float = 3.0
    """Largest initial |t| in a correction factor exp(t)."""

    # Edits and rewrites
    edit_move_count: int = 10
    """Edits of a parent."""
    best_edit_move_count: int = 30
    """Edits in an extra expansion of the best formula."""
    rewrite_move_count: int = 6
    """Equivalent forms of a parent."""
    max_square_term_count: int = 9
    """Terms up to which a sum is searched for a perfect square."""
    typical_row_quantile: float = 0.75
    """Quantile of a term's absolute contribution that selects the row where an edit keeps its value."""

    # Decompositions into prefactor * curve(argument)
    term_ratio_count: int = 3
    """Ratios of two terms of a sum that are proposed as the argument."""
    whole_sum_probability: float = 0.6
    """Probability that a curve of such a ratio replaces the whole sum and not just the two terms."""
    argument_factor_probability: float = 0.5
    """Probability that a factor of a term joins the argument and not the prefactor."""
    max_similarity_exponent: int = 4
    """Largest exponent of an argument that is derived from elasticities."""
    similarity_exponent_penalty: float = 0.05
    """Rounding error of those exponents that is accepted to lower the largest by 1."""

    # Wrapper moves
    wrapper_decomposition_count: int = 3
    """Decompositions of a parent that are scanned."""
    wrapper_move_count: int = 3
    """Moves for each decomposition."""
    best_wrapper_move_count: int = 10
    """Moves for each decomposition in an extra expansion of the best formula."""
    pareto_wrapper_move_count: int = 20
    """Moves for each decomposition of a formula of the Pareto front."""
    wrapper_oversampling: int = 2
    """Scan results for each move, as several scales of one shape count once."""
    wrapper_oscillation_penalty: float = 4.0
    """Penalty of an oscillation beyond the other shapes', in nats."""
    wrapper_power_penalty: float = 3.0
    """Penalty of multiplying the curve by a power of its argument, in nats."""
    wrapper_offset_penalty: float = 7.0
    """Penalty of adding a constant to the curve, in nats."""

    # Univariate moves
    univariate_curves_per_step: int = 12
    """Curves that are fitted at a time, for each step that the local search may take."""
    univariate_move_count: int = 8
    """Curves among those that become moves."""
    univariate_iterations: int = 20
    """Optimizer iterations for the result of such a move."""
    univariate_decomposition_count: int = 48
    """Decompositions among which one is selected."""
    univariate_library_sizes: tuple[int, ...] = (128, 512, 2048)
    """Curve counts to which the library grows on demand, as enumerating it takes time."""
    univariate_batch_size: int = 200
    """Curves that are fitted between checks of the deadline."""
    univariate_row_count: int = 128
    """Rows on which they are fitted."""
    univariate_start_effort: int = 2
    """Effort level of the multistart that initializes their parameters."""
    univariate_loss_margin: float = 130.0
    """Excess over the batch's best loss at which a fit is abandoned, in nats."""
    univariate_parameter_penalty: float = 3.0
    """Penalty of each parameter of a curve, in nats."""
    univariate_penalty_margin: float = 8.0
    """Penalty that a curve may have beyond its possible benefit, as snapping can recover it, in nats."""
    univariate_order_jitter: float = 0.7
    """Standard deviation of the noise on a curve's log rank in the order of trial."""
    univariate_visit_penalty: float = 6.0
    """Penalty of a decomposition for each time that it was selected, in nats."""
    max_univariate_loss_decrease: float = 15.0
    """Estimated loss decrease beyond which decompositions rank equally, as it is mostly noise, in nats."""
    max_roughness_ratio: float = 1.3
    """Roughness, as a multiple of the residuals, beyond which the target is no curve of the argument."""
    smooth_curve_roughness: float = 5.0
    """Roughness of a smooth curve, as a multiple of its root mean square divided by the row count."""

    # Implicit relations
    single_branch_probability: float = 0.5
    """Probability that the search for one uses only the rows with the larger half of the targets."""
    implicit_solution_count: int = 4
    """Solutions for the target that are scored."""

    # Relaxing and rounding exponents
    max_relaxed_parameter_count: int = 36
    """Parameters of a formula with relaxed exponents."""
    min_rows_per_relaxed_parameter: int = 3
    """Rows for each of them."""
    relaxation_fractions: tuple[float, ...] = (0.5, 1.0, 1.0)
    """Fractions of that budget, of which each relaxation draws one."""
    relaxed_iterations: int = 15
    """Optimizer iterations for a relaxed formula."""
    exponent_confidences: tuple[float, ...] = (1.0, 0.3)
    """Divisors of the exponents' standard errors, of which each rounding draws one."""
    min_exponent_variance: float = 0.01
    """Floor of an exponent's variance when its rounded value is chosen."""
    max_exponent_error: float = 3.0
    """Cap on an exponent's standard error."""
    max_exponent_shift: float = 1.0
    """Cap on the change of an exponent when a correlated one is rounded."""
    nonzero_exponent_penalty: float = 2.0
    """Penalty of an exponent other than 0, in nats."""
    half_exponent_penalty: float = 2.5
    """Further penalty of a half-integer exponent, in nats."""
    precise_fit_loss_margin: float = 20.0
    """Excess over the best loss within which a fit can show that an exponent is not round, in nats."""
    max_rounding_distance: float = 3.0
    """Distance from a half-integer beyond which such a fit's exponent stays free, in standard errors."""
    partial_rounding_fraction: float = 0.6
    """Fraction of the exponents that the first of two rounding stages fixes."""
    partial_rounding_iterations: int = 8
    """Optimizer iterations between the two stages."""
    converged_iterations: int = 2
    """Optimizer iterations for a formula that has just been fitted."""


DEFAULT_CONFIG = SearchConfig()


def make_preview_config(config: SearchConfig = DEFAULT_CONFIG) -> SearchConfig:
    """Make the config of a short search that only proposes, and so needs no exact law."""
    return replace(config, tree_restart_counts=(0,), implicit_restart_counts=(0,))
