"""Runs the compiled search at a site of a subsample, from the starts that are at hand."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import ONE, UNDEFINED_ERRORS, make_sum, make_term
from probgram.expression.cursor import make_free_product, walk_sums
from probgram.expression.tree import Formula, Term
from probgram.inference.search.flat.conversion import build_formula, flatten_formula
from probgram.inference.search.flat.engine import TreeSearch, make_site
from probgram.inference.search.flat.enumeration import TreeTable
from probgram.inference.search.flat.guidance import Operands
from probgram.inference.search.scan import ScanSite
from probgram.inference.search.term_library import TermLibrary
from probgram.runtime.deadline import Deadline


class SiteSearcher:
    """Searches among trees of the columns `names`, on a few rows. Noisy rows need to be more."""

    def __init__(
        self,
        library: TermLibrary,
        names: Sequence[str],
        is_precise: bool,
        step_count: int,
        deadline: Deadline,
        rng: np.random.Generator,
    ) -> None:
        sample, config = self.sample, self._config = library.sample, library.config
        self.names, self.is_precise = names, is_precise
        self._library, self._deadline, self._rng = library, deadline, rng
        row_multiple = 1 if is_precise or sample.oracle_error else config.noisy_tree_row_multiple
        table_size = np.clip(config.tree_table_size * step_count, *config.tree_table_size_range)
        self._table_size = int(table_size / row_multiple)
        rows = np.argsort(rng.random(sample.row_count) - sample.is_worst)
        self._rows = rng.permutation(rows[: row_multiple * config.tree_row_count])
        self._x = np.array([sample.columns[name][self._rows] for name in names])

    def search_site(
        self,
        scan_site: ScanSite,
        is_logarithmic: bool,
        parent: Formula,
        hints: Sequence[Term],
        proposal_count: int,
        may_reuse: bool = True,
    ) -> list[Formula]:
        """Return the subexpressions that are best at each of a few exchange rates of error and penalty.

        `hints` are parts that other sites gave. With `may_reuse`, one of those or of `parent` may be a leaf.
        """
        config, sample = self._config, self.sample
        if self._deadline.has_expired or not (
            site := make_site(scan_site, self._rows, self._x, is_logarithmic)
        ):
            return []
        reuses_part = may_reuse and self._rng.random() < config.tree_reuse_probability
        part = self._draw_part([parent, *(make_sum([term]) for term in hints)]) if reuses_part else None
        table, operands = self._plain_table if part is None else self._make_table([part])
        starts = table.find_trees(site, config.tree_starts_per_cost, config.tree_pair_count)
        starts += self._flatten_formulas(make_sum([term]) for term in hints)
        starts += self._flatten_formulas(self._scan_library(scan_site, is_logarithmic))
        if self._rng.random() < config.tree_parent_start_probability:
            starts += self._flatten_formulas(_list_parts(parent))
        search = TreeSearch(site, starts, operands, sample.problem.grammar.functions, config, self._rng)
        search.run_proposals(proposal_count, self._deadline)
        trees = search.select_best_trees(config.tree_exchange_rates)
        if sample.oracle_error:  # any short tree that is within the oracle's error may be the law
            tolerance = config.oracle_tolerance * sample.oracle_error / site.target_norm
            trees += search.select_simplest_trees(len(self._rows) * tolerance**2, config.oracle_tree_count)
        subexpressions = []
        for tree in trees:
            with contextlib.suppress(*UNDEFINED_ERRORS):
                subexpressions.append(build_formula(tree, self.names, sample.evidence.compute_predictions))
        return [formula for formula in dict.fromkeys(subexpressions) if formula.variables]

    def _scan_library(self, scan_site: ScanSite, is_logarithmic: bool) -> list[Formula]:
        """Return the library's best terms. One that correlates with a logarithm suggests 1 + c*term too."""
        (results,) = self._library.matrix.scan_sites([scan_site], self._config.tree_library_start_count)
        terms = [self._library.build_term(result.term_index) for result in results]
        formulas = [make_sum([term]) for term in terms]
        for term in terms if is_logarithmic else ():
            if peak := float(np.abs(self.sample.evaluate_terms(term)).max()):
                formulas += [make_sum([ONE, make_free_product(sign / peak, term)]) for sign in (1.0, -1.0)]
        return formulas

    def _flatten_formulas(self, formulas: Iterable[Formula]) -> list[Floats]:
        trees = (flatten_formula(formula, self.names) for formula in dict.fromkeys(formulas))
        return [tree for tree in trees if tree is not None]

    def _draw_part(self, formulas: Sequence[Formula]) -> Floats | None:
        """Draw a short subexpression that may occur again. One that is in several formulas is likelier."""
        trees = [tree for formula in formulas for tree in self._flatten_formulas(_list_parts(formula))]
        trees = [tree for tree in trees if len(tree) in self._config.reused_part_lengths]
        return trees[self._rng.integers(len(trees))] if trees else None

    def _make_table(self, parts: Sequence[Floats]) -> tuple[TreeTable, Operands]:
        table = TreeTable(self._x, self.sample.problem.grammar.functions, self._table_size, self._rng, parts)
        return table, table.make_operands(self._config.tree_operand_count)

    @cached_property
    def _plain_table(self) -> tuple[TreeTable, Operands]:
        return self._make_table([])


def _list_parts(formula: Formula) -> list[Formula]:
    """List each sum, term and compound factor of `formula`."""
    sums = [cursor.terms for cursor in walk_sums(formula)]
    terms = [summand for terms in sums for summand in terms]
    terms += [make_term(1.0, [factor]) for factor in formula.iter_factors() if factor.args]
    return [*map(make_sum, sums), *(make_sum([summand]) for summand in terms)]
