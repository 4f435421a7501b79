"""Scored systems, and the moves that simplify one."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter, itemgetter

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_named_parameter,
    make_power,
    make_sum,
    make_term,
    rebuild_factor,
)
from probgram.expression.grouping import name_parameters
from probgram.expression.parameters import fix_parameter, list_parameters, map_factors
from probgram.expression.printing import get_parameter_names
from probgram.expression.structure import get_structure_key, have_same_structure
from probgram.expression.tree import FREE_MARK, NAMED_PARAMETER, Factor, Formula, Term
from probgram.ode.shooting import SystemFit
from probgram.ode.system import System

MAX_SNAP_DISTANCE = 3.5  # standard errors
LOSS_TOLERANCE = 0.3  # nats, within which two fits may be one system in two forms
SLOPE_TOLERANCE = 4e-3  # of a right-hand side's size, within which they are
PROBE_COUNT = 24


@dataclass(frozen=True, eq=False)
class SystemCandidate:
    fit: SystemFit
    log_prior: float
    structure: System | None = None  # with generated parameters, if the fit's have been named

    @property
    def score(self) -> float:
        return self.log_prior + self.fit.log_evidence

    @property
    def system(self) -> System:
        return self.structure or self.fit.system

    @cached_property
    def fingerprint(self) -> Floats:
        """The right-hand sides off the trajectory, on a logarithmic scale. Others may agree only along it."""
        system, trajectory, rng = self.fit.system, self.fit.trajectory, np.random.default_rng(0)
        x = rng.uniform(0.5, 2, (len(system.columns), PROBE_COUNT))
        rows = rng.integers(len(trajectory), size=(PROBE_COUNT, len(system.states)))
        x[: len(system.states)] *= np.take_along_axis(trajectory, rows, axis=0).T
        slopes = np.nan_to_num(system.evaluate_slopes(x), posinf=0.0, neginf=0.0)
        sizes = np.abs(slopes).mean(axis=1, keepdims=True) + 1e-300
        return np.hstack([np.log(sizes), slopes / sizes])


def sort_candidates(candidates: Iterable[SystemCandidate]) -> list[SystemCandidate]:
    """Keep the best of each system's forms, the best first."""
    kept: list[SystemCandidate] = []
    keys = set()
    for candidate in sorted(candidates, key=attrgetter("score"), reverse=True):
        if candidate.system.key not in keys and not any(_is_duplicate(candidate, other) for other in kept):
            kept.append(candidate)
        keys.add(candidate.system.key)
    return kept


def is_same_structure(first: System, second: System) -> bool:
    """Return whether the systems differ only in which of their numbers are fixed or tied."""
    pairs = zip(first.formulas, second.formulas, strict=True)
    return all(a == b or have_same_structure(get_structure_key(a), get_structure_key(b)) for a, b in pairs)


def _is_duplicate(candidate: SystemCandidate, better: SystemCandidate) -> bool:
    first, second = candidate.fit, better.fit
    if abs(first.loss - second.loss) > LOSS_TOLERANCE or len(first.prior_scales) != len(second.prior_scales):
        return False
    return bool((np.abs(candidate.fingerprint - better.fingerprint) < SLOPE_TOLERANCE).all())


def list_simplifications(fit: SystemFit, indices: Iterable[int], is_final: bool) -> list[System]:
    """List the systems with one parameter fewer that the errors allow, the most promising first.

    A coefficient may become 0, and an exponent a multiple of a half. If `is_final`, a coefficient may also
    become ±1 and a recurring term may be tied: earlier, that would keep the other equations from adapting.
    """
    system, root = fit.system, fit.covariance_root
    proposals: list[tuple[float, System]] = []
    terms_by_shape = defaultdict(list)
    for equation_index in indices:
        formula, links = system.formulas[equation_index], system.links[equation_index]
        position = 0
        for term in formula.terms:
            count = term.key.count(FREE_MARK)
            terms_by_shape[term.shape].append(links[position : position + count])
            position += count
        for slot, (parameter, (index, _)) in enumerate(zip(list_parameters(formula), links, strict=True)):
            value, error = parameter.value, float(np.linalg.norm(root[index]))
            targets = (
                (round(value), round(2 * value) / 2)
                if parameter.is_exponent
                else (0, math.copysign(is_final, value))
            )
            for target in dict.fromkeys(targets):
                if (distance := abs(value - target) / error) < MAX_SNAP_DISTANCE:
                    gain = np.log(fit.prior_scales[index] / error) + 3 * (not target) - distance**2 / 2
                    with contextlib.suppress(*UNDEFINED_ERRORS):
                        proposals.append((gain, _fix_everywhere(system, equation_index, slot, float(target))))
    signs = np.sign(system.parameters)
    for shape, uses in terms_by_shape.items() if is_final else ():
        if len(uses) > 1 and uses[0] and shape not in system.tied_shapes and len(set(map(len, uses))) == 1:
            pairs = [(a, b) for use in uses[1:] for (a, _), (b, _) in zip(uses[0], use, strict=True)]
            errors = np.array([np.linalg.norm(signs[a] * root[a] - signs[b] * root[b]) for a, b in pairs])
            gaps = np.array([abs(system.parameters[a]) - abs(system.parameters[b]) for a, b in pairs])
            if (distance := float(np.abs(gaps / errors).max())) < MAX_SNAP_DISTANCE:
                gain = float(np.log(fit.prior_scales[[a for a, _ in pairs]] / errors).sum()) - distance**2 / 2
                proposals.append((gain, replace(system, tied_shapes=system.tied_shapes | {shape})))
    return [proposal for _, proposal in sorted(proposals, key=itemgetter(0), reverse=True)]


def _fix_everywhere(system: System, equation_index: int, slot: int, value: float) -> System:
    """Fix a formula's parameter, and those of other equations that are tied to it."""
    index, multiplier = system.links[equation_index][slot]
    fixed = system
    for other_index, links in enumerate(system.links):
        for other_slot, (linked, other_multiplier) in enumerate(links):
            if linked == index:
                formula = fix_parameter(
                    system.formulas[other_index], other_slot, value * multiplier * other_multiplier
                )
                fixed = fixed.replace_formula(other_index, formula)
    return fixed


def name_generated_parameters(system: System) -> System:
    """Name the generated parameters c1, c2, ... in order, each with a positive value."""
    reserved = {*system.columns, *system.parameter_names}
    unused = (name for number in range(1, 10**6) if (name := f"c{number}") not in reserved)
    names: dict[int, str] = {}

    def rename_parameters(formula: Formula, links: list[tuple[int, float]]) -> Formula:
        own_names = get_parameter_names(formula, system.columns)
        indices = {name: index for name, (index, _) in zip(own_names, links, strict=True)}
        for name in sorted(indices, key=lambda name: (len(name), name)):
            names[indices[name]] = names.get(indices[name]) or next(unused)

        def rename_factor(factor: Factor, args: list[Formula]) -> Term:
            if factor.kind != NAMED_PARAMETER:
                return rebuild_factor(factor, args, factor.power)
            parameter = make_named_parameter(names[indices[factor.name]], abs(factor.value))
            return make_power(
                make_sum([make_term(math.copysign(1, factor.value), [parameter])]), factor.power
            )

        return map_factors(name_parameters(formula, system.columns), rename_factor)

    pairs = zip(system.formulas, system.links, strict=True)
    formulas = tuple(rename_parameters(*pair) if FREE_MARK in pair[0].key else pair[0] for pair in pairs)
    return System(system.states, formulas, system.columns)
