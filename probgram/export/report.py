"""A result as one HTML page that works offline, and as a notebook shows it."""

from collections.abc import Mapping, Sequence
from typing import Any

from probgram.diagnostics.distribution import FittedResult, FormulaDistribution
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.noise import estimate_noise
from probgram.diagnostics.parameters import list_correlated_pairs, make_estimates
from probgram.diagnostics.verdict import check_equation
from probgram.export.messages import (
    describe_catch_all,
    describe_equation,
    describe_posterior,
    format_curve_name,
)
from probgram.export.page import (
    Html,
    join_html,
    render_figure,
    render_listing,
    render_page,
    render_table,
    render_tag,
)
from probgram.export.typesetting import format_latex_equation, typeset_equation
from probgram.expression.printing import quote_name
from probgram.expression.rounding import format_percent
from probgram.fitting.estimate import INTERVAL_TITLE, Estimate
from probgram.runtime.files import FilePath, write_atomically
lazy from probgram.diagnostics.population import estimate_populations
lazy from probgram.export.code import generate_code
lazy from probgram.export.plots.figures import draw_offscreen

MAX_REPORT_EQUATIONS = 10
MAX_NOTEBOOK_EQUATIONS = 5
MAX_FRONT_EQUATIONS = 12
MAX_CORRELATION_COUNT = 6
LANGUAGES = {"Python": "python", "C": "c", "Spreadsheet": "spreadsheet"}

type Estimates = Mapping[str, Estimate]  # by label


def write_report(
    result: FittedResult, path: FilePath, notes: Sequence[str] = (), quantities: Estimates | None = None
) -> None:
    """Write the page. `notes` say how the table was read, and `quantities` are derived ones by label."""
    data = (result.best if isinstance(result, FormulaDistribution) else result).evidence.data
    parts = _render_result(result, notes, quantities)
    write_atomically(path, render_page(f"An equation for {data.target}", *parts))


def write_joint_report(
    results: Mapping[str, FittedResult],
    path: FilePath,
    notes: Sequence[str] = (),
    quantities: Mapping[str, Estimates] | None = None,
) -> None:
    """Write one page with a section for each target. `quantities` are by target too."""
    sections = [
        render_tag(
            "section",
            render_tag("h1", target),
            *_render_result(result, notes, (quantities or {}).get(target)),
        )
        for target, result in results.items()
    ]
    write_atomically(path, render_page(f"Equations for {', '.join(results)}", *sections))


def _render_result(result: FittedResult, notes: Sequence[str], quantities: Estimates | None) -> list[Html]:
    best = result.best if isinstance(result, FormulaDistribution) else result
    data = best.evidence.data
    if isinstance(result, FormulaDistribution):
        verdict = render_tag("p", str(result.verdict), class_=f"verdict {result.verdict.status}")
        sentences, comparison = describe_posterior(result), _render_comparison(result)
        noise = result.noise
    else:
        verdict = _render_fit_check(best)
        sentences, comparison = describe_equation(best), _render_correlations(best)
        noise = estimate_noise([best])
    inputs = "1 input" if len(data.input_names) == 1 else f"{len(data.input_names)} inputs"
    figure = draw_offscreen(result, "all")
    return [
        render_aside(" ".join([f"From {len(data):,} rows and {inputs}.", *notes])),
        render_tag("div", typeset_equation(best, 28, includes_target=True), class_="headline"),
        verdict,
        render_figure(figure, "The data with the fitted equation, and its residuals"),
        render_tag("h2", "Constants and noise"),
        _render_constants(best),
        render_estimates("Derived quantity", quantities or {}),
        *(render_tag("p", sentence) for sentence in [f"Noise: {noise}.", *sentences]),
        comparison,
        _render_exports(best),
    ]


def render_notebook_view(posterior: FormulaDistribution[Any]) -> str:
    lines = [describe_catch_all(posterior), f"Noise: {posterior.noise}.", str(posterior.verdict)]
    lines += describe_posterior(posterior)
    headline = render_tag("p", typeset_equation(posterior.best, 20, includes_target=True))
    equations = _render_equations(posterior.top(MAX_NOTEBOOK_EQUATIONS))
    paragraphs = [render_tag("p", line) for line in lines if line]
    return render_tag("div", headline, _render_constants(posterior.best), equations, *paragraphs)


