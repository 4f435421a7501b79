"""An epidemic's reproduction number from daily counts of the sick, with the susceptibles unobserved.

The counts in outbreak.csv are simulated from an SIR model with b = 0.75 and g = 0.3, in a town of 1,200.
"""

from pathlib import Path

import probgram as pg

SIR = {"S": "-b*S*I/1200", "I": "b*S*I/1200 - g*I"}
NO_IMMUNITY = {"S": "g*I - b*S*I/1200", "I": "b*S*I/1200 - g*I"}

table = pg.read_table(Path(__file__).with_name("outbreak.csv"))
post = pg.compare_ode([SIR, NO_IMMUNITY], table, time="day", initial={"S": 1195}, noise="poisson")
print(post, end="\n\n")

system = post.best
reproduction_number = system.derive("b/g")
print(f"R0 = {reproduction_number}; 95% interval: {reproduction_number.format_interval()}")
print(f"Never infected: {system.derive('S(day=100)')}", end="\n\n")

# The same town, had 500 of its people been immune from the start.
days, start = range(0, 61, 10), {"S": 695, "I": 5}
low, high = system.interval(days, 0.9, initial=start)
forecast = system.simulate(days, initial=start).assign(low=low["I"], high=high["I"])
print(forecast.round())
