"""Checks of fitted equations: the verdict, noise, intervals, outliers and experimental design."""
