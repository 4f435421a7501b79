"""The polynomials that a node may hold.

A node computes a0 + a1*u + a2*v + a3*u*v + a4*u**2 + a5*v**2 from its inputs u and v. A basis
polynomial is a choice among those six terms, written as a bit mask: bit i stands for a_i.
"""

CONSTANT, U, V, UV, UU, VV = range(6)
POWERS = ((0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2))  # of u and of v, in each term
TERM_COUNT = len(POWERS)
WITH_U, WITH_V = [U, UV, UU], [V, UV, VV]


def get_terms(mask: int) -> list[int]:
    return [term for term in range(TERM_COUNT) if mask >> term & 1]


def swap_inputs(mask: int) -> int:
    """Return the mask of the polynomial with its inputs swapped."""
    return sum(1 << POWERS.index(POWERS[term][::-1]) for term in get_terms(mask))


def _has_both_inputs(mask: int) -> bool:
    return all(set(get_terms(mask)) & set(side) for side in (WITH_U, WITH_V))


# Each has the constant. Of the 25, seven are their own mirror image and the rest form nine pairs.
POLYNOMIALS = tuple(mask for mask in range(1, 1 << TERM_COUNT, 2) if _has_both_inputs(mask))
BASIS = tuple(mask for mask in POLYNOMIALS if mask <= swap_inputs(mask))
