"""Systems of ordinary differential equations, scored by integrating them."""