def _render_fit_check(equation: FittedFormula) -> Html:
    if lack_of_fit := check_equation(equation):
        return render_tag("p", f"This formula is only approximate: {lack_of_fit}.", class_="verdict")
    text = "No check on the residuals finds a misfit. No other formula was weighed."
    return render_tag("p", text, class_="verdict plain")


def _render_constants(equation: FittedFormula) -> Html:
    code = render_tag("code", f"{quote_name(equation.evidence.data.target)} = {equation.form}")
    form = render_tag("p", code, format_curve_name(equation))
    populations = {
        f"{name}: {title}": estimate
        for name, one in estimate_populations(equation).items()
        for title, estimate in (("mean", one.mean), ("spread", one.spread))
    }
    return join_html(form, render_estimates("Constant", populations | make_estimates(equation)))


def render_estimates(title: str, estimates: Mapping[str, Estimate]) -> Html:
    rows = [(render_tag("code", name), str(one), one.format_interval()) for name, one in estimates.items()]
    return render_table([title, "Value ± standard error", INTERVAL_TITLE], rows) if rows else Html()


def _render_correlations(equation: FittedFormula) -> Html:
    pairs = sorted(list_correlated_pairs(equation), key=lambda pair: -abs(pair[2]))[:MAX_CORRELATION_COUNT]
    rows = [
        (f"{value:.3f}", render_tag("code", first), render_tag("code", second))
        for first, second, value in pairs
    ]
    table = render_table(["Correlation", "Of", "With"], rows, numeric_columns=1)
    return render_section("Strongest correlations", table) if rows else Html()


def _render_comparison(posterior: FormulaDistribution[Any]) -> Html:
    shown = posterior.top(MAX_REPORT_EQUATIONS)
    caption = f"{len(shown)} of {len(posterior):,}. {describe_catch_all(posterior)}".rstrip()
    parts = [render_section("The most probable equations", _render_equations(shown), caption)]
    if len(posterior) > len(shown):
        front = _render_equations(posterior.front[:MAX_FRONT_EQUATIONS])
        caption = "Each fits better than every smaller one."
        parts.append(render_section("The best fit at each size", front, caption))
    if len(posterior.inclusion) > 1:
        inclusion = sorted(posterior.inclusion.items(), key=lambda item: -item[1])
        rows = [(format_percent(p), render_tag("meter", value=f"{p:.3f}"), name) for name, p in inclusion]
        table = render_table(["Probability", "", "Input"], rows, numeric_columns=1)
        parts.append(render_section("Which inputs matter", table))
    return join_html(*parts)


def _render_equations(equations: Sequence[FittedFormula]) -> Html:
    rows = [
        (
            format_percent(eq.probability),
            str(eq.size),
            join_html(typeset_equation(eq, 17), format_curve_name(eq)),
        )
        for eq in equations
    ]
    return render_table(["Probability", "Size", "Equation"], rows, numeric_columns=2)


def _render_exports(equation: FittedFormula) -> Html:
    data = equation.evidence.data
    inputs = ", ".join(map(quote_name, data.names))
    groups = " Give 1 for the row's group, and 0 for the others." if data.groups else ""
    caption = f"The code keeps every digit. Its inputs, and the cells A2, B2, ..., are: {inputs}.{groups}"
    sources = {"Text": str(equation), "LaTeX": format_latex_equation(equation)}
    for title, language in LANGUAGES.items():
        sources[title] = generate_code(language, equation.clipped_formula, data.names, data.target)
    listings = [render_listing(title, source) for title, source in sources.items()]
    return render_section("Use it elsewhere", join_html(*listings), caption)


def render_section(title: str, body: Html, caption: str = "") -> Html:
    return join_html(render_tag("h2", title), caption and render_aside(caption), body)


def render_aside(text: str) -> Html:
    return render_tag("p", text, class_="aside")
