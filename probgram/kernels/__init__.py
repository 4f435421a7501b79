"""Compiled code for formulas: tapes, automatic differentiation, likelihoods and the parameter prior."""
