"""An engineering correlation: a short formula for the friction factor of turbulent flow in a rough pipe.

Colebrook's equation gives it only implicitly, so no short formula is the law. The verdict says so.
"""

import numpy as np

import probgram as pg


def solve_colebrook(reynolds, roughness):
    inverse_root = np.full(len(reynolds), 7.0)
    for _ in range(50):
        inverse_root = -2 * np.log10(roughness / 3.7 + 2.51 * inverse_root / reynolds)
    return inverse_root**-2


def sample_pipes(count, rng):
    return {"Re": 10 ** rng.uniform(3.7, 8, count), "k": 10 ** rng.uniform(-6, -1.5, count)}


rng = np.random.default_rng(0)
X, X_test = sample_pipes(300, rng), sample_pipes(2000, rng)

posterior = pg.search(X, solve_colebrook(X["Re"], X["k"]), noise="relative", max_size=16, max_time=5)
print(posterior, end="\n\n")

# For a correlation, the choice is between length and accuracy.
print("size  worst error on new pipes  formula")
y_test = solve_colebrook(X_test["Re"], X_test["k"])
for equation in posterior.front:
    max_error = np.abs(equation.predict(X_test) / y_test - 1).max()
    print(f"{equation.size:4}  {max_error:24.1%}  {equation}")
