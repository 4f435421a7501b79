"""A posterior in plain text, and as the object that `--json` prints."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

from probgram.diagnostics.distribution import FormulaDistribution
from probgram.diagnostics.experimental_design import suggest_measurement
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.noise import Noise, estimate_noise
from probgram.diagnostics.parameters import list_correlated_pairs, make_estimates
from probgram.diagnostics.population import estimate_group_sigmas, estimate_populations
from probgram.diagnostics.verdict import check_equation
from probgram.export.group_messages import list_omitted_constants
from probgram.export.messages import (
    describe_catch_all,
    describe_equation,
    describe_posterior,
    format_curve_name,
)
from probgram.expression.printing import quote_name
from probgram.expression.rounding import format_percent
from probgram.fitting.estimate import INTERVAL_TITLE, REPORTED_LEVEL, Estimate
from probgram.runtime.files import replace_non_finite

LINE_WIDTH = 100
MAX_CORRELATION_COUNT = 6
STRONG_CORRELATION = 0.9  # with over three constants, only strong ones are shown


def summarize_posterior(posterior: FormulaDistribution[Any], count: int = 5) -> str:
    """Format the best equation with its constants, the runners-up, the noise and the verdict."""
    table = ["probability  size  equation"]
    table += [
        f"{format_percent(eq.probability):>11}  {eq.size:>4}  {eq}{format_curve_name(eq)}"
        for eq in posterior.top(count)
    ]
    table += filter(None, [describe_catch_all(posterior)])
    paragraphs = [
        f"Noise: {posterior.noise}.",
        *_describe_deviance(posterior.best, posterior.noise),
        str(posterior.verdict),
        *describe_posterior(posterior),
    ]
    return "\n\n".join([_format_definition(posterior.best), "\n".join(table), wrap_paragraphs(paragraphs)])


def summarize_equation(equation: FittedFormula) -> str:
    """Format the equation with its constants and their correlations, the noise, and whether it fits."""
    lack_of_fit = check_equation(equation)
    check = f"Approximate: {lack_of_fit}." if lack_of_fit else "No check on the residuals finds a misfit."
    pairs = sorted(_list_shown_pairs(equation), key=lambda pair: -abs(pair[2]))
    shown = [pair for pair in pairs if len(pairs) <= 3 or abs(pair[2]) >= STRONG_CORRELATION]
    texts = [f"{first} with {second} {value:.3f}" for first, second, value in shown[:MAX_CORRELATION_COUNT]]
    title = "Correlations" if len(texts) == len(pairs) else "Strongest correlations"
    paragraphs = [f"{title}: {', '.join(texts)}."] if texts else []
    noise = estimate_noise([equation])
    paragraphs += [
        f"Noise: {noise}.",
        *_describe_deviance(equation, noise),
        check,
        *describe_equation(equation),
    ]
    return f"{_format_definition(equation, has_intervals=True)}\n\n{wrap_paragraphs(paragraphs)}"


def _list_shown_pairs(equation: FittedFormula) -> list[tuple[str, str, float]]:
    omitted_names = list_omitted_constants(equation)
    return [pair for pair in list_correlated_pairs(equation) if omitted_names.isdisjoint(pair[:2])]


def _describe_deviance(equation: FittedFormula, noise: Noise) -> list[str]:
    """Name the equation's own likelihood if `noise`, which is averaged over equations, is of another kind."""
    likelihood, dof = equation.fit.likelihood, equation.fit.degrees_of_freedom
    if not likelihood.denominator_option:
        return []
    suffix = "" if likelihood.name == noise.kind else f", with this equation's own noise, {likelihood.name!r}"
    return [f"Deviance: {equation.deviance:.5g} on {dof} degrees of freedom{suffix}."]


def wrap_paragraphs(paragraphs: list[str]) -> str:
    return "\n".join(textwrap.fill(paragraph, LINE_WIDTH) for paragraph in paragraphs)


