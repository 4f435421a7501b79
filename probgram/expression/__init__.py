"""Expression trees: the canonical form, the operator table, the parser, the printers and equivalence."""

from probgram.expression.definitions import parse_definition
from probgram.expression.operators import OPERATORS
from probgram.expression.printing import format_with_names
from probgram.expression.tree import Formula

# The printer and the parser are built on the tree and the operator table, which call back into them.
# Injecting both callbacks here keeps the modules' imports acyclic.
Formula.__str__ = format_with_names  # type: ignore[assignment, method-assign]
OPERATORS.parse_definition = parse_definition
