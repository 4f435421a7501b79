"""The prior predictive: samples a formula, its parameters, the noise, and then data."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers
from scipy.special import softmax

from probgram.data.columns import Floats, get_named_columns
from probgram.data.dataset import Dataset
from probgram.export.numpyro_model import EquationModel
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.grammar.grammar import Grammar, resolve_grammar
from probgram.model.likelihoods import get_likelihood_class
from probgram.model.likelihoods.base import Scales
from probgram.runtime.errors import InputError, check_counts
from probgram.runtime.seeds import Seed, make_rng, resolve_seed

UNIT_SCALES = Scales(1.0, (0.01, 0.3), (0.01, 0.3))
MAX_ATTEMPTS = 200  # to sample one data set that is defined on every row
MAX_FORMULAS = 200_000  # enumerated under `max_size`


class Simulation(NamedTuple):
    formula: Formula  # with the sampled values
    constants: dict[str, float]
    noise: str
    sigma: float
    y: Floats


def simulate(
    X: Any,
    count: int = 1,
    *,
    scales: Scales = UNIT_SCALES,
    noise: str = "constant",
    trials: Any = None,
    exposure: Any = None,
    grammar: Grammar | str = "scientific",
    functions: Iterable[str] | None = None,
    max_size: int | None = None,
    seed: Seed = 0,
) -> list[Simulation]:
    """Sample data sets from the prior predictive. One undefined or out of range at a row is sampled again.

    Parameters
    ----------
    X : data frame, dict of columns, or array of shape (n_rows, n_columns)
        The inputs. An array's columns are named x0, x1, ...
    count : int, default 1
        The number of data sets.
    scales : Scales, default Scales(1.0, (0.01, 0.3), (0.01, 0.3))
        The fixed scales of the priors of the constants and the noise level.
    noise : str, default "constant"
        The kind of noise, as in `search`. With "auto", it is sampled from its prior.
    trials, exposure : float or array of shape (n_rows,), optional
        Those of each row, for a `noise` of counts. `y` then holds the counts.
    grammar : Grammar or str, default "scientific"
        The prior over formulas, as in `search`.
    functions : iterable of str, optional
        The grammar's functions, as in `search`.
    max_size : int, optional
        If given, formulas follow the prior that `rank` normalizes. Otherwise they follow the derivations.
    seed : int or numpy.random.Generator, default 0
        The source of randomness.

    Returns
    -------
    list of Simulation
        Named tuples of `formula`, `constants` (by name), `noise` (its kind), `sigma`,
        and `y` of shape (n_rows,).

    Examples
    --------
    >>> simulations = pg.simulate({"x": [1, 2, 3]}, 2, grammar="arithmetic", max_size=1)
    >>> [simulation.y.shape for simulation in simulations]
    [(3,), (3,)]
    """
    check_counts(0, count=count)
    row_count = np.size(next(iter(get_named_columns(X).values()), 0))
    # This placeholder for y sets only the noise floors, which it makes negligible.
    is_count = get_likelihood_class(noise).is_discrete or trials is not None or exposure is not None
    placeholder = np.full(row_count, 0.0 if is_count else scales.target * 1e-9)
    data = Dataset.from_user_input(X, placeholder, trials=trials, exposure=exposure, missing="error")
    evidence = MarginalLikelihood(data, noise, scales)
    rng = make_rng(resolve_seed(seed))
    formulas = _sample_formulas(resolve_grammar(grammar, data.names, functions), max_size, rng)
    return [_sample_data_set(evidence, formulas, rng) for _ in range(count)]


def _sample_formulas(grammar: Grammar, max_size: int | None, rng: np.random.Generator) -> Iterator[Formula]:
    while max_size is None:
        yield grammar.sample(1, rng)[0]
    listing = list(grammar.listing(max_size, count=MAX_FORMULAS))
    if not 0 < len(listing) < MAX_FORMULAS:
        raise InputError(f"max_size={max_size} must leave from 1 to {MAX_FORMULAS:,} formulas. Change it.")
    probabilities = softmax([log_prior for _, log_prior in listing])
    while True:
        yield from (listing[index][0] for index in rng.choice(len(listing), 100, p=probabilities))


def _sample_data_set(
    evidence: MarginalLikelihood, formulas: Iterator[Formula], rng: np.random.Generator
) -> Simulation:
    for _ in range(MAX_ATTEMPTS):
        kind = str(rng.choice(list(evidence.likelihood_priors), p=list(evidence.likelihood_priors.values())))
        likelihood = evidence.likelihoods[kind]
        model = EquationModel(next(formulas), evidence.data, None, likelihood, evidence.scales)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            trace = handlers.trace(handlers.seed(model, int(rng.integers(2**31)))).get_trace()
        values = {name: np.array(site["value"]) for name, site in trace.items()}
        constants = {name: float(values[name]) for name in model.constant_sites}
        formula = replace_parameter_values(model.formula, constants.values())
        predictions = evidence.compute_predictions(formula)
        is_in_range = (
            not likelihood.is_skewed or (likelihood.clip_predictions(predictions) == predictions).all()
        )
        if is_in_range and np.isfinite(predictions + values[model.data_site]).all():
            sigma = values.get(model.noise_site, likelihood.level_bounds[0] * likelihood.sigma_unit)
            return Simulation(formula, constants, kind, float(sigma), values[model.data_site])
    raise InputError("The grammar's formulas are undefined on the rows of X. Change `grammar` or X.")
