"""Reads comparisons such as `(state == 'treated')` in a formula's text as indicator variables."""

import re

from probgram.data.indicators import LITERAL_PATTERN, Indicator
from probgram.expression.tokens import BACKTICKED_PATTERN, add_backticks, remove_backticks

_COMPARISON = re.compile(
    rf"(?<=\()\s*+(?P<column>{BACKTICKED_PATTERN}|[^()`=!]++)\s*+(?P<operator>[=!]=)"
    rf"\s*+(?P<literal>{LITERAL_PATTERN})\s*+(?=\))|{BACKTICKED_PATTERN}"
)


def replace_comparisons(text: str) -> tuple[str, list[Indicator]]:
    """Replace each comparison in parentheses by its indicator's name in backticks, and list those."""
    indicators = []

    def replace_comparison(match: re.Match[str]) -> str:
        if not match["operator"]:
            return match[0]
        indicators.append(Indicator.from_literal(remove_backticks(match["column"].strip()), match["literal"]))
        return ("1 - " if match["operator"] == "!=" else "") + add_backticks(indicators[-1].name)

    return _COMPARISON.sub(replace_comparison, text), indicators
