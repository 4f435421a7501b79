"""The tuning numbers of the compiled search over flat trees."""

from dataclasses import dataclass

from probgram.inference.search.schedule_config import ScheduleConfig


@dataclass(frozen=True, slots=True, kw_only=True)
class TreeConfig(ScheduleConfig):
    """The fields of `SearchConfig` that select the sites of that search, and steer it at each."""

    min_tree_sample_row_count: int = 16
    """Rows that a subsample needs for these moves. One without its zeros may have fewer."""
    tree_row_count: int = 48
    """Rows on which trees are fitted."""
    max_precise_sigma: float = 0.008
    """Residual of the best formula, relative to the target's variation, below which data are precise."""
    noisy_tree_row_multiple: int = 2
    """Multiple of those rows for other data."""
    tree_table_size: int = 1500
    """Trees without parameters that are enumerated, for each step that the local search may take."""
    tree_table_size_range: tuple[int, int] = (36_000, 72_000)
    """Bounds on their number."""
    tree_site_work: float = 2.0
    """Steps that the search at one site counts for."""
    tree_proposal_counts: tuple[int, int] = (2000, 12_000)
    """Range of the log-uniform number of mutations at one site."""
    tree_site_probabilities: tuple[float, float, float] = (0.5, 0.25, 0.25)
    """Probabilities that a site is a term of a sum, a factor of a product, or within a parent."""
    poor_fit_site_probabilities: tuple[float, float, float] = (0.4, 0.55, 0.05)
    """The same beyond `max_imitation_sigma`, often for poles, whose range a logarithm compresses."""
    tree_reuse_probability: float = 0.4
    """Probability that the enumeration at a random site has a known subexpression as a further leaf."""
    reused_part_lengths: range = range(3, 9)
    """Node counts of such a subexpression."""
    tree_outer_function_probability: float = 0.5
    """Probability that a sum is under a random outer function."""
    tree_reweighting_probability: float = 0.7
    """Probability that its rows are then weighted by the sum's own size, and not by the target's noise."""
    tree_separability_probability: float = 0.3
    """Probability that a sum has high powers of single columns, which stand for any function of each."""
    tree_reserved_regressor_count: int = 3
    """Regressors that are reserved for each known term and its derivatives."""
    tree_regressor_penalty: float = 60.0
    """Loss decrease for which a regressor is kept, in nats. It is high, as any term helps an imitation."""
    separability_tolerances: tuple[float, float] = (0.003, 0.3)
    """Range of the variation of a separable column's elasticity, relative to the largest of any column."""
    max_imitation_sigma: float = 0.3
    """Residual, relative to the target's variation, above which a formula says nothing about separability."""
    unseparated_column_count: float = 1.5
    """That count over the number of columns is the probability that none is taken to be separable."""
    tree_greediness: float = 0.5
    """Probability that the parent is the best formula, and not one of the Pareto front."""
    follow_up_count: int = 1000
    """Mutations at the site that follows an improvement."""
    max_solved_neg_log_prior: float = 70.0
    """Negative log prior up to which an exact formula is taken for the law, and not for a series, in nats."""
    tree_starts_per_cost: int = 6
    """Enumerated trees of each cost from which the mutations start."""
    tree_library_start_count: int = 12
    """Terms of the library from which they start."""
    known_part_scale: float = 6.0
    """Negative log prior over which a part's odds of being kept beside the tree fall by a factor of e."""
    tree_replacement_probability: float = 0.4
    """Probability that all parts of the parent but one are kept."""
    oracle_tolerance: float = 2.5
    """Error, in the oracle's standard errors, within which a tree fits as well as the oracle."""
    oracle_tree_count: int = 6
    """The simplest of those trees, which become moves."""
    tree_pair_count: int = 4
    """Pairs of enumerated trees from which they start."""
    tree_parent_start_probability: float = 0.5
    """Probability that they also start from the parts of a parent."""
    tree_exchange_rates: tuple[float, ...] = (4.0, 1.5, 0.6, 12.0)
    """Penalties, in nats, worth an e-fold of the squared error. The best tree at each becomes a move."""
    tree_bin_count: int = 16
    """Bins of penalties, each with a queue of trees."""
    tree_bin_width: float = 4.0
    """Range of the penalties in one bin, in nats."""
    tree_slot_count: int = 32
    """Trees in one bin."""
    tree_penalty_scale: float = 50.0
    """Penalty over which a bin's probability of giving a parent falls by a factor of e, in nats."""
    tree_visit_penalty: float = 1.0
    """Increase of a tree's log squared error, in its queue, for each e-fold of its selections as a parent."""
    tree_child_count: int = 12
    """Mutations of a parent each time that it is selected."""
    tree_guided_count: int = 3
    """Those of them that insert the operand that a score test ranks best."""
    tree_operand_count: int = 600
    """Enumerated trees that can be such an operand."""
    tree_scanned_operand_count: int = 200
    """Those that one mutation tests."""
    tree_scan_exchange_rate: float = 15.0
    """Penalty of an operand that is worth an e-fold of the squared error, in nats."""
    tree_equivalent_log_error: float = 0.1
    """Difference of log squared errors that indicates equivalent forms."""
    tree_parameter_penalty: float = 3.0
    """Penalty of each parameter of a tree, in nats."""
    tree_repeat_penalty: float = 3.0
    """Penalty of a subtree that has occurred before, without its parameters, in nats."""
    tree_simplification_count: int = 1024
    """Proposals after a tree has left no error."""
