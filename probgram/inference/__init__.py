"""The engines. They share one `Problem`, and differ only in which formulas they score."""
