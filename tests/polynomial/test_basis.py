import sympy

from probgram.polynomial.basis import BASIS, POLYNOMIALS, POWERS, get_terms, swap_inputs


def test_basis_has_16_of_25_polynomials_up_to_input_swap():
    u, v = sympy.symbols("u v")
    monomials = [u**p * v**q for p, q in POWERS]
    sums = {mask: sum(monomials[term] for term in get_terms(mask)) for mask in range(1, 64, 2)}
    both = {mask: total for mask, total in sums.items() if total.free_symbols == {u, v}}
    assert sorted(both) == list(POLYNOMIALS) and len(both) == 25
    pairs = {frozenset({total, total.xreplace({u: v, v: u})}) for total in both.values()}
    assert len(pairs) == len(BASIS) == 16
    assert all(len(pair & {both[mask] for mask in BASIS}) == 1 for pair in pairs)
    assert sum(mask == swap_inputs(mask) for mask in POLYNOMIALS) == 7
