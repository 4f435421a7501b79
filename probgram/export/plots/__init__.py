"""Plots of a result: the fit, its residuals, and probability against size."""

from probgram.runtime.caches import silence_matplotlib

with silence_matplotlib():
    import matplotlib.figure  # noqa: F401  (the first import builds the font cache)
