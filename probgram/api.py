"""The engines as functions: each checks its arguments, builds a `Problem`, and returns a `Posterior`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from probgram.config import GrammarConfig, ModelConfig, RunConfig
from probgram.data.columns import get_named_columns
from probgram.expression.parameters import get_named_parameters
from probgram.expression.tree import Formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.thesis_score import ThesisScore
from probgram.inference.compare import compare_formulas, load_multistart_kernels
from probgram.inference.correction import correct_leading_candidates
from probgram.inference.forward.base import PlugInModel
from probgram.inference.include import (
    get_grammar_form,
    merge_included_candidates,
    read_included_texts,
    reserve_included_probability,
    score_included_formulas,
)
from probgram.inference.problem import Problem
from probgram.inference.user_formulas import (
    list_formula_texts,
    read_formula,
    read_hints,
    select_all_columns,
    select_used_columns,
)
from probgram.model.likelihoods.base import LABELS
from probgram.results.assembly import SAMPLER_NOTES, SEARCH_NOTES, build_posterior
from probgram.results.equation import Equation
from probgram.results.fit_notes import describe_included_ranks, describe_likely_typos
from probgram.results.posterior import Posterior
from probgram.results.target_loop import accept_multiple_targets
from probgram.runtime.clock import Clock
from probgram.runtime.errors import InputError, check_counts
from probgram.runtime.seeds import resolve_seed
from probgram.signatures import accept_options, make_config
lazy from probgram.inference.enumeration.engine import (
    EnumerationConfig,
    load_enumeration_kernels,
    rank_problem,
)
lazy from probgram.inference.mcmc.engine import SamplerConfig, load_sampler_kernels, sample_problem
lazy from probgram.inference.search.engine import list_background_loaders, load_engine_kernels, search_problem
lazy from probgram.inference.search.row_wise import load_search_kernels
lazy from probgram.inference.surrogates.template import apply_template

RESUMED_COUNT = 60  # equations of an earlier result on which a search builds

type Starts = Mapping[str, float] | None
type Bounds = Mapping[str, tuple[float | None, float | None]] | None


@accept_options(ModelConfig, GrammarConfig, RunConfig)
@accept_multiple_targets
def search(
    X: Any,
    y: Any,
    *,
    include: Iterable[str] | Mapping[str, float | None] | None = None,
    template: str | None = None,
    resume: Posterior | None = None,
    device: str = "cpu",
    **options: Any,
) -> Posterior:
    """Search for the equations that best explain `y` by the columns of `X`, each with its probability.

    The search stops once independent restarts agree, and at the latest after `max_time` seconds.

    Parameters
    ----------
    X : data frame, dict of columns, or array of shape (n_rows, n_columns)
        The inputs: a data frame, a dict of columns or an array. The frame is any that Narwhals supports,
        or an xarray Dataset. An array's columns are named x0, x1, ...
    y : array of shape (n_rows,), or table
        The target. Several columns give a `MultiTargetResult`.
        Rows are paired by position; pandas objects whose row labels differ in order are refused.
    include : list of str, or dict of str to float, optional
        Your own formulas, to be scored along with those that the search finds. A dict gives each one's prior
        probability, and all other formulas share the rest.
    template : str, optional
        A formula with one hole for the search to fill, such as ``"m*?(v, c)"``.
    resume : Posterior, optional
        An earlier result to build on.
    device : str, default 'cpu'
        With "gpu", a far larger library of terms is scanned.

    Returns
    -------
    Posterior
        The equations that were found, with probabilities normalized over them.

    Examples
    --------
    >>> post = pg.search({"x": [1, 2, 3, 4, 5, 6]}, [3, 12, 27, 48, 75, 108])
    >>> print(post.best)
    3*x**2
    """
    run = _make_run_config(options)
    clock = Clock(run.max_time)
    texts = read_included_texts(include)
    selection = select_all_columns(X, [*texts, template])
    problem = replace(Problem.from_user_input(X, y, selection, **options), device=device)
    if resume is not None and not isinstance(resume, Posterior):
        raise InputError("resume takes the result of a search, rank or sample. Open a saved one with load().")
    if resume is not None and template is not None:
        raise InputError(
            t"A search with template= cannot resume. Run it again with a larger {'max_time':option}."
        )
    problem = reserve_included_probability(problem, texts)
    searched_problem = problem if template is None else apply_template(problem, template)

    def load_kernels() -> None:
        load_engine_kernels(problem)
        if texts or template:
            load_multistart_kernels()

    with clock.start_run(
        load_kernels, run.progress, run.n_jobs, list_background_loaders(problem)
    ) as deadline:
        included = score_included_formulas(problem, texts)
        searched_problem.check_varying_names(candidate.formula for candidate in included.candidates)
        starts = [get_grammar_form(candidate.formula) for candidate in included.candidates]
        resumed = resume.top(RESUMED_COUNT) if resume else []
        starts = _select_usable_starts([*starts, *(equation.grammar_form for equation in resumed)], problem)
        earlier = [equation.candidate for equation in resumed]
        result = search_problem(searched_problem, starts, deadline, run, earlier=earlier)
        result = correct_leading_candidates(problem, result)
        result = replace(
            result,
            candidates=merge_included_candidates(result.candidates, included),
            notes=tuple(included.notes),
        )
        posterior = build_posterior(result, SEARCH_NOTES)
    if not included.candidates:
        return posterior
    return replace(
        posterior, notes=(*describe_included_ranks(posterior, included.candidates), *posterior.notes)
    )


@accept_options(ModelConfig, GrammarConfig, RunConfig)
@accept_multiple_targets
def rank(
    X: Any,
    y: Any,
    *,
    max_depth: int | None = None,
    count: int | None = None,
    top: int | None = None,
    evidence: ThesisScore | None = None,
    **options: Any,
) -> Posterior:
    """Compute the exact probability of every distinct formula in a bounded space.

    Parameters
    ----------
    X : data frame, dict of columns, or array of shape (n_rows, n_columns)
        The inputs: a data frame, a dict of columns or an array. The frame is any that Narwhals supports,
        or an xarray Dataset. An array's columns are named x0, x1, ...
    y : array of shape (n_rows,), or table
        The target. Several columns give a `MultiTargetResult`.
    max_depth : int, optional
        The maximum depth of a formula's derivation.
    count : int, optional
        The number of formulas, simplest first. Without any bound it is 50,000.
    top : int, optional
        Drop formulas that cannot be among this many best ones, after a fit to some of the rows.
    evidence : ThesisScore, optional
        The thesis's score, in place of the evidence.

    Returns
    -------
    Ranking
        A `Posterior` over the whole space. With `groups`, a plain `Posterior` over its best formulas.

    Examples
    --------
    >>> post = pg.rank({"x": [1, 2, 3, 4, 5, 6]}, [3.1, 5.9, 9.2, 11.8, 15.1, 18.0], count=200)
    >>> print(post.best, post.listed)
    3.002*x 200
    """
    run = _make_run_config(options)
    clock = Clock(run.max_time)
    problem = Problem.from_user_input(X, y, select_all_columns(X, allows_groups=evidence is None), **options)
    problem.check_varying_names()
    if top is not None:
        check_counts(top=top)
    if evidence is not None:
        if not isinstance(evidence, ThesisScore):
            raise InputError(
                f"evidence= takes ThesisScore(sigma=...) or ThesisScore(b=...), not {evidence!r}."
            )
        model = make_config(ModelConfig, options)
        has_other_model = model.groups is not None or model.noise not in ("auto", "constant")
        if top is not None or has_other_model or problem.evidence.constraints:
            raise InputError(
                "The thesis's score has its own noise and fits all the rows."
                " Drop top=, noise=, groups= and constraints=."
            )
        problem = replace(
            problem,
            evidence=evidence.make_marginal_likelihood(problem.evidence),
            forward_model=PlugInModel(evidence),
            has_plain_prior=True,
        )
    config = EnumerationConfig(max_depth, count, top)
    with clock.start_run(
        partial(load_enumeration_kernels, problem, config), run.progress, run.n_jobs
    ) as deadline:
        result = correct_leading_candidates(problem, rank_problem(problem, deadline, run, config))
        return build_posterior(result, checks_fit=evidence is None)


@accept_options(ModelConfig, GrammarConfig, RunConfig)
@accept_multiple_targets
def sample(X: Any, y: Any, *, draws: int = 2000, chains: int = 4, **options: Any) -> Posterior:
    """Draw equations from their posterior by Markov chain Monte Carlo, in a space of any size.

    A search runs first, and gives the chains modes to jump between.

    Parameters
    ----------
    X : data frame, dict of columns, or array of shape (n_rows, n_columns)
        The inputs: a data frame, a dict of columns or an array. The frame is any that Narwhals supports,
        or an xarray Dataset. An array's columns are named x0, x1, ...
    y : array of shape (n_rows,), or table
        The target. Several columns give a `MultiTargetResult`.
    draws : int, default 2000
        The length of each chain.
    chains : int, default 4
        The number of chains.

    Returns
    -------
    Posterior
        The probabilities are visit frequencies, and the attribute `chains` holds the diagnostics.

    Examples
    --------
    >>> post = pg.sample({"x": [1, 2, 3, 4, 5, 6]}, [3.1, 5.9, 9.2, 11.8, 15.1, 18.0], draws=100)
    >>> post.chains.equations.shape
    (4, 100)
    """
    run = _make_run_config(options)
    clock = Clock(run.max_time)
    config = SamplerConfig(draws, chains)
    problem = Problem.from_user_input(X, y, select_all_columns(X), **options)
    problem.check_varying_names()
    load_kernels = partial(load_sampler_kernels, problem)
    with clock.start_run(
        load_kernels, run.progress, run.n_jobs, list_background_loaders(problem)
    ) as deadline:
        result = correct_leading_candidates(problem, sample_problem(problem, deadline, run, config))
        return build_posterior(result, SAMPLER_NOTES if result.chains else None)


@accept_options(ModelConfig)
def fit(
    formula: str, X: Any, y: Any, start: Starts = None, bounds: Bounds = None, **options: Any
) -> Equation:
    """Fit your own formula, in which every name that is no column is a constant. It needs no start.

    Parameters
    ----------
    formula : str
        With or without its left side, such as ``"Vmax*S/(Km + S)"``.
    X : data frame, dict of columns, or array of shape (n_rows, n_columns)
        The inputs. Columns that the formula does not use may hold anything.
    y : array of shape (n_rows,), or table
        The target. Several columns give a `MultiTargetResult`.
    start : dict of str to float, optional
        Starting values for any of the constants, such as ``{"Km": 0.5}``.
    bounds : dict of str to (low, high), optional
        Bounds for any of the constants, such as ``{"Km": (0, None)}``.

    Returns
    -------
    Equation
        The fitted formula, with its constants and their standard errors.

    Examples
    --------
    >>> eq = pg.fit("Vmax*S/(Km + S)", {"S": [1, 2, 4, 8, 16]}, [3.3, 5.1, 6.6, 8.0, 8.9])
    >>> round(eq.constants["Km"].value, 1)
    2.0
    """
    return compare([formula], X, y, start, bounds, **options).best


@accept_options(ModelConfig)
@accept_multiple_targets
def compare(
    formulas: Iterable[str], X: Any, y: Any, start: Starts = None, bounds: Bounds = None, **options: Any
) -> Posterior:
    """Fit your own formulas and compute their probabilities, taking them as equally likely beforehand.

    Parameters
    ----------
    formulas : list of str
        Formulas as `fit` takes them.
    X : data frame, dict of columns, or array of shape (n_rows, n_columns)
        The inputs. Columns that no formula uses may hold anything.
    y : array of shape (n_rows,), or table
        The target. Several columns give a `MultiTargetResult`.
    start : dict of str to float, optional
        Starting values for any of the constants, by name.
    bounds : dict of str to (low, high), optional
        Bounds for any of the constants, by name.

    Returns
    -------
    Posterior
        The probabilities sum to 1 over your list.

    Examples
    --------
    >>> post = pg.compare(["a*S", "a*S/(b + S)"], {"S": [1, 2, 4, 8, 16]}, [3.3, 5.1, 6.6, 8.0, 8.9])
    >>> post.best.form
    'a*S/(b + S)'
    """
    texts = list_formula_texts(formulas, "compare")
    columns, selection, options = select_used_columns(texts, X, y, options)
    problem = Problem.from_user_input(columns, y, selection, **options)
    data = problem.data
    parsed = list(
        dict.fromkeys(read_formula(text, data.input_names, data.target, len(texts) > 1) for text in texts)
    )
    problem.check_varying_names(parsed, is_generative=False)
    posterior = build_posterior(compare_formulas(problem, parsed, read_hints(parsed, start, bounds)))
    names = list(get_named_columns(X))
    equations = [replace(eq, notes=(*eq.notes, *describe_likely_typos(eq, names))) for eq in posterior]
    return replace(posterior, equations=equations)


def search_log_odds(
    X: Any, indicators: Sequence[Any], class_count: int, clock: Clock, **options: Any
) -> list[Posterior]:
    """Search for the log odds of each 0/1 column of `indicators`, dividing the time of `clock` among them."""
    run = _make_run_config(options)
    posteriors = []
    with clock.start_run(load_search_kernels, run.progress, run.n_jobs) as deadline:
        for index, indicator in enumerate(indicators):
            problem = Problem.from_user_input(X, indicator, noise=LABELS, **options)
            evidence = MarginalLikelihood(problem.data, LABELS, options={"class_count": class_count})
            class_deadline = deadline.take_fraction(1 / (len(indicators) - index))
            result = search_problem(
                replace(problem, evidence=evidence, has_plain_prior=True), (), class_deadline, run
            )
            posteriors.append(build_posterior(result, SEARCH_NOTES))
    return posteriors


def _make_run_config(options: Mapping[str, Any]) -> RunConfig:
    return make_config(RunConfig, {**options, "seed": resolve_seed(options["seed"])})


def _select_usable_starts(formulas: Iterable[Formula], problem: Problem) -> list[Formula]:
    names = set(problem.data.names)
    return [
        formula for formula in formulas if formula.variables <= names and not get_named_parameters(formula)
    ]
