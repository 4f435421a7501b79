"""Prior knowledge about the curve, and the points at which it is checked."""
