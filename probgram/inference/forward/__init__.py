"""Forward models: how a formula and its parameters predict the observations."""
