"""The prior over formulas: the public `Grammar` and its three implementations."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np

from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.operators import OPERATORS, select_operators
from probgram.expression.parser import parse_formula
from probgram.expression.printing import reserve_column_names
from probgram.expression.tree import MAX_NESTING_DEPTH, Formula
from probgram.grammar.arithmetic import ArithmeticPrior
from probgram.grammar.bounds import Bounds
from probgram.grammar.derivation_parser import DerivationParser
from probgram.grammar.enumeration import FormulaEnumerator
from probgram.grammar.equivalent_forms import generate_equivalent_forms
from probgram.grammar.rule_parser import parse_rules
from probgram.grammar.rules import Rule, RuleSet
from probgram.grammar.scientific import ScientificPrior
from probgram.grammar.scientific_rules import build_enumeration_rules, build_full_rules
from probgram.runtime.deadline import NO_DEADLINE, Deadline
from probgram.runtime.errors import InputError, check_counts, make_unknown_name_error
from probgram.runtime.seeds import Seed, make_rng, resolve_seed

MAX_SAMPLE_ATTEMPTS = 100  # draws for one formula that is defined
LOOKUP_COUNTS = (500, 10_000)  # formulas in the tables that `prior` consults, in that order
MAX_LOOKUP_SIZE = 13  # of a formula in those tables
MAX_PARSED_SIZE = 25  # that an engine gives to a grammar read from text, as parsing takes exponential time
MAX_COVERAGE_SIZE = 30  # of the derivations whose mass is summed for the coverage


@dataclass(frozen=True)
class Grammar(ABC):
    """A probabilistic context-free grammar: the prior over formulas.

    A derivation's probability is the product of its productions' probabilities, and a formula's prior is
    that of its most probable derivation. Create a grammar with `scientific`, `arithmetic` or `from_text`,
    and pass it to an engine as `grammar=`.

    Attributes
    ----------
    names : tuple of str
        The variables, which are column names.
    functions : tuple of str
        The functions that its formulas may call.

    Examples
    --------
    >>> import probgram as pg
    >>> pg.Grammar.scientific(["x", "T"], ["exp"]).names
    ('x', 'T')
    """

    names: tuple[str, ...]
    functions: tuple[str, ...] = ()
    has_closed_form_prior: ClassVar[bool] = (
        True  # whether `log_prior` has a closed form, and so takes microseconds
    )

    def __post_init__(self) -> None:
        if not self.names or len(set(self.names)) < len(self.names):
            raise InputError("A grammar needs the names of its variables, each given once.")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle the constructor's arguments, without the caches."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self) if field.init)

    @staticmethod
    def arithmetic(names: Iterable[str]) -> Grammar:
        """Create the grammar of sums, products, ratios and fitted powers, with equally likely productions.

        Parameters
        ----------
        names : iterable of str
            The column names.

        Returns
        -------
        Grammar
            The grammar of Hajizadeh's thesis. It has no numbers: `x**2` is derived as `x*x`.

        Examples
        --------
        >>> import probgram as pg
        >>> [str(formula) for formula in pg.Grammar.arithmetic(["x"]).enumerate(max_size=1)]
        ['c1', 'x']
        """
        return ArithmeticGrammar(_validate_names(names))

    @staticmethod
    def scientific(names: Iterable[str], functions: Iterable[str] | None = None) -> Grammar:
        """Create the default grammar, which has functions and fixed numbers such as 2, 1/2 and 4*pi.

        Parameters
        ----------
        names : iterable of str
            The column names.
        functions : iterable of str, optional
            Function names, or definitions such as "f(u) = u^2 + 1". By default exp, log, sin, cos, tan,
            tanh, asin, acos, atan, abs and cbrt, for which "default" also stands. Powers are always allowed.

        Returns
        -------
        Grammar

        Examples
        --------
        >>> import probgram as pg
        >>> grammar = pg.Grammar.scientific(["x"], ["exp"])
        >>> grammar.prior("c*exp(x)") > grammar.prior("c*sin(x)") == 0
        True
        """
        return ScientificGrammar(_validate_names(names), select_operators(functions))

    @staticmethod
    def from_text(rules: str, names: Iterable[str] | None = None) -> Grammar:
        """Parse a context-free grammar.

        Parameters
        ----------
        rules : str
            Rules separated by line breaks or semicolons. The first symbol is the start symbol, `c` is a
            fitted constant, and weights in square brackets are optional. The text is never executed.
        names : iterable of str, optional
            The only words that may be variables. By default a word without a rule is a variable, unless
            it starts with a capital letter and is not in backticks.

        Returns
        -------
        Grammar

        Examples
        --------
        >>> import probgram as pg
        >>> grammar = pg.Grammar.from_text("E -> E + T [1] | T [3]; T -> c*x | sin(x)")
        >>> round(grammar.prior("sin(x)"), 3)
        0.375
        """
        productions = parse_rules(rules, None if names is None else _validate_names(names)).rules
        variables = dict.fromkeys(name for rule in productions if rule.leaf for name in rule.leaf.variables)
        if not variables:
            raise InputError("The grammar has no variable. Write a column's name in it, such as x or `T`.")
        operations = dict.fromkeys(rule.operation for rule in productions)
        functions = tuple(name for name in operations if name in OPERATORS.keys() - {"pow"})
        return TextGrammar(tuple(variables), functions, productions)

    def prior(self, formula: str | Formula) -> float:
        """Compute the probability of the most probable derivation of a formula or of an equivalent form.

        Parameters
        ----------
        formula : str or Formula
            In text, any name that is not a variable is a fitted constant.

        Returns
        -------
        float
            The prior probability; zero for a formula outside the grammar.

        Examples
        --------
        >>> import probgram as pg
        >>> round(1 / pg.Grammar.arithmetic(["x1", "x2"]).prior("c*x1 + x2"))
        216000
        """
        formula = parse_formula(formula, self.names, self.functions) if isinstance(formula, str) else formula
        forms = generate_equivalent_forms(formula)
        if not forms:
            return 0.0
        log_prior = max(map(self.log_prior, forms))
        key = compute_equivalence_key(forms[0])
        # For short formulas, enumeration also finds the equivalent forms that no rewrite reaches.
        for count in LOOKUP_COUNTS:
            log_priors, min_log_prior = _build_lookup_table(self, count)
            log_prior = max(log_prior, log_priors.get(key, -math.inf))
            if log_prior >= min_log_prior:
                break
        return math.exp(log_prior)

    def enumerate(
        self, max_size: int | None = None, *, max_depth: int | None = None, count: int | None = None
    ) -> list[Formula]:
        """Enumerate the distinct formulas within all the given bounds. At least one bound is required.

        The scientific grammar is enumerated in part: only formulas whose coefficients are fitted, 1 or -1,
        and without `count` only those at least as probable as `x - y - z - ...` of size `max_size`.

        Parameters
        ----------
        max_size : int, optional
            The maximum number of variables, constants, operators and functions in a formula.
        max_depth : int, optional
            The maximum depth of a derivation; in the scientific grammar, of brackets and functions.
        count : int, optional
            The maximum number of formulas.

        Returns
        -------
        list of Formula
            In order of decreasing prior.

        Raises
        ------
        InputError
            If the bounds admit more than 5,000,000 formulas.

        Examples
        --------
        >>> import probgram as pg
        >>> [str(formula) for formula in pg.Grammar.arithmetic(["x1", "x2"]).enumerate(count=4)]
        ['c1', 'x1', 'x2', '-x1']
        """
        enumerator = self.listing(max_size, max_depth=max_depth, count=count)
        return reserve_column_names([formula for formula, _ in enumerator], self.names)

    def listing(
        self,
        max_size: int | None = None,
        *,
        max_depth: int | None = None,
        count: int | None = None,
        deadline: Deadline = NO_DEADLINE,
    ) -> FormulaEnumerator:
        """Iterate lazily over the formulas of `enumerate`, each with its log prior.

        Parameters
        ----------
        max_size, max_depth, count : int, optional
            The bounds, as in `enumerate`.
        deadline : Deadline, optional
            For the engines: the time after which iteration is aborted. By default there is none.

        Returns
        -------
        iterable of (Formula, float)
            Each formula, with the log probability of its most probable derivation within the bounds.

        Examples
        --------
        >>> import probgram as pg
        >>> for formula, log_prior in pg.Grammar.arithmetic(["x1", "x2"]).listing(count=2):
        ...     print(formula, round(log_prior, 2))
        c1 -4.09
        x1 -4.79
        """
        return self._make_enumerator(Bounds(max_size, max_depth, count, deadline=deadline))

    def sample(self, count: int = 1, seed: Seed = None) -> list[Formula]:
        """Draw independent formulas from the derivations that terminate.

        An undefined formula, such as `x/(x - x)`, is drawn again.

        Parameters
        ----------
        count : int, default 1
            The number of draws.
        seed : int or numpy.random.Generator, optional
            The random seed. None means 0.

        Returns
        -------
        list of Formula
            `count` formulas. `str` of one is text that `prior` accepts.

        Examples
        --------
        >>> import probgram as pg
        >>> grammar = pg.Grammar.scientific(["x"])
        >>> [grammar.prior(str(formula)) > 0 for formula in grammar.sample(2, seed=1)]
        [True, True]
        """
        check_counts(0, count=count)
        rng = make_rng(resolve_seed(seed))
        return reserve_column_names([self._sample_formula(rng) for _ in range(count)], self.names)

    @property
    @abstractmethod
    def rules(self) -> RuleSet:
        """The productions, with their probabilities."""

    @abstractmethod
    def log_prior(self, formula: Formula) -> float:
        """Compute the log prior of this form of a formula, which must have no named parameters."""

    def compute_size(self, formula: Formula) -> int:
        """Compute the size that `max_size` bounds: that of the formula as this grammar derives it."""
        return formula.size

    def estimate_coverage(self, listed_mass: float, max_size: int | None) -> float:
        """Bound from below the fraction of the prior mass that the enumerated formulas hold.

        They include all formulas up to `max_size`, so larger derivations bound the mass of the others.
        """
        covered_mass = max(self._compute_covered_mass(max_size or 0), listed_mass)
        remaining_mass = self.rules.termination_probabilities[self.rules.start] - covered_mass
        return listed_mass / (listed_mass + max(remaining_mass, 0.0))

    def _compute_covered_mass(self, max_size: int) -> float:
        """Bound from below the probability of the derivations that `listing(max_size)` accounts for."""
        return self.rules.compute_mass(min(max_size, MAX_COVERAGE_SIZE))

    def _make_enumerator(self, bounds: Bounds) -> FormulaEnumerator:
        return FormulaEnumerator(self.rules, bounds)

    def _sample_formula(self, rng: np.random.Generator) -> Formula:
        for _ in range(MAX_SAMPLE_ATTEMPTS):
            derivation = self.rules.sample_derivation(rng)
            with contextlib.suppress(*UNDEFINED_ERRORS):
                formula = self.rules.build_formula(derivation)
                if self._is_in_support(formula):
                    return formula
        raise InputError(
            f"The grammar's formulas are undefined, as x/(x - x) is, or nested over {MAX_NESTING_DEPTH}"
            " deep. Check its rules and weights."
        )

    def _is_in_support(self, derived: Formula) -> bool:
        return True


# The closed-form priors are mixins, so that their `log_prior` is called without delegation.
@dataclass(frozen=True)
class ArithmeticGrammar(ArithmeticPrior, Grammar):
    """The grammar of Hajizadeh's thesis."""


