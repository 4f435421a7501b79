"""The model that every engine is given: the only source of a formula's log prior and log evidence."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from probgram.config import GrammarConfig, ModelConfig
from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.data.encoding import ALL_COLUMNS, InputSelection
from probgram.expression.constructors import make_sum, make_term
from probgram.expression.parameters import erase_parameter_names, free_coefficients, replace_parameter_values
from probgram.expression.tree import Formula, Free
from probgram.fitting.batches import TapeBatch
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.grammar.arbitrary_units import compute_units_log_weight
from probgram.grammar.curve_prior import P_SUM
from probgram.grammar.dimensional_prior import DimensionalPrior
from probgram.grammar.grammar import ArithmeticGrammar, Grammar, ScientificGrammar, resolve_grammar
from probgram.grammar.repetition import compute_repetition_log_weight
from probgram.inference.conditioning import apply_constraints
from probgram.inference.forward.base import (
    ROW_WISE,
    WARM_FIT,
    FitConfig,
    ForwardModel,
    Initialization,
    ModelFit,
)
from probgram.inference.forward.grouped import GroupedModel
from probgram.inference.forward.varying import check_varying_names, read_varying_names
from probgram.model.constraints.constraint_set import ConstraintSet
from probgram.runtime.errors import check_counts
from probgram.signatures import make_config

LOG_P_SUM = math.log(P_SUM)
GENERIC_VALUES = tuple(math.sqrt(1 + index / 7) for index in range(1, 30))


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate(ModelFit):
    """A fitted formula with its log prior and log evidence. Only `Problem.score` makes one."""

    log_prior: float

    @property
    def score(self) -> float:
        """The logarithm of prior times evidence."""
        return self.log_prior + self.log_evidence


@dataclass(frozen=True, eq=False)
class Problem:
    """A prior over formulas, a forward model, and the data with their likelihoods."""

    evidence: MarginalLikelihood
    grammar: Grammar
    max_size: int | None = None
    forward_model: ForwardModel = ROW_WISE
    explicit_log_priors: Mapping[Formula, float] = field(default_factory=dict)  # of the user's own formulas
    # Whether the scientific grammar's prior is without standard curves and arbitrary units.
    has_plain_prior: bool = False
    log_prior_offset: float = 0.0  # the log probability that the user's own formulas leave to all others
    is_provisional: bool = False  # whether its candidates are scored again, so coarse constraints suffice
    device: str = "cpu"  # where a search scans its term library

    @classmethod
    def from_user_input(
        cls, X: Any, y: Any, selection: InputSelection = ALL_COLUMNS, **options: Any
    ) -> Problem:
        """Build the problem from a table and the options of `ModelConfig` and `GrammarConfig`."""
        model, prior = make_config(ModelConfig, options), make_config(GrammarConfig, options)
        max_size = prior.max_size
        if max_size is not None:
            check_counts(max_size=max_size)
        data = Dataset.from_model_config(X, y, model, selection)
        grammar = resolve_grammar(prior.grammar, data.input_names, prior.functions)
        # Any formula that underflows fits zeros exactly, and beats a constant that must be fitted.
        if not data.y.any() and grammar.log_prior(make_sum([make_term(Free(0.0))])) > -math.inf:
            max_size = 1
        evidence = MarginalLikelihood(data, model.noise)
        if constraints := ConstraintSet.from_texts(model.constraints, data):
            constraints.check_consistency()
        evidence.constraints = constraints
        varying = read_varying_names(model.varying, data)
        return cls(
            evidence,
            grammar,
            max_size,
            GroupedModel(varying=varying) if data.groups else ROW_WISE,
        )

    @property
    def data(self) -> Dataset:
        return self.evidence.data

    @property
    def has_standard_curves(self) -> bool:
        return isinstance(self.grammar, ScientificGrammar) and not self.has_plain_prior

    def check_varying_names(self, formulas: Iterable[Formula] = (), is_generative: bool = True) -> None:
        """Check `varying` against the user's `formulas`, and what an engine adds if it `is_generative`."""
        if isinstance(model := self.forward_model, GroupedModel) and model.varying:
            template = model.within_group.expand_formula(make_sum([make_term(Free(1.0))]))
            has_curves = is_generative and self.has_standard_curves
            check_varying_names(model.varying, [*formulas, template], has_curves)

    def score(
        self, formula: Formula, config: FitConfig = WARM_FIT, start: ModelFit | None = None
    ) -> Candidate:
        """Fit `formula` and compute its log prior and log evidence. `start` is an earlier fit of it."""
        if start and config.is_corrected:
            model_fit = self.forward_model.correct_evidence(self.evidence, start)
        else:
            model_fit = self.forward_model.fit_formula(self.evidence, formula, config, start)
        if config.initialization is not Initialization.REUSE:
            model_fit = apply_constraints(self.evidence, model_fit, config, self.is_provisional)
        fields: dict[str, Any] = vars(model_fit) | {"log_prior": self.log_prior(formula)}
        return Candidate(**fields)

    def score_batch(self, batch: TapeBatch) -> Floats:
        """Compute, in compiled code, the log evidence and loss that `score` gives with a hashed start."""
        return self.forward_model.fit_batch(self.evidence, batch)

    def log_prior(self, formula: Formula) -> float:
        """Compute the log prior, which is minus infinity outside the grammar or above `max_size`."""
        if formula in self.explicit_log_priors:
            return self.explicit_log_priors[formula]
        if self.max_size is not None and self.grammar.compute_size(formula) > self.max_size:
            return -math.inf
        log_prior = self.grammar.log_prior(formula)
        return log_prior + self.compute_log_prior_odds(formula) if log_prior > -math.inf else log_prior

    def compute_log_prior_odds(self, formula: Formula) -> float:
        """Compute what the forward model, repeats, units and curves add to the grammar's log prior."""
        log_odds = self.log_prior_offset + self.forward_model.compute_log_prior_odds(formula)
        if isinstance(self.grammar, ScientificGrammar):
            log_odds += compute_repetition_log_weight(self.grammar, formula)
        if self.has_standard_curves:
            log_odds += LOG_P_SUM
            if not self.data.units:
                log_odds += compute_units_log_weight(formula, len(self.grammar.names))
        if self._dimensional_prior:
            log_odds += self._dimensional_prior.compute_log_weight(
                self.forward_model.get_dimensional_formula(formula)
            )
        return log_odds

    def compute_curve_log_odds(self, formula: Formula) -> float:
        """Compute what the units add to the log prior of a standard curve's formula."""
        if not self._dimensional_prior:
            return self.log_prior_offset
        # Distinct values cannot cancel, and an origin or a threshold has a unit as a parameter does.
        structure = free_coefficients(
            erase_parameter_names(replace_parameter_values(formula, GENERIC_VALUES))
        )
        return self.log_prior_offset + self._dimensional_prior.compute_log_weight(structure)

    def describe_requirement(self) -> str:
        """Say what a formula needs for any evidence, to follow "No formula"."""
        return "is defined on every row" + (
            " and satisfies the constraints" if self.evidence.constraints else ""
        )

    def make_surrogate(self, data: Dataset, forward_model: ForwardModel = ROW_WISE) -> Problem:
        """Make a problem with the same grammar and choice of likelihoods on derived data."""
        return replace(self, evidence=self.evidence.replace_data(data), forward_model=forward_model)

    def subsample_rows(self, row_count: int, seed: int = 0) -> Problem:
        """Return the problem on `row_count` random rows, or itself if it has no more."""
        evidence = self.evidence.subsample_rows(row_count, seed)
        return self if evidence is self.evidence else self._replace_evidence(evidence)

    def restrict_likelihoods(self, names: Collection[str]) -> Problem:
        """Return the problem in which only the likelihoods `names` contribute to the evidence."""
        return self._replace_evidence(self.evidence.restrict_likelihoods(names))

    def replace_variables(self, names: Sequence[str]) -> Problem | None:
        """Return the problem with its grammar over `names`, or None if the rules name their variables."""
        if tuple(names) == self.grammar.names:
            return self
        if not isinstance(self.grammar, ScientificGrammar | ArithmeticGrammar):
            return None
        return replace(self, grammar=replace(self.grammar, names=tuple(names)))

    def _replace_evidence(self, evidence: MarginalLikelihood) -> Problem:
        problem = replace(self, evidence=evidence)
        vars(problem)["_dimensional_prior"] = self._dimensional_prior  # with its cache
        return problem

    @cached_property
    def _dimensional_prior(self) -> DimensionalPrior | None:
        return DimensionalPrior(self.data.units, self.data.target) if self.data.units else None
