"""What a summary says about a population of groups, and about their noise levels."""

from collections.abc import Iterator

from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.population import estimate_group_sigmas
from probgram.expression.parameters import get_named_parameters
from probgram.expression.printing import format_decimal
from probgram.fitting.grouped_fit import is_shrunk

MAX_LISTED_VALUE_COUNT = 8  # of a population's groups; with more, its mean and spread stand for them
MAX_LISTED_SIGMA_COUNT = 5
SIGMA_DIGITS = 2


def list_omitted_constants(equation: FittedFormula) -> set[str]:
    """List the groups' values that a summary leaves to their populations."""
    groups = equation.evidence.data.groups
    if not (groups and groups.has_population and is_shrunk(equation.fit)):
        return set()
    names = get_named_parameters(equation.formula).keys() - get_named_parameters(equation.law).keys()
    return names if len(names) > MAX_LISTED_VALUE_COUNT else set()


def describe_group_model(equation: FittedFormula) -> Iterator[str]:
    if is_shrunk(equation.fit):
        yield "Each group's values are shrunk towards the mean over the groups."
    levels = {label: sigma.value for label, sigma in estimate_group_sigmas(equation).items()}
    texts = {label: f"{format_decimal(level, SIGMA_DIGITS)} in {label}" for label, level in levels.items()}
    if len(levels) > MAX_LISTED_SIGMA_COUNT:
        low, high = (texts[select(levels, key=levels.__getitem__)] for select in (min, max))
        yield f"The groups differ in noise: sigma ranges from {low} to {high}."
    elif levels:
        yield f"The groups differ in noise: sigma is {', '.join(texts.values())}."
