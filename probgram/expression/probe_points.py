"""Vectors of values at a few fixed probe points, and keys for them that are robust to rounding.

Millions of formulas are made of a few thousand vectors, so each operation is memoized by their identities.
Keys are hashes of tuples of numbers, which unlike those of strings are equal in every process.
"""

import hashlib
import math
import sys
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from probgram.data.columns import Floats

POINT_COUNT = 32
MAX_MAGNITUDE = 1e6  # a value beyond this, or its reciprocal, would lose terms of a sum to rounding
MAX_ROUNDING_ERROR = 1e-9
MAX_CACHE_SIZE = 2**15  # results of each operation
# The byte of each value with bits 13 to 20 of its mantissa. Later bits differ between equivalent forms.
_KEY_BYTES = slice(4 if sys.byteorder == "little" else 3, None, 8)

_memoize = lru_cache(MAX_CACHE_SIZE)


@dataclass(slots=True, eq=False)
class Vector:
    """Values at the probe points, which are never modified."""

    values: Floats


def hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2s(text.encode(), digest_size=8).digest(), signed=True)


@_memoize
def generate_vector(seed: str) -> Vector:
    """Generate values of either sign, with magnitudes between 0.6 and 1.6."""
    uniform = np.frombuffer(hashlib.shake_128(seed.encode()).digest(4 * POINT_COUNT), "<i4") / 2**31
    return Vector(uniform + np.copysign(0.6, uniform))


PROBE = generate_vector("probe").values
ONES = Vector(np.ones(POINT_COUNT))
ZEROS = Vector(np.zeros(POINT_COUNT))


@_memoize
def add_vectors(first: Vector, second: Vector) -> Vector:
    return Vector(first.values + second.values)


@_memoize
def multiply_vectors(first: Vector, second: Vector) -> Vector:
    return second if first is ONES else first if second is ONES else Vector(first.values * second.values)


@_memoize
def raise_vector(vector: Vector, power: int) -> Vector:
    if power == 1 or vector is ONES:
        return vector
    with np.errstate(all="ignore"):
        return Vector(vector.values**power)


@_memoize
def is_well_scaled(vector: Vector) -> bool:
    magnitudes = np.abs(vector.values)
    return bool(magnitudes.max() < MAX_MAGNITUDE and magnitudes.min() > 1 / MAX_MAGNITUDE)


@_memoize
def is_in_span(vector: Vector, spans: tuple[Vector, ...]) -> bool:
    return not np.abs(_project_out(vector.values, spans)).max() > MAX_ROUNDING_ERROR


@_memoize
def hash_affine_space(origin: Vector | None, spans: tuple[Vector, ...]) -> int:
    """Hash `origin` plus the span of `spans` by its nearest point to a probe, whatever its basis."""
    return _hash_values(_project_out(PROBE if origin is None else PROBE + origin.values, spans))


@_memoize
def hash_power_product(vector: Vector, is_free: bool, bases: tuple[Vector, ...]) -> int:
    """Hash `vector` times free powers of `bases`, and times a free coefficient if `is_free`.

    Those are a span in the logarithm, and likewise in the signs.
    """
    logarithm, signs = _split_signs(vector)
    spans, domain, flips = _analyze_bases(bases, is_free)
    magnitudes = _hash_values(_project_out(PROBE + logarithm.values, spans))
    return hash((magnitudes, domain, min([signs ^ flip for flip in flips])))


def _hash_values(values: Floats) -> int:
    return hash(int.from_bytes(values.tobytes()[_KEY_BYTES]))


def _project_out(values: Floats, spans: tuple[Vector, ...]) -> Floats:
    """Return the component of `values` that is orthogonal to `spans`."""
    if not spans:
        return values
    basis = _build_orthonormal_basis(spans)
    return values - basis.dot(values).dot(basis)


@_memoize
def _build_orthonormal_basis(spans: tuple[Vector, ...]) -> Floats:
    others, values = spans[:-1], spans[-1].values
    basis = _build_orthonormal_basis(others) if others else np.empty((0, POINT_COUNT))
    residual = _project_out(values, others)
    if (squared_norm := residual.dot(residual)) > 1e-20 * values.dot(values):
        return np.concatenate([basis, residual[None] / math.sqrt(squared_norm)])
    return basis


@_memoize
def _split_signs(vector: Vector) -> tuple[Vector, int]:
    """Return the logarithm of the magnitudes, and a bit for each negative value."""
    logarithm = np.log(np.abs(vector.values))
    is_unit = logarithm.dot(logarithm) <= 1e-24  # up to rounding
    return ZEROS if is_unit else Vector(logarithm), int.from_bytes(np.packbits(vector.values < 0).tobytes())


@_memoize
def _analyze_bases(bases: tuple[Vector, ...], is_free: bool) -> tuple[tuple[Vector, ...], int, list[int]]:
    """Return the logarithm's spans, a key for the region where `bases` are positive, and the sign flips."""
    spans, flips = [ONES] if is_free else [], {0}
    for logarithm, signs in map(_split_signs, bases):
        spans.append(logarithm)
        flips |= {flip ^ signs for flip in flips}
    domain = hash(frozenset(flips))
    if is_free:
        flips |= {flip ^ (2**POINT_COUNT - 1) for flip in flips}
    return tuple(spans), domain, list(flips)