@dataclass(frozen=True)
class ScientificGrammar(ScientificPrior, Grammar):
    """The default grammar."""

    @cached_property
    def rules(self) -> RuleSet:
        return build_full_rules(self)

    def _make_enumerator(self, bounds: Bounds) -> FormulaEnumerator:
        if bounds.count is None:
            bounds = replace(bounds, min_log_prior=self.compute_min_log_prior(bounds.max_size or 0))
        return FormulaEnumerator(build_enumeration_rules(self, bounds.max_size), bounds)

    def _compute_covered_mass(self, max_size: int) -> float:
        return 0.0  # the enumeration omits some derivations of every size

    def _is_in_support(self, derived: Formula) -> bool:
        return self.log_prior(derived) > -math.inf  # x**4*x**3 has an exponent that is not in the table


@dataclass(frozen=True)
class TextGrammar(Grammar):
    """A user's grammar, whose prior comes from parsing the formula."""

    productions: tuple[Rule, ...] = ()
    has_closed_form_prior: ClassVar[bool] = False

    def __repr__(self) -> str:
        return f"<Grammar read from text, over {', '.join(self.names)}>"

    @cached_property
    def rules(self) -> RuleSet:
        return RuleSet(self.productions)

    def log_prior(self, formula: Formula) -> float:
        # The parser misses derivations with much cancellation, such as x - (x + x). Enumeration finds them.
        return max(self._parser.parse_formula(formula).log_prior, self._lookup_table.get(formula, -math.inf))

    def compute_size(self, formula: Formula) -> int:
        size = self._parser.parse_formula(formula).size
        return int(size) if size < math.inf else formula.size

    @cached_property
    def _parser(self) -> DerivationParser:
        return DerivationParser(self.rules)

    @cached_property
    def _lookup_table(self) -> dict[Formula, float]:
        return dict(_enumerate_short_formulas(self, LOOKUP_COUNTS[-1]))


