"""The compiled integrator against SciPy's, and its sensitivities against differences."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from probgram.ode.system import build_system, list_states, parse_right_sides, split_equations

CASES = {
    "predation": (
        "x' = a*x - b*x*y; y' = b*x*y - c*y",
        {"a": 1.1, "b": 0.4, "c": 0.7},
        lambda t, z: [1.1 * z[0] - 0.4 * z[0] * z[1], 0.4 * z[0] * z[1] - 0.7 * z[1]],
        [5.0, 1.0],
        np.linspace(0, 20, 77),
    ),
    "forced pendulum": (
        "x'' = -k*sin(x) - c*x' + cos(w*t)",
        {"k": 2.0, "c": 0.3, "w": 0.8},
        lambda t, z: [z[1], -2 * np.sin(z[0]) - 0.3 * z[1] + np.cos(0.8 * t)],
        [2.0, 0.0],
        np.array([1.0, 1.0, 1.001, 4.0, 4.0, 15.0]),
    ),
    "Robertson's stiff kinetics": (
        "A' = -a*A + c*B*C; B' = a*A - c*B*C - b*B**2; C' = b*B**2",
        {"a": 0.04, "b": 3e7, "c": 1e4},
        lambda t, z: [
            -0.04 * z[0] + 1e4 * z[1] * z[2],
            0.04 * z[0] - 1e4 * z[1] * z[2] - 3e7 * z[1] ** 2,
            3e7 * z[1] ** 2,
        ],
        [1.0, 0.0, 0.0],
        np.append(0, np.logspace(-4, 5, 28)),
    ),
}


def integrate(equations, values, times, starts, lanes=None, inputs=None, max_steps=20_000):
    """Return the parameters' names, and the states with their sensitivities."""
    by_state, inputs = split_equations(equations), inputs or {}
    orders = {name: order for name, (order, _) in by_state.items()}
    formulas = parse_right_sides(by_state, [*list_states(orders), "t", *inputs])
    system = build_system(orders, formulas, ["t", *inputs])
    parameters = np.array([values[name] for name in system.parameter_names])
    tolerances = np.tile([[1e-9], [1e-14], [1e9]], len(system.states))
    matrix = np.reshape(list(inputs.values()), (len(inputs), len(times)))
    lanes = np.array(lanes or [[0, len(times)]])
    solution = system.integrate(
        parameters, times, matrix, lanes, np.array(starts), tolerances, max_steps, True
    )
    return system.parameter_names, solution


@pytest.mark.parametrize("name", CASES)
def test_states_match_scipy(name):
    equations, values, function, start, times = CASES[name]
    reference = solve_ivp(function, times[[0, -1]], start, "LSODA", dense_output=True, rtol=1e-12, atol=1e-18)
    states = integrate(equations, values, times, [start])[1][:, :, 0]
    assert states == pytest.approx(reference.sol(times).T, rel=2e-5, abs=1e-11)


@pytest.mark.parametrize("name", CASES)
def test_sensitivities_match_central_differences(name):
    equations, values, _, start, times = CASES[name]
    names, solution = integrate(equations, values, times, [start])
    point = np.array([*map(values.get, names), *start])
    for index in np.flatnonzero(point):
        shifted = [point * (1 + sign * 1e-4 * (np.arange(len(point)) == index)) for sign in (1, -1)]
        upper, lower = (
            integrate(equations, dict(zip(names, one, strict=False)), times, [one[len(names) :]])[1][:, :, 0]
            for one in shifted
        )
        expected = (upper - lower) / (2e-4 * point[index])
        errors = np.abs(solution[:, :, 1 + index] - expected)
        # Between the steps of the implicit method, a fast state's sensitivities are less accurate.
        tolerance = 0.01 if "stiff" in name else 0.002
        assert (errors.max(axis=0) < tolerance * np.abs(expected).max(axis=0)).all()


def test_stiff_system_takes_few_steps():
    """An explicit method would need a million steps."""
    times = np.linspace(0, 3, 7)
    _, solution = integrate("x' = k*(cos(t) - x)", {"k": 1e6}, times, [[0.0]], max_steps=5000)
    assert solution[1:, 0, 0] == pytest.approx(np.cos(times[1:]), abs=1e-5)


def test_blow_up_gives_nan_in_its_lane_alone():
    times = np.tile([0.0, 0.5, 2.0], 2)
    _, solution = integrate("x' = x**2", {}, times, [[1.0], [-1.0]], [[0, 3], [3, 6]])
    assert solution[:, 0, 0] == pytest.approx([1, 2, np.nan, -1, -1 / 1.5, -1 / 3], nan_ok=True)


def test_no_step_passes_over_a_pulse_in_an_input():
    times, pulse = np.array([0, 50, 50.001, 50.002, 100]), np.array([0, 0, 1000.0, 0, 0])
    _, solution = integrate("x' = u", {}, times, [[0.0]], inputs={"u": pulse})
    assert solution[:, 0, 0] == pytest.approx([0, 0, 0.5, 1, 1], abs=1e-8)
