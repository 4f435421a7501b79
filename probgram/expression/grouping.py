"""Expresses parameters that vary between groups as one formula over the groups' indicator columns."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from probgram.expression.constructors import (
    make_call,
    make_named_parameter,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
    rebuild_factor,
)
from probgram.expression.parameters import (
    get_named_parameters,
    get_parameter_values,
    index_parameters,
    map_factors,
    replace_parameter_values,
)
from probgram.expression.printing import get_parameter_names
from probgram.expression.tree import NAMED_PARAMETER, VARIABLE, Factor, Formula, Free, NamedPrior, Term


def name_parameters(formula: Formula, columns: Collection[str] = ()) -> Formula:
    """Convert each free number to a named parameter, under the name that it has in the formula's text."""
    names = get_parameter_names(formula, columns)
    values = get_parameter_values(formula)

    def make_parameter(index: float, prior: NamedPrior | None = None) -> Term:
        return make_term(1.0, [make_named_parameter(names[int(index)], float(values[int(index)]), prior)])

    def convert_coefficient(coefficient: float) -> Term:
        return make_parameter(coefficient) if type(coefficient) is Free else make_term(coefficient)

    def convert_factor(factor: Factor) -> Term:
        if factor.kind == NAMED_PARAMETER:
            return make_power(make_sum([make_parameter(factor.value, factor.prior)]), factor.power)
        if type(factor.power) is not Free:
            return rebuild_factor(factor, list(map(convert_sum, factor.args)), factor.power)
        base = rebuild_factor(factor, list(map(convert_sum, factor.args)), 1.0)
        return make_call("pow", make_sum([base]), make_sum([make_parameter(factor.power)]))

    def convert_sum(inner: Formula) -> Formula:
        return make_sum(
            make_product(convert_coefficient(t.coefficient), *map(convert_factor, t.factors))
            for t in inner.terms
        )

    return convert_sum(index_parameters(formula))


def format_group_parameter_name(name: str, label: str) -> str:
    """Return the name of the parameter `name` in the group `label`."""
    return f"{name}[{label}]"


def expand_group_parameters(law: Formula, varied: Collection[str], indicators: Mapping[str, str]) -> Formula:
    """Replace each parameter c in `varied` by c[A]*indicator(A) + c[B]*indicator(B) + ..., by label."""

    def expand_factor(factor: Factor, args: Sequence[Formula]) -> Term:
        if factor.kind != NAMED_PARAMETER or factor.name not in varied:
            return rebuild_factor(factor, args, factor.power)
        group_terms = [
            make_term(
                1.0,
                [
                    make_named_parameter(
                        format_group_parameter_name(factor.name, label), factor.value, factor.prior
                    ),
                    make_variable(column),
                ],
            )
            for label, column in indicators.items()
        ]
        return make_power(make_sum(group_terms), factor.power)

    return map_factors(law, expand_factor)


def list_varying_parameters(law: Formula, formula: Formula) -> list[str]:
    """List the parameters of `law` that are expanded over groups in `formula`."""
    return [name for name in get_named_parameters(law) if name not in get_named_parameters(formula)]


def mark_as_variables(law: Formula, names: Collection[str]) -> Formula:
    """Mark the parameters in `names` as variables without reordering anything, for printing only."""
    return law.replace_factors(
        lambda f: f._replace(kind=VARIABLE) if f.kind == NAMED_PARAMETER and f.name in names else f
    )


def index_group_parameters(law: Formula, formula: Formula, labels: Sequence[str]) -> NDArray[np.intp]:
    """Return the index, in the vector of the expanded `formula`, of each parameter of `law` in each group."""
    indices = {name: index for index, name in enumerate(get_named_parameters(formula))}
    return np.array(
        [
            indices[name if name in indices else format_group_parameter_name(name, label)]
            for name in get_named_parameters(law)
            for label in labels
        ],
        dtype=np.intp,
    ).reshape(-1, len(labels))


def update_shared_values(law: Formula, expanded: Formula) -> Formula:
    """Return `law` with the values that its shared parameters have in `expanded`."""
    values = get_named_parameters(expanded)
    return replace_parameter_values(law, [values.get(*item) for item in get_named_parameters(law).items()])
