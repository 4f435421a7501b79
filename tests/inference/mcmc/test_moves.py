import contextlib
import math
from collections import Counter
from random import Random

import pytest

import probgram as pg
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.inference.mcmc.exact_constructors import InvalidProposal
from probgram.inference.mcmc.moves import MOVES
from probgram.inference.mcmc.subtree_proposal import SubtreeProposal

GRAMMAR = pg.Grammar.scientific(["x", "z"], ["sin", "max"])
# Nodes with free parameters can repeat, and each copy is one more way to make the same edit.
REPEATED_NODES = ["x**a + x**b", "sin(a*x)*sin(b*x)", "max(a*x, b*x)", "sin(x + z)"]


def parse_anonymous_formula(text):
    return erase_parameter_names(parse_formula(text, GRAMMAR.names))


PROPOSAL = SubtreeProposal(
    GRAMMAR, [parse_anonymous_formula(text) for text in [*REPEATED_NODES, "x", "x**a"]]
)


def generate_proposals(move, start, count):
    rng = Random(0)
    for _ in range(count):
        with contextlib.suppress(InvalidProposal):
            yield move(PROPOSAL, rng, start)


@pytest.mark.parametrize(
    ("name", "source", "destination"),
    [
        ("regrow", "x**a + x**b", "x**a + x"),
        ("regrow", "sin(x)", "x"),
        ("term", "x**a + x**b", "x**a"),
        ("term", "x + sin(a*x)", "x"),
        ("factor", "sin(a*x)*sin(b*x)", "sin(a*x)*sin(b*x*z)"),
        ("number", "max(a*x, b*x)", "max(a*x, x)"),
        ("number", "x**a + x**b", "x + x**b"),
        ("rename", "sin(a*x)*sin(b*x)", "sin(a*x)*sin(b*z)"),
        ("wrap", "sin(x)", "x"),
        ("wrap", "sin(x + z)", "z"),
    ],
)
def test_hastings_ratio_matches_reverse_over_forward_frequency(name, source, destination):
    move = MOVES[name][0]
    source, destination = map(parse_anonymous_formula, (source, destination))
    ratios = [
        math.exp(ratio) for result, ratio in generate_proposals(move, source, 3000) if result == destination
    ]
    expected = sum(ratios) / 3000
    count = min(round(250 / expected), 60_000)
    reverse_count = sum(result == source for result, _ in generate_proposals(move, destination, count))
    assert min(len(ratios), reverse_count) > 25
    assert reverse_count / count == pytest.approx(
        expected, rel=3 * math.sqrt(1 / len(ratios) + 1 / reverse_count)
    )


def test_proposal_log_probability_matches_sampling_frequency():
    counts = Counter(
        result for result, _ in generate_proposals(lambda q, rng, _: (q.sample_sum(rng), 0), None, 40_000)
    )
    frequent = [result for result, _ in counts.most_common(150)]
    assert any(len(result.terms) > 1 for result in frequent)
    for result in frequent:
        expected = 40_000 * math.exp(PROPOSAL.score_sum(result))
        assert abs(counts[result] - expected) < 4.5 * math.sqrt(expected)
