"""Measures what the tuning numbers of the search contribute: laws recovered and fits spent.

    python examples/benchmarks/ablation.py                                  # every named ablation
    python examples/benchmarks/ablation.py default no_edits --every 4
    python examples/benchmarks/ablation.py default edit_move_count=5,rewrite_move_count=2

A variant is a named ablation, or fields of SearchConfig with their values. The work is limited by a number
of rounds, not by time, so the results do not depend on the machine's load. laws.py describes the suite.
"""

import argparse
import ast
from dataclasses import replace
from pathlib import Path
from unittest import mock

from laws import Law, is_recovered, read_suite

from probgram.config import RunConfig
from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG, SearchConfig
from probgram.inference.search.row_wise import search_row_wise
from probgram.inference.search.subsample import Subsample
from probgram.results.assembly import build_posterior
from probgram.runtime.deadline import NO_DEADLINE

ABLATIONS = {
    "default": "",
    "no_random_starts": "random_start_count=0",
    "no_polynomials": "polynomial_prefactor_count=0",
    "no_stepwise_starts": "initial_regression_count=0,warm_regression_count=0",
    "no_stepwise_restarts": "restart_regression_count=0",
    "no_rational_starts": "rational_step_count=0,max_rational_term_count=0",
    "no_insertions": "insertion_site_count=0",
    "no_wrappers": "wrapper_decomposition_count=0",
    "no_pareto_wrappers": "pareto_wrapper_move_count=0",
    "no_univariate_moves": "univariate_curves_per_step=0",
    "no_edits": "edit_move_count=0,best_edit_move_count=0",
    "no_rewrites": "rewrite_move_count=0",
    "no_relaxation": "max_relaxed_parameter_count=0",
    "no_trees": "tree_restart_counts=(0,),implicit_tree_fraction=0.0",
    "no_guidance": "tree_guided_count=0",
    "no_implicit_relations": "implicit_restart_counts=(0,)",
}


def parse_variant(variant: str) -> SearchConfig:
    """Return the configuration for a key of `ABLATIONS`, or for text such as "a=1,b=0.5"."""
    call = ast.parse(f"_({ABLATIONS.get(variant, variant)})", mode="eval").body
    if call.args:
        raise ValueError(f"use field=value, or one of {', '.join(ABLATIONS)}")
    return replace(DEFAULT_CONFIG, **{item.arg: ast.literal_eval(item.value) for item in call.keywords})


def run_search(law: Law, config: SearchConfig, options: argparse.Namespace) -> tuple[bool, int]:
    """Return whether the search recovers `law`, and the number of fits that its local searches make."""
    data = law.sample_dataset(options.rows, options.seed, noise=options.noise)
    problem = Problem.from_user_input(data.x.T, data.y)
    fit_count = 0
    fit_formula = Subsample.fit_formula

    def count_fit(*arguments):
        nonlocal fit_count
        fit_count += 1
        return fit_formula(*arguments)

    with mock.patch.object(Subsample, fit_formula.__name__, count_fit):
        run = RunConfig(seed=options.seed, n_jobs=1)
        result = search_row_wise(problem, (), NO_DEADLINE, run=run, config=config, max_rounds=options.rounds)
    return is_recovered(str(build_posterior(result).best), law), fit_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_argument = parser.add_argument
    add_argument("variants", nargs="*", default=list(ABLATIONS), help="the first is the reference")
    add_argument("--suite", type=Path, default=Path(__file__).with_name("textbook_laws.csv"), metavar="CSV")
    add_argument("--rounds", type=int, default=4, help="of the search, at most (4)")
    add_argument("--noise", type=float, default=0.01, help="relative to the target's root mean square (0.01)")
    add_argument("--rows", type=int, default=1000, help="for each law (1000)")
    add_argument("--seed", type=int, default=0, help="of the rows and the search (0)")
    add_argument("--every", type=int, default=1, metavar="N", help="run every Nth law")
    options = parser.parse_args()
    configs = {}
    for variant in options.variants:
        try:
            configs[variant] = parse_variant(variant)
        except (SyntaxError, TypeError, ValueError) as error:
            parser.error(f"Invalid variant {variant!r}: {error}")

    laws = read_suite(options.suite)[:: options.every]
    reference = None
    for variant, config in configs.items():
        results = {law.name: run_search(law, config, options) for law in laws}
        recovered = {name for name, (success, _) in results.items() if success}
        reference = recovered if reference is None else reference
        fit_count = sum(count for _, count in results.values())
        changes = [f"-{name}" for name in sorted(reference - recovered)]
        changes += [f"+{name}" for name in sorted(recovered - reference)]
        print(
            f"{variant:24} {len(recovered):3} of {len(laws)} laws {fit_count:9,} fits", *changes, flush=True
        )


if __name__ == "__main__":
    main()
