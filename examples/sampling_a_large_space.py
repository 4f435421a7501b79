"""Samples formulas of any size for a decay whose rate depends on a second input."""

import numpy as np

import probgram as pg

rng = np.random.default_rng(0)
table = {"t": rng.uniform(0, 4, 60), "acid": rng.uniform(0.5, 2, 60), "stirring": rng.uniform(1, 3, 60)}
concentration = 7.3 * np.exp(-0.43 * table["acid"] * table["t"]) + rng.normal(0, 0.1, 60)

post = pg.sample(table, concentration, draws=500, n_jobs=1)
print(post)
print(f"\nThe probability that stirring matters is {post.inclusion['stirring']:.1%}.")
