"""Grammars: the prior over formulas."""
