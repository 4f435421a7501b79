"""Asks ArviZ whether the noise is constant or grows with the signal. Writes trace.png."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import probgram as pg

rng = np.random.default_rng(0)
table = {"speed": rng.uniform(2, 30, 50)}
drag = 0.37 * table["speed"] ** 2 * (1 + rng.normal(0, 0.05, 50))

post = pg.search(table, drag, n_jobs=1)
print(f"{post.best}\nNoise: {post.noise}. With no formula: {100 * post.noise.formula_free.value:.1f} %.")

draws = post.best.to_arviz()
print(az.summary(draws))
az.plot_trace(draws)
plt.savefig("trace.png")

# Leave-one-out prediction judges each assumption about the noise, whatever the formula.
constant = pg.search(table, drag, noise="constant", n_jobs=1)
print(az.compare({"relative": post.to_arviz(), "constant": constant.to_arviz()}))
