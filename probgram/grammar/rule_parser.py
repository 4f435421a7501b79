"""Parses rules from text, such as `E -> E + T [0.3] | T [0.7]`. Nothing in the text is ever executed."""

import ast
import itertools
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from probgram.expression.operators import OPERATOR_ALIASES, OPERATORS
from probgram.expression.tokens import (
    BACKTICKED_PATTERN,
    NUMBER_PATTERN,
    WORD_PATTERN,
    parse_number,
    remove_backticks,
)
from probgram.expression.tree import Free
from probgram.grammar.rules import Rule, RuleSet, make_number_rule, make_variable_rule
from probgram.runtime.errors import InputError, make_unknown_name_error

MAX_TEXT_LENGTH = 20_000  # characters
MAX_PRODUCTION_LENGTH = 100  # tokens
MAX_SYMBOLS = 100
MAX_OPERATIONS = 2000  # rules after binarization
MIN_PROBABILITY = 1e-9  # of a production; a smaller one is lost in the rounding error of the others

_FORMULA_TOKEN = (
    rf"(?P<column>{BACKTICKED_PATTERN})|(?P<number>{NUMBER_PATTERN})|(?P<word>{WORD_PATTERN})"
    r"|(?P<sign>\*\*|[-+*/^(),])|(?P<other>.)"
)
_QUOTED_TOKEN = re.compile(rf"(?P<skip>\s+)|{_FORMULA_TOKEN}")
_TOKEN = re.compile(
    r"(?P<skip>#[^\n]*|[^\S\n]+)|(?P<arrow>->|→|::=)|(?P<end>[\n;])|(?P<bar>\|)|\[(?P<weight>[^\]\n]*)\]"
    rf"|(?P<quote>['\"])(?P<literal>[^\n]+?)(?P=quote)|{_FORMULA_TOKEN}"
)
_OPERATIONS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "pow"}
_FUNCTION_NAMES = {*OPERATORS, *OPERATOR_ALIASES, "sqrt"} - {"pow"}


class Token(NamedTuple):
    kind: str  # a group of _TOKEN, or "terminal" for a word in quotes
    text: str


class Production(NamedTuple):
    tokens: list[Token]
    weight: float | None


def parse_rules(text: str, names: Collection[str] | None = None) -> RuleSet:
    """Without `names`, a word with no rule is a variable, unless it starts with a capital letter."""
    if not isinstance(text, str):
        raise InputError(f"A grammar is text, such as 'E -> E + x | x', not {type(text).__name__}.")
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"The grammar has {len(text):,} characters. The limit is {MAX_TEXT_LENGTH:,}.")
    productions = {
        symbol: _normalize_weights(symbol, choices) for symbol, choices in _parse_productions(text).items()
    }
    if not productions:
        raise InputError("The grammar has no rules. Write one a line, such as 'E -> E + x | x'.")
    if len(productions) > MAX_SYMBOLS:
        raise InputError(f"The grammar has {len(productions):,} symbols. The limit is {MAX_SYMBOLS}.")
    binarizer = _Binarizer(productions, names)
    for symbol in [
        symbol for i, symbol in enumerate(productions) if not (i and binarizer.is_operator(symbol))
    ]:
        for tokens, probability in productions[symbol]:
            for expanded, weight in binarizer.expand_operators(tokens):
                binarizer.add_production(symbol, expanded, probability * weight)
    rules = RuleSet((*binarizer.rules, *binarizer.auxiliary_rules))
    for symbol, length in rules.compute_minima(lambda _: 1).inside.items():
        if length == math.inf:
            raise InputError(f"{symbol} can never end: give it a production that does not lead back to it.")
    return rules


def _tokenize(text: str, pattern: re.Pattern[str] = _TOKEN) -> Iterator[Token]:
    for match in pattern.finditer(text):
        kind = match.lastgroup or ""
        if kind == "other":
            raise InputError(f"A grammar cannot contain {match[0]!r}. Put a column name in `backticks`.")
        if kind == "literal":
            inner = _tokenize(match[kind], _QUOTED_TOKEN)
            yield from (Token("terminal", token.text) if token.kind == "word" else token for token in inner)
        elif kind == "column" and "\n" in match[kind]:
            raise InputError(f"The name {match[kind][:40]!r} runs past its line. Close its backtick.")
        elif kind != "skip":
            yield Token(kind, remove_backticks(match[kind]) if kind == "column" else match[kind])


def _parse_productions(text: str) -> dict[str, list[Production]]:
    productions: dict[str, list[Production]] = {}
    symbol = None
    for is_end, group in itertools.groupby(_tokenize(text), lambda token: token.kind == "end"):
        line = list(group)
        if is_end:
            continue
        if [token.kind for token in line[:2]] == ["word", "arrow"]:
            symbol = line[0].text
            line = [Token("bar", "|"), *line[2:]]
        if symbol is None or line[0].kind != "bar":
            raise InputError(
                f"Cannot read {_format_tokens(line)}. A rule is a symbol, '->', and its productions."
            )
        bars = [i for i, token in enumerate(line) if token.kind == "bar"]
        for first, last in itertools.pairwise([*bars, len(line)]):
            tokens = line[first + 1 : last]
            weight = _parse_weight(tokens.pop().text) if tokens and tokens[-1].kind == "weight" else None
            if not 0 < len(tokens) <= MAX_PRODUCTION_LENGTH:
                raise InputError(
                    f"A production of {symbol} needs 1 to {MAX_PRODUCTION_LENGTH} names and operators."
                )
            productions.setdefault(symbol, []).append(Production(tokens, weight))
    return productions


