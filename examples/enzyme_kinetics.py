"""Enzyme kinetics from a spreadsheet, with replicates, error bars and three variants of the enzyme.

The rates are simulated: the variants share Km = 0.84 mM and differ in Vmax.
"""

from pathlib import Path

import probgram as pg

MICHAELIS_MENTEN = "Vmax*S/(Km + S)"

table = pg.read_table(Path(__file__).with_suffix(".xlsx"))
X, rates = table[["S"]], table["v"]
options = {"sigma": table["sd"], "groups": table["variant"], "units": {"S": "mM", "v": "µM/min"}}

# The textbook law. The evidence decides which constants the variants share.
fit = pg.fit(MICHAELIS_MENTEN, X, rates, **options)
print(fit.summary(), end="\n\n")

# Is there any sign of cooperativity, or of inhibition by the substrate?
comparison = pg.compare(
    [MICHAELIS_MENTEN, "Vmax*S^n/(K^n + S^n)", "Vmax*S/(Km + S + S^2/Ki)"], X, rates, **options
)
for equation in comparison:
    print(f"{equation.probability:6.1%}  {equation.form}")

# Does a search find a more probable formula?
posterior = pg.search(X, rates, include=[MICHAELIS_MENTEN], **options)
print("", posterior, sep="\n", end="\n\n")

low, high = fit.interval({"S": [3.0], "variant": "K41A"}, 0.95, sigma=0)
print(f"At 3 mM, the rate of K41A lies between {low[0]:.2f} and {high[0]:.2f} µM/min (95%).")
