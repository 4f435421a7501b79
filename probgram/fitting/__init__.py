"""Fits formulas to data, and integrates over their parameters to give p(y | formula)."""
