"""A system as Python source that `scipy.integrate.solve_ivp` takes."""

from probgram.export.code import generate_ode_function
from probgram.ode.results.fitted_system import FittedSystem


def generate_system_code(system: FittedSystem) -> str:
    """A repr keeps a user's label or name inside its string or comment."""
    series, first_rows = system.series, system.series.experiments[:, 0]
    values = {
        "START_TIME": series.times[first_rows].tolist(),
        "INITIAL_STATE": system.fit.trajectory[first_rows].tolist(),
    }
    lines = [f"# The time counts days from {series.origin!r}."] if series.origin else []
    for name, by_experiment in values.items():
        value = dict(zip(series.labels, by_experiment, strict=True)) if series.labels else by_experiment[0]
        lines.append(f"{name} = {value!r}")
    formulas = dict(zip(system.states, system.fit.system.formulas, strict=True))
    return generate_ode_function(formulas, series.time_name, system.input_names, lines)
