"""The interface of forward models. The base class evaluates the formula on each row."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.parameters import get_named_priors
from probgram.expression.tree import Formula
from probgram.fitting.batches import TapeBatch, compute_evidences
from probgram.fitting.curve_priors import fit_curve
from probgram.fitting.fit import Fit
from probgram.fitting.importance import compute_evidence_correction
from probgram.fitting.initialization import fit_from_scratch
from probgram.fitting.marginal_likelihood import DEFAULT_MAX_STEPS, DEFAULT_TOLERANCE, MarginalLikelihood
from probgram.fitting.multistart import ParameterHints, fit_multistart
from probgram.fitting.thesis_score import ThesisScore
from probgram.runtime.deadline import NO_DEADLINE, Deadline


class Initialization(Enum):
    """Where the fit of a formula's parameters starts."""

    WARM = auto()  # at the values that the formula holds
    HASHED = auto()  # at values drawn from a hash of the formula, so that its origin cannot matter
    MULTISTART = auto()  # at many random values within the user's bounds; for named parameters
    REUSE = auto()  # at an earlier fit to the same observations, which is final


@dataclass(frozen=True, eq=False)
class FitConfig:
    """How a formula is fitted."""

    initialization: Initialization = Initialization.WARM
    max_steps: int = DEFAULT_MAX_STEPS  # of a warm fit
    tolerance: float = DEFAULT_TOLERANCE  # the loss decrease, in nats, below which a warm fit stops
    hints: ParameterHints | None = None  # the starting values and bounds of a multistart fit
    is_corrected: bool = False  # whether importance sampling corrects the evidence of an earlier, final fit
    min_log_evidence: float = -np.inf  # below which a fit cannot matter, so that it may be approximate
    # The remaining fields apply to a forward model that has discrete choices, such as what groups share.
    explores_choices: bool = True
    first_likelihood: str | None = None
    deadline: Deadline = NO_DEADLINE


WARM_FIT = FitConfig()
HASHED_FIT = FitConfig(Initialization.HASHED)
REUSED_FIT = FitConfig(Initialization.REUSE)
CORRECTED_FIT = FitConfig(Initialization.REUSE, is_corrected=True)


@dataclass(frozen=True, eq=False)
class ModelFit:
    """A formula fitted through a forward model."""

    fit: Fit  # of the expanded formula, which predicts the observations from the table's columns
    log_evidence: float
    structure: Formula | None = None  # the formula before expansion, if that differs
    law: Formula | None = None  # with groups, the formula with one name for all values of a parameter
    notes: tuple[str, ...] = ()
    prescribed: frozenset[str] = frozenset()  # the columns whose functional form the user wrote
    is_user_formula: bool = False
    violated_constraint: str | None = None  # by the free optimum, from which the parameters were then moved
    constraint_loss: float = 0.0  # the nats that this cost; infinite if no parameters satisfy it

    @property
    def formula(self) -> Formula:
        """The formula to which the prior applies, with fitted values."""
        return self.structure or self.law or self.fit.formula

    @property
    def size(self) -> int:
        """The size of the formula as it is printed."""
        return (self.law or self.fit.initial_formula).size

    @property
    def key(self) -> str:
        return (self.structure or self.law or self.fit.initial_formula).key


class ForwardModel:
    """Maps a formula and its parameters to predictions: here, by evaluating the formula on each row."""

    def expand_formula(self, formula: Formula) -> Formula:
        """Return the row-wise formula whose values and Jacobian are the predictions of `formula`."""
        return formula

    def get_dimensional_formula(self, formula: Formula) -> Formula:
        """Return the formula whose dimension must be the target's."""
        return formula

    def compute_log_prior_odds(self, formula: Formula) -> float:
        """Compute the log prior of `formula` in this model, relative to the grammar's."""
        return 0.0

    def transform_evidence(self, evidence: MarginalLikelihood) -> MarginalLikelihood:
        """Return `evidence` in the coordinates in which the formula is evaluated."""
        return evidence

    def fit_formula(
        self, evidence: MarginalLikelihood, formula: Formula, config: FitConfig, start: ModelFit | None
    ) -> ModelFit:
        """Fit the parameters of `formula` and integrate them out. `start` is an earlier fit of it."""
        match config.initialization:
            case Initialization.WARM if any(get_named_priors(formula)):
                fit = fit_curve(
                    evidence, formula, config.max_steps, config.tolerance, config.min_log_evidence
                )
            case Initialization.WARM:
                fit = evidence.fit_formula(formula, config.max_steps, config.tolerance)
            case Initialization.HASHED:
                fit = fit_from_scratch(evidence, formula)
            case Initialization.MULTISTART:
                assert config.hints
                fits = fit_multistart(evidence, formula, config.hints)
                fit = evidence.combine_fits(fits) if fits else make_undefined_fit(evidence, formula)
            case Initialization.REUSE:
                assert start
                return start
        return ModelFit(fit, fit.log_evidence)

    def correct_evidence(self, evidence: MarginalLikelihood, model_fit: ModelFit) -> ModelFit:
        """Apply to the evidence the factor by which importance sampling corrects that of the expanded fit."""
        # The sampler knows only independent priors: neither the groups' hierarchy nor the constraints.
        if model_fit.law or model_fit.fit.is_on_boundary:
            return model_fit
        correction = compute_evidence_correction(evidence, model_fit.fit)
        return replace(model_fit, log_evidence=model_fit.log_evidence + correction)

    def fit_batch(self, evidence: MarginalLikelihood, batch: TapeBatch) -> Floats:
        """Compute the log evidences and losses, shape (2, formulas), of hashed fits without expansion."""
        return compute_evidences(self.transform_evidence(evidence), batch)


@dataclass(frozen=True)
class PlugInModel(ForwardModel):
    """The thesis's score, in which the maximum likelihood takes the place of the evidence."""

    thesis_score: ThesisScore

    def fit_formula(
        self, evidence: MarginalLikelihood, formula: Formula, config: FitConfig, start: ModelFit | None
    ) -> ModelFit:
        fit = self.thesis_score.fit_formula(evidence, formula)
        return ModelFit(fit, fit.log_evidence)

    def correct_evidence(self, evidence: MarginalLikelihood, model_fit: ModelFit) -> ModelFit:
        return model_fit

    def fit_batch(self, evidence: MarginalLikelihood, batch: TapeBatch) -> Floats:
        return self.thesis_score.compute_evidences(evidence, batch)


ROW_WISE = ForwardModel()


def make_undefined_fit(evidence: MarginalLikelihood, formula: Formula) -> Fit:
    """Make the fit of a formula for which no parameters were found that define it on every row."""
    return replace(evidence.fit_formula(formula, 0), log_evidence=-np.inf, loss=np.inf)
