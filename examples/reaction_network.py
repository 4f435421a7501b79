"""The rate laws of two consecutive reactions from their concentrations, and a prediction for a new batch.

The readings in reaction.csv are simulated from A' = -0.45*A and B' = 0.45*A - 0.06*B**2.
"""

from pathlib import Path

from scipy.integrate import solve_ivp

import probgram as pg

table = pg.read_table(Path(__file__).with_name("reaction.csv"))
post = pg.search_ode(table, time="minutes")
print(post, end="\n\n")

# The product C is not measured. Its equation follows from the mass balance, with the constants now named.
network = "A' = -k1*A; B' = k1*A - k2*B**2; C' = k2*B**2/2"
system = pg.fit_ode(network, table, time="minutes", initial={"C": 0})
print(f"Half-life of A: {system.derive('log(2)/k1')} minutes")
print(f"C after 20 minutes: {system.derive('C(minutes=20)')}", end="\n\n")

# The exported code needs only NumPy. Here it runs a batch that is three times as concentrated.
exported = {}
exec(system.code(), exported)
batch = solve_ivp(exported["equation"], (0, 20), [24, 0, 0], rtol=1e-8)
print("A, B and C after 20 minutes:", batch.y[:, -1].round(2))