def _parse_weight(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    try:
        weight = float(numerator) / float(denominator if slash else 1)
    except ValueError, ZeroDivisionError:
        weight = math.nan
    if not 0 < weight < 1e100:
        raise InputError(f"A weight is a number above zero, such as [0.3], not {text[:40]!r}.")
    return weight


def _normalize_weights(symbol: str, productions: list[Production]) -> list[tuple[list[Token], float]]:
    if len({production.weight is None for production in productions}) > 1:
        raise InputError(f"Only some productions of {symbol} have a [weight]. Give one to each, or to none.")
    weight_sum = sum(weight or 1.0 for _, weight in productions)
    if min(weight or 1.0 for _, weight in productions) < MIN_PROBABILITY * weight_sum:
        raise InputError(
            f"A weight of {symbol} is below the limit of {MIN_PROBABILITY:g} of the sum. Raise it."
        )
    return [(tokens, (weight or 1.0) / weight_sum) for tokens, weight in productions]


def _format_tokens(tokens: list[Token]) -> str:
    return repr(" ".join(token.text for token in tokens)[:60])


@dataclass
class _Binarizer:
    """Converts each production into rules of one operation, with auxiliary symbols for subexpressions."""

    productions: dict[str, list[tuple[list[Token], float]]]
    names: Collection[str] | None
    rules: list[Rule] = field(default_factory=list)
    auxiliary_rules: list[Rule] = field(default_factory=list)

    def is_operator(self, symbol: str) -> bool:
        """Whether the symbol stands for an operator or a function's name, as in `Op -> + | *`."""
        return symbol in self.productions and all(
            len(tokens) == 1 and (tokens[0].kind == "sign" or tokens[0].text in _FUNCTION_NAMES)
            for tokens, _ in self.productions[symbol]
        )

    def expand_operators(self, tokens: list[Token]) -> Iterator[tuple[list[Token], float]]:
        choices = [
            self.productions[t.text] if t.kind == "word" and self.is_operator(t.text) else [([t], 1.0)]
            for t in tokens
        ]
        for choice in itertools.product(*choices):
            yield [token for (token,), _ in choice], math.prod(weight for _, weight in choice)

    def add_production(self, symbol: str, tokens: list[Token], probability: float) -> None:
        # Python's parser sees each name as its index in the production.
        code = " ".join(
            t.text.replace("^", "**") if t.kind == "sign" else f"_{i}" for i, t in enumerate(tokens)
        )
        try:
            tree = ast.parse(code, mode="eval").body
            self.rules.append(self._convert_node(symbol, tree, tokens, probability))
        except SyntaxError:
            raise InputError(
                f"The production {_format_tokens(tokens)} of {symbol} is not a whole formula."
                " Check its brackets, and write * for every product."
            ) from None
        except ArithmeticError as error:
            raise InputError(f"In a production of {symbol}, {error}. Keep within 1e-308 to 1e308.") from None
        if len(self.rules) + len(self.auxiliary_rules) > MAX_OPERATIONS:
            raise InputError(f"The grammar is over the limit of {MAX_OPERATIONS:,} operations. Shorten it.")

    def _convert_node(self, symbol: str, node: ast.expr, tokens: list[Token], probability: float) -> Rule:
        def apply_operation(operation: str, *operands: ast.expr) -> Rule:
            children = tuple(self._register_child(self._convert_node("", o, tokens, 1.0)) for o in operands)
            return Rule(symbol, operation, children, probability, size=int(operation != "same"))

        match node:
            case ast.Name(id=identifier):
                return self._convert_token(symbol, tokens[int(identifier[1:])], probability)
            case ast.UnaryOp(op=sign, operand=operand):
                return apply_operation("negate" if isinstance(sign, ast.USub) else "same", operand)
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATIONS:
                return apply_operation(_OPERATIONS[type(operator)], left, right)
            case ast.Call(func=ast.Name(id=identifier), args=args, keywords=[]):
                name = tokens[int(identifier[1:])].text
                if name not in _FUNCTION_NAMES:
                    raise make_unknown_name_error(
                        "function", name, sorted(_FUNCTION_NAMES - set(OPERATOR_ALIASES))
                    )
                rule = apply_operation(OPERATOR_ALIASES.get(name, name), *args)
                if len(args) != (1 if name == "sqrt" else OPERATORS[rule.operation].arity):
                    raise InputError(f"{name} has the wrong number of arguments in {_format_tokens(tokens)}.")
                if name == "sqrt":
                    half = self._register_child(make_number_rule("", 0.5, 1.0, size=0))
                    return rule._replace(operation="pow", children=(*rule.children, half))
                return rule
        raise SyntaxError

    def _register_child(self, rule: Rule) -> str:
        if rule.operation == "same":
            return rule.children[0]
        self.auxiliary_rules.append(rule._replace(symbol=f"#{len(self.auxiliary_rules)}", depth=0))
        return self.auxiliary_rules[-1].symbol

    def _convert_token(self, symbol: str, token: Token, probability: float) -> Rule:
        kind, text = token
        if kind == "word" and text in self.productions and not self.is_operator(text):
            return Rule(symbol, "same", (text,), probability)
        if kind == "number":
            return make_number_rule(symbol, parse_number(text), probability)
        if kind not in ("word", "terminal", "column") or (kind != "column" and text in _FUNCTION_NAMES):
            raise SyntaxError
        if kind != "column" and text in ("c", "pi", "π"):
            return make_number_rule(symbol, Free(1.0) if text == "c" else math.pi, probability)
        if self.names is not None and text not in self.names:
            raise make_unknown_name_error("symbol or variable", text, [*self.productions, *self.names])
        if self.names is None and kind == "word" and text[0].isupper():
            raise InputError(
                f"The symbol {text} is undefined. Give it a rule, or write a column as `{text}`."
            )
        return make_variable_rule(symbol, text, probability)
