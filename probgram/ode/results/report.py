"""A system or a posterior as one HTML page that works offline, and as a notebook shows it."""

from collections.abc import Sequence
from typing import Any

from probgram.export.messages import format_catch_all
from probgram.export.page import (
    Html,
    join_html,
    render_figure,
    render_listing,
    render_page,
    render_table,
    render_tag,
)
from probgram.export.report import (
    MAX_NOTEBOOK_EQUATIONS,
    MAX_REPORT_EQUATIONS,
    Estimates,
    render_aside,
    render_estimates,
    render_section,
)
from probgram.export.typesetting import MAX_HEADLINE_LAYOUT_COST, MAX_LAYOUT_COST, typeset_latex
from probgram.expression.rounding import format_percent
from probgram.ode.results.fitted_system import FittedSystem, SystemDistribution, SystemResult, get_best_system
from probgram.ode.results.summary import describe_residuals, label_initial_values, list_notes
from probgram.runtime.files import FilePath, write_atomically
lazy from probgram.ode.results.code import generate_system_code
lazy from probgram.ode.results.plots import draw_system_offscreen


def write_system_report(
    result: SystemResult, path: FilePath, notes: Sequence[str] = (), quantities: Estimates | None = None
) -> None:
    """Write the page. `notes` say how the table was read, and `quantities` are derived ones by label."""
    best = get_best_system(result)
    series = best.series
    experiments = f" in {len(series.labels)} experiments" if len(series.labels) > 1 else ""
    parts = [
        render_aside(" ".join([f"From {series.observation_count:,} observations{experiments}.", *notes])),
        render_tag("div", _typeset_system(best, 24, MAX_HEADLINE_LAYOUT_COST), class_="headline"),
        render_tag("p", str(best.verdict), class_=f"verdict {best.verdict.status}"),
        render_figure(
            draw_system_offscreen(result, "all"), "The data with the trajectories, and the phase plane"
        ),
        render_tag("h2", "Constants and noise"),
        _render_constants(best),
        render_estimates("Derived quantity", quantities or {}),
        *(render_tag("p", sentence) for sentence in [*describe_residuals(best), *list_notes(result)]),
    ]
    if isinstance(result, SystemDistribution):
        shown = result.systems[:MAX_REPORT_EQUATIONS]
        catch_all = format_catch_all(result.catch_all_probability, "systems")
        caption = f"{len(shown)} of {len(result.systems):,}. {catch_all}"
        parts.append(render_section("The most probable systems", _render_systems(shown), caption))
    sources = {"Text": str(best), "LaTeX": best.latex(), "Python": generate_system_code(best)}
    listings = join_html(*(render_listing(title, source) for title, source in sources.items()))
    parts.append(
        render_section(
            "Use it elsewhere", listings, "The code keeps every digit, and SciPy's solve_ivp takes it."
        )
    )
    write_atomically(path, render_page(f"Differential equations for {', '.join(best.equations)}", *parts))


def render_posterior_view(posterior: SystemDistribution[Any]) -> str:
    best = posterior.best
    lines = [format_catch_all(posterior.catch_all_probability, "systems"), *describe_residuals(best)]
    lines += [str(best.verdict), *list_notes(posterior)]
    return render_tag(
        "div",
        _typeset_system(best, 20, MAX_HEADLINE_LAYOUT_COST),
        _render_constants(best),
        _render_systems(posterior.systems[:MAX_NOTEBOOK_EQUATIONS]),
        *(render_tag("p", line) for line in lines),
    )


def _typeset_system(system: FittedSystem, size: int, max_cost: int) -> Html:
    lines = [
        typeset_latex(equation.format_latex_equation(), f"{equation.left_side} = {equation}", size, max_cost)
        for equation in system.equations.values()
    ]
    return join_html(*(render_tag("div", line, style="margin:0.3em 0") for line in lines))


def _render_constants(system: FittedSystem) -> Html:
    return join_html(
        render_tag("p", render_tag("code", system.form)),
        render_estimates("Constant", system.constants),
        render_estimates("Initial value", label_initial_values(system)),
    )


def _render_systems(systems: Sequence[FittedSystem]) -> Html:
    rows = [
        (format_percent(system.probability), str(system.size), _typeset_system(system, 15, MAX_LAYOUT_COST))
        for system in systems
    ]
    return render_table(["Probability", "Size", "System"], rows, numeric_columns=2)
