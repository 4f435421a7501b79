"""Ranks every small formula for the period of a pendulum, from eight timings. Lengths are in centimetres."""

import numpy as np

import probgram as pg

rng = np.random.default_rng(0)
table = {"length": rng.uniform(20, 200, 8), "mass": rng.uniform(0.1, 1.0, 8)}
period = 2 * np.pi * np.sqrt(table["length"] / 981) + rng.normal(0, 0.02, 8)

post = pg.rank(table, period, grammar="arithmetic", max_size=7)
print(post)
print(f"\nThe probability that the mass matters is {post.inclusion['mass']:.1%}.")
print(
    "With probability 0.9 the noise lies between {:.3f} and {:.3f}.".format(*post.noise.sigma.interval(0.9))
)
