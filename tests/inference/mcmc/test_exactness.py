"""Compares the chains with `rank`, using the benchmark's spaces and distance."""

import runpy
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

import probgram as pg
from probgram.inference.mcmc.chain import sample_delayed_acceptance
from probgram.inference.mcmc.moves import MOVES

benchmark = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[3] / "examples/benchmarks/sampling.py"))
)


@pytest.mark.parametrize("name", benchmark.SPACES)
def test_sample_agrees_with_rank(name):
    arguments = benchmark.SPACES[name]
    exact = pg.rank(**arguments)
    sampled = pg.sample(**arguments, draws=3000, n_jobs=1)
    assert exact.best.probability < 0.4
    assert benchmark.compute_total_variation(exact, {eq.formula: eq.probability for eq in sampled}) < 0.03
    assert sampled.disagreement is None


@pytest.mark.parametrize("name", MOVES)
def test_each_move_is_exact_and_needs_its_hastings_ratio(name):
    problem = benchmark.make_move_problem(name)
    exact = benchmark.compute_exact_posterior(problem)

    def measure_error(move, draw_count):
        return benchmark.measure_chain_error(
            problem, exact, benchmark.mix_with_regrow(name, move), draw_count
        )

    move = MOVES[name][0]
    assert measure_error(move, 7000) < 0.03
    assert measure_error(benchmark.drop_hastings_ratio(move), 7000 if name == "number" else 2000) > 0.03


@pytest.mark.parametrize("feature", ["tempered", "jumps"])
def test_swaps_and_jumps_to_an_incomplete_archive_are_exact(feature):
    problem = benchmark.make_move_problem("rename")
    exact = benchmark.compute_exact_posterior(problem)
    moves = benchmark.mix_with_regrow("regrow")
    assert benchmark.measure_chain_error(problem, exact, moves, 5000, **{feature: True}) < 0.03


@pytest.mark.parametrize("estimate", [0.0, 5.0, -4.0])
def test_inaccurate_surrogate_preserves_detailed_balance(estimate):
    rng = Random(0)
    forward_rate, reverse_rate = (
        np.mean(
            [
                sample_delayed_acceptance(rng, sign * estimate, lambda sign=sign: sign * 0.7)
                for _ in range(40_000)
            ]
        )
        for sign in (1, -1)
    )
    assert np.log(forward_rate / reverse_rate) == pytest.approx(0.7, abs=0.05)
