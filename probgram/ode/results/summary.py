"""A system or a posterior in plain text, and as the object that `--json` prints."""

import textwrap
from typing import Any

from probgram.export.messages import format_catch_all
from probgram.export.summary import LINE_WIDTH, estimate_to_json, format_estimates, wrap_paragraphs
from probgram.expression.printing import quote_name
from probgram.expression.rounding import format_percent
from probgram.fitting.estimate import Estimate
from probgram.ode.results.fitted_system import FittedSystem, SystemDistribution, SystemResult, get_best_system
from probgram.ode.results.trajectories import format_time
from probgram.runtime.files import replace_non_finite

MAX_INITIAL_COUNT = 24  # of initial values in a summary
INDENT = "    "


def summarize_result(result: SystemResult, count: int = 5) -> str:
    """Format the best system with its estimates, a posterior's runners-up, the noise and the verdict."""
    best, is_posterior = get_best_system(result), isinstance(result, SystemDistribution)
    lines = [f"{equation.left_side} = {equation.form}" for equation in best.equations.values()]
    estimates = {quote_name(name): estimate for name, estimate in best.constants.items()}
    initial = label_initial_values(best)
    estimates |= dict(list(initial.items())[:MAX_INITIAL_COUNT])
    lines += [INDENT + line for line in format_estimates(estimates, has_intervals=not is_posterior)]
    if len(initial) > MAX_INITIAL_COUNT:
        lines.append(f"{INDENT}and {len(initial) - MAX_INITIAL_COUNT} more initial values")
    tables = [_format_systems(result, count)] if isinstance(result, SystemDistribution) else []
    paragraphs = [*describe_residuals(best), str(best.verdict), *list_notes(result)]
    return "\n\n".join(["\n".join(lines), *tables, wrap_paragraphs(paragraphs)])


def _format_systems(posterior: SystemDistribution[Any], count: int) -> str:
    lines = ["probability  size  system"]
    for system in posterior.systems[:count]:
        prefix = f"{format_percent(system.probability):>11}  {system.size:>4}  "
        is_short = len(prefix + str(system)) <= LINE_WIDTH
        text = (
            str(system)
            if is_short
            else "\n".join(f"{eq.left_side} = {eq}" for eq in system.equations.values())
        )
        lines.append(prefix + textwrap.indent(text, " " * len(prefix)).lstrip())
    return "\n".join([*lines, format_catch_all(posterior.catch_all_probability, "systems")])


def label_initial_values(system: FittedSystem) -> dict[str, Estimate]:
    """Label each fitted initial value as `derive` reads it, such as `S(day=1)`, with its group."""
    series, labeled = system.series, {}
    for index, name in enumerate(system.states):
        for code, estimates in enumerate(system.initial_by_experiment):
            if system.start_indices[system.experiment_segments[code][0], index] >= 0:
                time = format_time(system, series.times[series.experiments[code, 0]])
                time = repr(time) if series.origin else time
                label = f"{system.format_state(name)}({quote_name(series.time_name)}={time})"
                labeled[label + (f"[{series.labels[code]}]" if series.labels else "")] = estimates[name]
    return labeled


def describe_residuals(system: FittedSystem) -> list[str]:
    return [
        f"Noise: {system.noise}.",
        f"Residual sum of squares: {system.rss:.6g}, over {system.series.observation_count:,} observations.",
    ]


def list_notes(result: SystemResult) -> list[str]:
    best = get_best_system(result)
    units = ["The times are dates, so the rates are per day."] if best.series.origin else []
    return [*(result.notes if result is not best else ()), *best.notes, *units]


def build_json_summary(result: SystemResult, count: int = 5) -> dict[str, Any]:
    """Build plain data for JSON, with null for a number that is not finite."""
    best = get_best_system(result)
    posterior = result if isinstance(result, SystemDistribution) else None
    systems = posterior.systems[:count] if posterior else [best]
    fields = {
        "verdict": best.verdict.status,
        "reason": best.verdict.reason,
        "catch_all_probability": posterior and posterior.catch_all_probability,
        "time": best.series.time_name,
        "states": list(best.states),
        "inputs": list(best.series.inputs),
        "observations": best.series.observation_count,
        "noise": {"kind": best.noise.kind, "sigmas": _estimates_to_json(best.noise.sigmas, False)},
        "suggested_initial": posterior and posterior.suggested_initial,
        "systems": [_system_to_json(system, has_intervals=not rank) for rank, system in enumerate(systems)],
        "notes": list_notes(result),
    }
    return replace_non_finite(fields)


def _system_to_json(system: FittedSystem, has_intervals: bool) -> dict[str, Any]:
    return {
        "probability": system.probability,
        "equations": {
            name: {"order": equation.order, "formula": str(equation), "form": equation.form}
            for name, equation in system.equations.items()
        },
        "constants": _estimates_to_json(system.constants, has_intervals),
        "initial": _estimates_to_json(system.initial, has_intervals),
        "rss": system.rss,
        "segment_count": system.segment_count,
        "size": system.size,
        "log_prior": system.log_prior,
        "log_evidence": system.log_evidence,
    }


def _estimates_to_json(estimates: dict[str, Any], has_intervals: bool) -> dict[str, Any]:
    return {
        name: (_estimates_to_json if isinstance(one, dict) else estimate_to_json)(one, has_intervals)
        for name, one in estimates.items()
    }
