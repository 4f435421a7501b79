"""Checks the evidence against quadrature, and the coverage of the curve's band, on tables of 6 to 25 rows.

docs/evidence.md has the results.

python evidence.py integrals [--sets 12]
python evidence.py bands [--sets 100]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import probgram as pg
from probgram.data.columns import Floats
from probgram.diagnostics.predictive import compute_predictive
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.fitting.fit import Fit
from probgram.fitting.importance import compute_evidence_correction
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws
from probgram.fitting.projection import evaluate_points
from probgram.fitting.random_starts import find_linear_parameters
from probgram.inference.forward.base import HASHED_FIT
from probgram.inference.problem import Problem

ROW_COUNTS = (6, 8, 12, 25)
NOISE_RANGE = (0.03, 0.2)  # of the curve's range; log-uniform
LEVEL = 0.9
INSIDE, BEYOND = np.linspace(0.5, 10, 12), np.linspace(11, 20, 6)
GRID_SIZES = {1: 4000, 2: 300}  # by the number of nonlinear parameters
REPEAT_COUNT = 2  # draws of sigma and the linear parameters at each grid point


class Law(NamedTuple):
    text: str
    curve: Callable[[Floats, float], Floats]  # of x, and a shape between 0 and 1
    positive_names: str = ""


LAWS = (
    Law("a*x/(b + x)", lambda x, u: 5 * x / (1 + 9 * u + x), "b"),
    Law("a*exp(b*x)", lambda x, u: 2 * np.exp((0.1 + 0.4 * u) * x)),
    Law("a*exp(-b*x) + c", lambda x, u: 4 * np.exp(-(0.15 + 0.6 * u) * x) + 1),
    Law("a*x**b + c", lambda x, u: 2 * x ** (0.3 + 1.5 * u) + 3),
    Law("a*tanh(b*x)", lambda x, u: 3 * np.tanh((0.1 + 0.4 * u) * x)),
    Law("a*exp(-b*(x - c)**2)", lambda x, u: 3 * np.exp(-0.1 * (x - 3 - 5 * u) ** 2), "b"),
    Law("a/(1 + b*exp(-c*x))", lambda x, u: 6 / (1 + 20 * np.exp(-(0.4 + 0.6 * u) * x)), "bc"),
    Law("a*sin(b*x + c)", lambda x, u: 2 * np.sin((0.3 + 0.4 * u) * x + 1)),
)


def generate_tables(law: Law, set_count: int) -> Iterator[tuple[Floats, Floats, float]]:
    """Yield x, y and the curve's shape."""
    rng = np.random.default_rng(LAWS.index(law))
    for index in range(set_count):
        x, shape = np.sort(rng.uniform(0.5, 10, ROW_COUNTS[index % len(ROW_COUNTS)])), rng.random()
        sigma = np.ptp(law.curve(INSIDE, shape)) * np.exp(rng.uniform(*np.log(NOISE_RANGE)))
        yield x, law.curve(x, shape) + rng.normal(0, sigma, len(x)), shape


