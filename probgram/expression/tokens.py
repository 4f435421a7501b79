"""The lexical syntax of names and numbers, shared by formulas and grammars."""

import math

WORD_PATTERN = r"[^\W\d]\w*"
BACKTICKED_PATTERN = r"`(?:[^`]|``)*`"
NAME_PATTERN = f"{BACKTICKED_PATTERN}|{WORD_PATTERN}"
NUMBER_PATTERN = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def parse_number(numeral: str) -> float:
    """Parse a match of NUMBER_PATTERN. Raise an ArithmeticError if it overflows or underflows."""
    number = float(numeral)
    is_zero = not numeral.lower().partition("e")[0].strip("0.")
    if not (is_zero or 0 < number < math.inf):
        raise OverflowError(f"{numeral[:40]} is out of range")
    return number


def add_backticks(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def remove_backticks(token: str) -> str:
    """Return the name that a match of NAME_PATTERN denotes."""
    return token[1:-1].replace("``", "`") if token.startswith("`") else token
