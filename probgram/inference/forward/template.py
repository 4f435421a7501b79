"""Formulas that fill the hole of a template such as `m*?(v, c)`."""

from collections.abc import Collection
from dataclasses import dataclass

from probgram.data.dataset import Dataset
from probgram.expression.definitions import substitute_variables
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import replace_template_holes
from probgram.expression.tree import Formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.forward.base import FitConfig, ForwardModel, ModelFit
from probgram.inference.user_formulas import read_formula
from probgram.runtime.errors import InputError, make_unknown_name_error

HOLE = "?"


@dataclass(frozen=True, eq=False)
class TemplateModel(ForwardModel):
    """Evaluates the formula inside `template`, whose named parameters are fitted along with it."""

    template: Formula  # in which the hole is the variable HOLE
    inputs: tuple[str, ...]  # the columns that the formula may use

    @classmethod
    def from_text(
        cls, text: str, data: Dataset, variables: Collection[str], functions: Collection[str]
    ) -> TemplateModel:
        if not isinstance(text, str):
            raise InputError(f"A template is text, such as 'm*?(v, c)', not {type(text).__name__}.")
        bare_text, holes = replace_template_holes(text, HOLE)
        if len(holes) != 1 or HOLE in data.names:
            raise InputError(
                f"A template needs exactly one hole, as 'm*?(v, c)' has. Yours has {len(holes)}."
            )
        for name in holes[0]:
            if name not in data.input_names:
                raise make_unknown_name_error("column", name, data.input_names)
        inputs = tuple(name for name in variables if name in holes[0] or not holes[0])
        template = read_formula(bare_text, (*data.input_names, HOLE), data.target, functions=functions)
        if sum(factor.name == HOLE for factor in template.iter_factors()) != 1 or not inputs:
            raise InputError("The template's hole makes no difference to it. Correct the template.")
        return cls(template, inputs)

    def expand_formula(self, formula: Formula) -> Formula:
        return substitute_variables(self.template, {HOLE: formula})

    def get_dimensional_formula(self, formula: Formula) -> Formula:
        return erase_parameter_names(self.expand_formula(formula))

    def fit_formula(
        self, evidence: MarginalLikelihood, formula: Formula, config: FitConfig, start: ModelFit | None
    ) -> ModelFit:
        expanded = start.fit.formula if start else self.expand_formula(formula)
        fit = super().fit_formula(evidence, expanded, config, start).fit
        prescribed = self.template.variables - formula.variables - {HOLE}
        return ModelFit(fit, fit.log_evidence, structure=formula, prescribed=prescribed)
