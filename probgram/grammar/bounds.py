"""The bounds of an enumeration, and an estimate of the number of formulas within them."""

import math
from dataclasses import dataclass, replace

from probgram.grammar.chart import NAT, UNBOUNDED, Chart
from probgram.grammar.rules import RuleSet
from probgram.runtime.deadline import NO_DEADLINE, Deadline
from probgram.runtime.errors import InputError, check_counts

MAX_FORMULAS = 5_000_000  # in one enumeration
MAX_BOUND = 200  # on `max_size` and `max_depth`
PILOT_COUNTS = (2000, 40_000)  # derivations from which the count is extrapolated, in that order
MAX_PILOT_ERROR = 20  # factor by which a pilot may overestimate the count
MAX_LOG_GROWTH = 200  # of an extrapolation, which keeps it finite
GROWTH_WINDOW = 4  # nats of cost over which the growth rate is measured
MAX_BUILT_NODES = 60_000  # derivations whose formulas a chart builds


@dataclass(frozen=True)
class Bounds:
    max_size: int | None = None
    max_depth: int | None = None
    count: int | None = None
    min_log_prior: float | None = None
    deadline: Deadline = NO_DEADLINE  # building a chart is aborted after it

    def __post_init__(self) -> None:
        for name, limit in (("max_size", MAX_BOUND), ("max_depth", MAX_BOUND), ("count", MAX_FORMULAS)):
            if (bound := getattr(self, name)) is None:
                continue
            check_counts(**{name: bound})
            if int(bound) > limit:
                raise InputError(
                    t"{name:option}={bound} is above the limit of {limit:,}. Use search or sample."
                )
        if not (self.max_size or self.max_depth or self.count):
            raise InputError(
                t"A grammar has infinitely many formulas."
                t" Give {'max_size=':option}, {'max_depth=':option} or {'count=':option}."
            )

    def build_chart(self, rules: RuleSet, max_cost: int = UNBOUNDED, expected_count: float = 0) -> Chart:
        if self.min_log_prior is not None:
            max_cost = min(max_cost, int(-self.min_log_prior * NAT))
        # Building formulas pays in proportion to the number of derivations that will reuse them.
        max_built = int(min(3000 + expected_count / 15, MAX_BUILT_NODES))
        limits = max_cost, self.max_size or UNBOUNDED, self.max_depth or UNBOUNDED
        return Chart(rules, limits, max_built, self.deadline)


def estimate_growth_rate(chart: Chart, max_cost: int) -> float:
    """Estimate d log(count) / d cost, per nat. It is asymptotically at most 1, the value for tiny charts."""
    earlier_count = int((chart.costs <= max_cost - GROWTH_WINDOW * NAT).sum())
    return (
        max(math.log(len(chart.costs) / earlier_count) / GROWTH_WINDOW, 0.3) if earlier_count >= 50 else 1.0
    )


def estimate_count(rules: RuleSet, bounds: Bounds) -> float:
    """Extrapolate the number of formulas from pilot enumerations under tighter bounds."""
    extrapolations = (
        (_extrapolate_cost, bounds.min_log_prior),
        (_extrapolate_size, bounds.max_size),
        # With `min_log_prior` even depth 1 is a large space, so its pilot would be slow.
        (_extrapolate_depth, None if bounds.min_log_prior else bounds.max_depth),
    )
    for pilot_count in PILOT_COUNTS:
        estimate = math.inf
        for extrapolate, bound in extrapolations:
            if bound:
                estimate = min(estimate, extrapolate(rules, bounds, pilot_count))
            if estimate <= MAX_FORMULAS:
                return estimate
        if estimate > MAX_PILOT_ERROR * MAX_FORMULAS:
            break
    return estimate


def _extrapolate_cost(rules: RuleSet, bounds: Bounds, pilot_count: int) -> float:
    assert bounds.min_log_prior
    for nats in range(12, math.ceil(-bounds.min_log_prior), 3):
        chart = bounds.build_chart(rules, nats * NAT)
        if len(chart.costs) > pilot_count:
            log_growth = estimate_growth_rate(chart, nats * NAT) * (-bounds.min_log_prior - nats)
            return len(chart.costs) * math.exp(min(log_growth, MAX_LOG_GROWTH))
    return pilot_count


def _extrapolate_size(rules: RuleSet, bounds: Bounds, pilot_count: int) -> float:
    assert bounds.max_size
    counts = [1, 1]
    for size in range(1, bounds.max_size):
        counts.append(len(replace(bounds, max_size=size).build_chart(rules).costs) or 1)
        if counts[-1] > pilot_count:
            growth_rate = math.log(counts[-1] / counts[-3]) / 2  # a binary operator adds 2 to the size
            return counts[-1] * math.exp(min(growth_rate * (bounds.max_size - size), MAX_LOG_GROWTH))
    return pilot_count


def _extrapolate_depth(rules: RuleSet, bounds: Bounds, pilot_count: int) -> float:
    """One more level can square the count, so the pilot stops near the square root of `pilot_count`."""
    assert bounds.max_depth
    log_counts = [0.7, 0.7]
    for depth in range(1, bounds.max_depth + 1):
        if log_counts[-1] < math.log(pilot_count) / 2 + 1 and depth < bounds.max_depth:
            log_counts.append(
                math.log(max(len(replace(bounds, max_depth=depth).build_chart(rules).costs), 2))
            )
        else:
            log_counts.append(min(log_counts[-1] * min(log_counts[-1] / log_counts[-2], 1.7), MAX_LOG_GROWTH))
    return math.exp(log_counts[-1])
