"""Row-wise surrogate problems, on which an engine proposes formulas for the real problem to score."""