def resolve_grammar(grammar: Grammar | str, names: Sequence[str], functions: Iterable[str] | None) -> Grammar:
    """Resolve an engine's `grammar=` and `functions=` options to a grammar over the columns `names`."""
    if grammar == "scientific":
        return Grammar.scientific(names, functions)
    if not isinstance(grammar, Grammar) and grammar != "arithmetic":
        raise make_unknown_name_error("grammar", grammar, ["scientific", "arithmetic"])
    if functions is not None:
        raise InputError("functions= goes with grammar='scientific'. Any other grammar has its own.")
    if not isinstance(grammar, Grammar):
        return Grammar.arithmetic(names)
    for name in grammar.names:
        if name not in names:
            raise make_unknown_name_error("column", name, names)
    return grammar


def _validate_names(names: Iterable[str]) -> tuple[str, ...]:
    names = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in names):
        raise InputError("A grammar's variables are a list of names, such as ['x', 'T'].")
    return tuple(map(str, names))


def _enumerate_short_formulas(grammar: Grammar, count: int) -> Iterator[tuple[Formula, float]]:
    """Yield the `count` most probable short formulas, or fewer if they have too many derivations."""
    with contextlib.suppress(InputError):
        yield from grammar.listing(MAX_LOOKUP_SIZE, count=count)


@lru_cache(maxsize=16)
def _build_lookup_table(grammar: Grammar, count: int) -> tuple[dict[int, float], float]:
    """Return the log priors of the most probable formulas by equivalence key, and the lowest of them."""
    table = {
        compute_equivalence_key(formula): value
        for formula, value in _enumerate_short_formulas(grammar, count)
    }
    return table, min(table.values()) if len(table) == count else -math.inf
