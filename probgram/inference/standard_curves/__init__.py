"""Scores the standard curves, which every engine adds to the formulas of its grammar."""