def format_estimates(estimates: Mapping[str, Estimate], has_intervals: bool = True) -> list[str]:
    """Format a line for each estimate, with the intervals in a column."""
    lines = [f"{label} = {estimate}" for label, estimate in estimates.items()]
    width = max(map(len, lines), default=0)
    return [
        f"{line:<{width}}   {INTERVAL_TITLE}: {estimate.format_interval()}"
        if has_intervals and 0 < estimate.error < math.inf
        else line
        for line, estimate in zip(lines, estimates.values(), strict=True)
    ]


def _format_definition(equation: FittedFormula, has_intervals: bool = False) -> str:
    """Format the equation by its form, then a line for each constant."""
    omitted_names = list_omitted_constants(equation)
    estimates = {
        name if "[" in name else quote_name(name): one
        for name, one in make_estimates(equation).items()
        if name not in omitted_names
    }
    constants = [f"    {line}" for line in format_estimates(estimates, has_intervals)]
    constants += [f"    {quote_name(name)}: {one}" for name, one in estimate_populations(equation).items()]
    heading = f"{quote_name(equation.evidence.data.target)} = {equation.form}{format_curve_name(equation)}"
    return "\n".join([heading, *constants])


def build_json_summary(posterior: FormulaDistribution[Any], count: int = 10) -> dict[str, Any]:
    """Build plain data for JSON, with null for a number that is not finite."""
    suggestion = (
        suggest_measurement(posterior.probable_equations) if posterior.verdict.status == "undecided" else None
    )
    fields = {
        "verdict": posterior.verdict.status,
        "reason": posterior.verdict.reason,
        "catch_all_probability": posterior.catch_all_probability,
        "target": posterior.data.target,
        "inputs": list(posterior.data.input_names),
        "rows": len(posterior.data),
        "noise": {"kind": posterior.noise.kind, "sigma": estimate_to_json(posterior.noise.sigma)},
        "suspect_rows": (posterior.suspects + 1).tolist(),
        "dropped_rows": (posterior.dropped_rows + 1).tolist(),
        "inclusion": posterior.inclusion,
        "next_measurement": suggestion._asdict() if suggestion else None,
        "equations": [
            _equation_to_json(eq, has_intervals=not rank) for rank, eq in enumerate(posterior.top(count))
        ],
        "notes": list(describe_posterior(posterior)),
    }
    return replace_non_finite(fields)


def _equation_to_json(equation: FittedFormula, has_intervals: bool) -> dict[str, Any]:
    return {
        "formula": str(equation),
        "probability": equation.probability,
        "form": equation.form,
        "name": equation.name,
        "constants": {
            name: estimate_to_json(one, has_intervals) for name, one in make_estimates(equation).items()
        },
        **_groups_to_json(equation),
        "correlations": [list(pair) for pair in _list_shown_pairs(equation) if math.isfinite(pair[2])],
        "deviance": equation.deviance,
        "size": equation.size,
        "log_prior": equation.log_prior,
        "log_evidence": equation.log_evidence,
    }


def _groups_to_json(equation: FittedFormula) -> dict[str, Any]:
    populations = {
        name: {
            "mean": estimate_to_json(one.mean, has_interval=True),
            "spread": estimate_to_json(one.spread, has_interval=True),
            "is_logarithmic": one.is_logarithmic,
        }
        for name, one in estimate_populations(equation).items()
    }
    sigmas = {label: estimate_to_json(one) for label, one in estimate_group_sigmas(equation).items()}
    return {"population": populations, "group_sigmas": sigmas} if equation.evidence.data.groups else {}


def estimate_to_json(estimate: Estimate, has_interval: bool = False) -> dict[str, Any]:
    unit = {} if estimate.unit is None else {"unit": estimate.unit}
    interval = {"interval": list(estimate.interval(REPORTED_LEVEL))} if has_interval else {}
    return {"value": estimate.value, "error": estimate.error, **unit, **interval}
