"""A grammar's derivations as a NumPyro distribution."""

import operator
from collections import defaultdict
from functools import partial
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions

from probgram.export.jax_function import Array, apply_operator, extract_columns
from probgram.expression.constructors import to_number
from probgram.expression.tree import Formula, Free
from probgram.grammar.grammar import Grammar
from probgram.grammar.rules import MAX_DERIVATION_LENGTH, Rule, RuleSet
from probgram.runtime.errors import InputError

PADDING = -1
MIN_PROBABILITY = 1e-3  # that a derivation ends within `max_length`; longer ones are sampled again
_ARITHMETIC: dict[str, Any] = {"same": operator.pos, "negate": operator.neg, "add": operator.add}
_ARITHMETIC |= {"subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}

type Stack = tuple[Array, Array]  # its items and its height


class Derivations(distributions.Distribution):
    """A NumPyro distribution over a grammar's derivations.

    A value holds the indices in `grammar.rules` of the rules applied, in preorder, padded with -1.
    Its probability is the product of theirs, given that the derivation ends within `max_length` rules.

    Parameters
    ----------
    grammar : Grammar
        The rules and their probabilities.
    max_length : int, default 128
        The largest number of rules in a derivation. The event shape is (max_length,).
    validate_args : bool, optional
        As in NumPyro.

    Examples
    --------
    >>> import jax
    >>> derivations = pg.Derivations(pg.Grammar.arithmetic(["x"]), max_length=12)
    >>> derivations.sample(jax.random.key(0), (5,)).shape
    (5, 12)
    """

    pytree_aux_fields = ("grammar", "max_length", "log_normalizer")

    def __init__(self, grammar: Grammar, max_length: int = 128, *, validate_args: bool | None = None) -> None:
        if not (isinstance(max_length, Integral) and 1 <= max_length <= MAX_DERIVATION_LENGTH):
            raise InputError(
                f"max_length must be a whole number up to {MAX_DERIVATION_LENGTH}, not {max_length!r}."
            )
        normalizer = _compute_length_cdf(grammar.rules, max_length)
        if normalizer < MIN_PROBABILITY:
            raise InputError(f"Almost no derivation has {max_length} rules or fewer. Raise max_length.")
        self.grammar: Grammar = grammar
        self.max_length: int = max_length
        self.log_normalizer: float = float(np.log(normalizer))
        super().__init__(event_shape=(max_length,), validate_args=validate_args)

    @property
    def support(self) -> Any:
        indices = distributions.constraints.integer_interval(PADDING, len(self.grammar.rules.rules) - 1)
        return distributions.constraints.independent(indices, 1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Sample derivations.

        Parameters
        ----------
        key : JAX random key
        sample_shape : tuple of int, default ()

        Returns
        -------
        integer array of shape (*sample_shape, max_length)
        """
        keys = jax.random.split(key, int(np.prod(sample_shape)))
        return jax.vmap(_StackMachine(self).sample_derivation)(keys).reshape(*sample_shape, self.max_length)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Compute the log probability of derivations.

        Parameters
        ----------
        value : integer array of shape (..., max_length)
        intermediates : optional
            Unused; part of NumPyro's interface.

        Returns
        -------
        array of shape (...)
            Minus infinity where `value` is not a derivation.
        """
        score_derivations = jnp.vectorize(_StackMachine(self).score_derivation, signature="(n)->()")
        return score_derivations(value) - self.log_normalizer

    def formula(self, derivation: Any) -> Formula:
        """Build the canonical formula of one derivation.

        Parameters
        ----------
        derivation : integer array of shape (max_length,)
            A concrete value, not a traced one.

        Returns
        -------
        Formula
        """
        return self.grammar.rules.build_formula([i for i in np.asarray(derivation).tolist() if i >= 0])

    def evaluate(self, derivation: Any, X: Any, constants: Any) -> Array:
        """Evaluate one derivation in JAX's configured precision. Every argument may be traced.

        Parameters
        ----------
        derivation : integer array of shape (max_length,)
        X : data frame, dict of columns, or array of shape (n_rows, n_columns)
        constants : float or array of shape (max_length,)
            The free constant of the rule at index i of `derivation` is `constants[i]`.

        Returns
        -------
        array of shape (n_rows,)
        """
        rules, names = self.grammar.rules.rules, self.grammar.names
        columns, shape = extract_columns(X, names, frozenset(names))
        x = jnp.stack([jnp.broadcast_to(columns[name], shape) for name in names])
        operations = list(dict.fromkeys((rule.operation, len(rule.children)) for rule in rules))
        branches = [partial(_apply_operation, *operation) for operation in operations]
        branch = jnp.array([operations.index((rule.operation, len(rule.children))) for rule in rules])
        arity = jnp.array([len(rule.children) for rule in rules])
        leaves = [_encode_leaf(rule, names) for rule in rules]
        column, number, is_free = map(jnp.array, zip(*leaves, strict=True))

        def apply_rule(stack: Stack, rule: Array, constant: Array) -> Stack:
            items, height = stack
            leaf = jnp.where(is_free[rule], constant, number[rule])
            leaf = jnp.where(column[rule] >= 0, x[column[rule]], leaf)
            value = jax.lax.switch(branch[rule], branches, leaf, items[height - 1], items[height - 2])
            return items.at[height - arity[rule]].set(value), height - arity[rule] + 1

        def read_token(stack: Stack, token: tuple[Array, Array]) -> tuple[Stack, None]:
            return jax.lax.cond(token[0] == PADDING, lambda: stack, lambda: apply_rule(stack, *token)), None

        empty = jnp.ones((self.max_length // 2 + 1, *shape)), jnp.zeros((), dtype=arity.dtype)
        tokens = jnp.asarray(derivation), jnp.broadcast_to(jnp.asarray(constants, float), self.event_shape)
        return jax.lax.scan(read_token, empty, tokens, reverse=True)[0][0][0]


class _StackMachine:
    """The rules as arrays, which act on a stack of the symbols that remain to be expanded."""

    def __init__(self, derivations: Derivations) -> None:
        rules = derivations.grammar.rules
        symbols = list(rules.by_symbol)  # the start symbol is first
        log_probs = np.full((len(symbols), len(rules.rules)), -np.inf)
        children = np.zeros((len(rules.rules), 2), dtype=np.int32)
        for i, (rule, p) in enumerate(zip(rules.rules, rules.conditional_probabilities, strict=True)):
            log_probs[symbols.index(rule.symbol), i] = np.log(p) if p else -np.inf
            children[i, : len(rule.children)] = [symbols.index(child) for child in rule.children[::-1]]
        self._length = derivations.max_length
        self._log_probs = jnp.asarray(log_probs)
        self._children = jnp.asarray(children)
        self._cdfs = jnp.asarray(np.cumsum(np.exp(log_probs), axis=1))
        self._arity = jnp.array([len(rule.children) for rule in rules.rules], dtype=jnp.int32)
        self._start = jnp.zeros(self._length + 2, dtype=jnp.int32), jnp.ones((), dtype=jnp.int32)

    def sample_derivation(self, key: Array) -> Array:
        """Sample by rejection, until a derivation empties the stack."""

        def sample_rule(stack: Stack, uniform: Array) -> tuple[Stack, Array]:
            symbols, height = stack
            cdf = self._cdfs[symbols[height - 1]]
            rule = jnp.where(height > 0, jnp.sum(cdf < (1 - uniform) * cdf[-1]), PADDING)
            return self._expand_symbol(stack, rule), rule.astype(jnp.int32)

        def try_derivation(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            key, subkey = jax.random.split(carry[0])
            uniforms = jax.random.uniform(subkey, (self._length,))
            (_, height), derivation = jax.lax.scan(sample_rule, self._start, uniforms)
            return key, height, derivation

        initial = key, self._start[1], jnp.zeros(self._length, dtype=jnp.int32)
        return jax.lax.while_loop(lambda carry: carry[1] > 0, try_derivation, initial)[2]

    def score_derivation(self, derivation: Array) -> Array:
        def score_rule(stack: Stack, rule: Array) -> tuple[Stack, Array]:
            symbols, height = stack
            is_valid = jnp.where(height > 0, (rule >= 0) & (rule < len(self._arity)), rule == PADDING)
            log_prob = jnp.where(height > 0, self._log_probs[symbols[height - 1], rule], 0.0)
            return self._expand_symbol(stack, rule), jnp.where(is_valid, log_prob, -jnp.inf)

        (_, height), log_probs = jax.lax.scan(score_rule, self._start, derivation.astype(jnp.int32))
        return jnp.where(height > 0, -jnp.inf, log_probs.sum())

    def _expand_symbol(self, stack: Stack, rule: Array) -> Stack:
        symbols, height = stack
        symbols = jax.lax.dynamic_update_slice(symbols, self._children[rule], (jnp.maximum(height - 1, 0),))
        return symbols, jnp.where(height > 0, height - 1 + self._arity[rule], 0)


def _compute_length_cdf(rules: RuleSet, max_length: int) -> float:
    """Compute the probability that a derivation has at most `max_length` rules, given that it ends."""
    productions: dict[tuple[str, tuple[str, ...]], float] = defaultdict(float)
    for rule, probability in zip(rules.rules, rules.conditional_probabilities, strict=True):
        productions[rule.symbol, rule.children] += probability
    pmfs = {symbol: np.zeros(max_length + 1) for symbol in rules.by_symbol}
    for length in range(1, max_length + 1):
        for (symbol, children), probability in productions.items():
            match [pmfs[child][:length] for child in children]:
                case [left, right]:
                    pmfs[symbol][length] += probability * (left @ right[::-1])
                case [child]:
                    pmfs[symbol][length] += probability * child[-1]
                case [] if length == 1:
                    pmfs[symbol][length] += probability
    return float(pmfs[rules.start].sum())


def _encode_leaf(rule: Rule, names: tuple[str, ...]) -> tuple[int, float, bool]:
    """Return the leaf's column index or -1, its number, and whether that is free."""
    if rule.leaf is None:
        return -1, 0.0, False
    if (number := to_number(rule.leaf)) is None:
        (name,) = rule.leaf.variables
        return names.index(name), 0.0, False
    return -1, float(number), type(number) is Free


def _apply_operation(operation: str, arity: int, leaf: Array, *operands: Array) -> Array:
    function = _ARITHMETIC.get(operation, partial(apply_operator, operation))
    return function(*operands[:arity]) if arity else leaf