@np.errstate(all="ignore")
def integrate_on_grid(evidence: MarginalLikelihood, fit: Fit) -> float:
    """Integrate over all values of the nonlinear parameters on a grid, and over the others by Monte Carlo."""
    posterior, is_linear = ConditionalPosterior(evidence, fit), find_linear_parameters(fit.initial_formula)
    axes = []
    for index in np.flatnonzero(~is_linear):
        # The nodes are quantiles of two Cauchy distributions: one over the prior, one at the optimum.
        count, value = GRID_SIZES[np.count_nonzero(~is_linear)] // 3, fit.parameters[index]
        cauchy = stats.cauchy.ppf((np.arange(count) + 0.5) / count)
        scale = posterior.prior_scales[index]
        local = value + min(fit.errors[index], scale + abs(value)) * cauchy
        edges = np.sort([*local, *-local, *(2 * scale * cauchy)])
        axes.append((edges[1:] / 2 + edges[:-1] / 2, np.log(np.diff(edges))))
    nonlinear, log_widths = (
        np.reshape(np.meshgrid(*each), (len(axes), -1)) for each in zip(*axes, strict=True)
    )
    points = np.zeros((nonlinear.shape[1], len(is_linear)))
    points[:, ~is_linear] = nonlinear.T
    x, y, size = evidence.data.x, evidence.data.y, np.count_nonzero(is_linear)
    columns = [
        evaluate_points(*posterior.program, points + unit, x) for unit in np.eye(len(is_linear))[is_linear]
    ]
    basis, root = np.linalg.qr(np.nan_to_num(np.stack(columns, axis=2), posinf=0, neginf=0))
    projection, dof = y @ basis, len(y) - size
    squares = np.sum((y - np.matvec(basis, projection)) ** 2, axis=1)
    diagonals = np.abs(np.diagonal(root, axis1=1, axis2=2))
    root[~(diagonals > 0).all(axis=1)] = np.eye(size)
    rng, log_weights = np.random.default_rng(0), []
    for _ in range(REPEAT_COUNT):
        chi_square, z = rng.chisquare(dof, len(points)), rng.normal(size=projection.shape)
        sigma = np.sqrt(squares / chi_square)
        points[:, is_linear] = np.linalg.solve(root, (projection + sigma[:, None] * z)[..., None])[..., 0]
        log_proposal = np.log(2 * chi_square) + stats.chi2.logpdf(chi_square, dof)
        log_proposal += (stats.norm.logpdf(z) + np.log(diagonals / sigma[:, None])).sum(axis=1)
        log_density = posterior.compute_log_density(Draws(points, sigma / fit.likelihood.sigma_unit))
        log_weights.append(log_density - log_proposal + log_widths.sum(axis=0))
    return float(special.logsumexp(np.extract(np.isfinite(log_weights), log_weights)) - np.log(REPEAT_COUNT))


def measure_integrals(set_count: int) -> None:
    print("error in nats: mean magnitude (largest)    Laplace     corrected")
    seconds = []
    for law in LAWS[:-2]:  # a grid covers neither every period of a phase, nor b over many decades
        errors = []
        for x, y, _ in generate_tables(law, set_count):
            problem = Problem.from_user_input({"x": x}, y, noise="constant")
            fit = problem.score(erase_parameter_names(parse_formula(law.text, ["x"])), HASHED_FIT).fit
            if np.isfinite(fit.log_evidence):
                start = time.process_time()
                correction = compute_evidence_correction(problem.evidence, fit)
                seconds.append(time.process_time() - start)
                error = fit.log_evidence - integrate_on_grid(problem.evidence, fit)
                errors.append([abs(error), abs(error + correction)])
        print(
            f"{law.text:<38}", *(f"  {each.mean():.2f} ({each.max():.2f})" for each in np.transpose(errors))
        )
    print(f"median time of a correction: {1000 * np.median(seconds):.1f} ms")


def measure_bands(set_count: int) -> None:
    print(f"coverage of the {LEVEL:.0%} band    linearized: inside beyond    sampled: inside beyond")
    new, totals = np.concatenate([INSIDE, BEYOND]), []
    for law in LAWS:
        covered = []
        for x, y, shape in generate_tables(law, set_count):
            bounds = dict.fromkeys(law.positive_names, (0.0, None))
            equation = pg.fit(law.text, {"x": x}, y, bounds=bounds, noise="constant")
            location, scale, dof = compute_predictive(equation, new[None], 0.0)
            half_width = stats.t.ppf((1 + LEVEL) / 2, dof) * scale
            bands = (location - half_width, location + half_width), equation.interval({"x": new}, LEVEL, 0.0)
            truth = law.curve(new, shape)
            parts = (np.split((low <= truth) & (truth <= high), [len(INSIDE)]) for low, high in bands)
            covered.append([part.mean() for pair in parts for part in pair])
        totals.append(np.mean(covered, axis=0))
        print(f"{law.text:<38}", "{:.3f}  {:.3f}              {:.3f}  {:.3f}".format(*totals[-1]))
    print(f"{'mean':<38}", "{:.3f}  {:.3f}              {:.3f}  {:.3f}".format(*np.mean(totals, axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["integrals", "bands"])
    parser.add_argument("--sets", type=int)
    options = parser.parse_args()
    if options.measure == "integrals":
        measure_integrals(options.sets or 12)
    else:
        measure_bands(options.sets or 100)
