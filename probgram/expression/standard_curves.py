"""The standard curves: shapes that curve-fitting handbooks list, under their usual names and forms."""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from typing import NamedTuple

ARGUMENT_NAME = "u"


class Role(StrEnum):
    """What a parameter means, which sets its prior on the scale of the data."""

    COEFFICIENT = auto()  # an amplitude or offset, with the prior of any named parameter
    AMPLITUDE = auto()  # the same, but positive
    LIMIT = auto()  # a value that the curve tends to
    LEVEL = auto()  # another value of the curve, which lies near the measured ones
    LOCATION = auto()  # a value of u near the measured range
    WIDTH = auto()  # a positive difference of u
    SCALE = auto()  # a positive value of u, on a scale whose zero is meaningful
    SHIFT = auto()  # the same, of either sign
    ACTIVATION = auto()  # the same, but usually many times larger, as an activation temperature is
    RATE = auto()  # per unit of u, of either sign
    DECAY = auto()  # the same, but positive
    STEEPNESS = auto()  # the reciprocal of a width, of either sign
    LOG_STEEPNESS = auto()  # the same in log u
    EXPONENT = auto()
    SHAPE = auto()  # a positive dimensionless number near 1
    PERIOD = auto()
    PHASE = auto()


class Family(Enum):
    """How a curve combines with other terms."""

    TREND = auto()  # so simple that the grammar derives its combinations at little cost
    SHAPE = auto()
    SIGNAL = auto()  # a peak, wave or hinge, which usually stands on a baseline
    PROBABILITY = auto()  # between 0 and 1; in the prior only if the target is a proportion


class StandardCurve(NamedTuple):
    name: str  # by which a formula calls it
    title: str
    weight: float  # its unnormalized prior: about how often it is fitted in practice
    family: Family
    text: str  # in ARGUMENT_NAME
    roles: Mapping[str, Role]  # of the parameters that are not plain coefficients


POSITIVE_ROLES = frozenset({Role.AMPLITUDE, Role.WIDTH, Role.SCALE, Role.DECAY, Role.SHAPE, Role.PERIOD})

# Each row has the name, title, weight, text, and the parameters' roles as name=role.
# fmt: off
_TABLE = {
    Family.TREND: (
        ("line", "line", 8, "slope*u + intercept", ""),
        ("quadratic", "quadratic", 3, "a*u**2 + b*u + c", ""),
        ("cubic", "cubic", 0.5, "a*u**3 + b*u**2 + c*u + d", ""),
        ("power_law", "power law", 4, "a*u**n", "n=exponent"),
        ("offset_power_law", "power law with offset", 1, "a*u**n + c", "n=exponent"),
        ("logarithmic", "logarithmic", 2, "a*log(u) + b", ""),
        ("reciprocal", "reciprocal", 1, "a/u + b", ""),
    ),
    Family.SHAPE: (
        # Exponentials
        ("exponential", "exponential", 5, "A*exp(k*u)", "k=rate"),
        ("offset_growth", "exponential growth with offset", 1, "A*exp(k*u) + baseline", "k=decay"),
        ("exponential_rise", "exponential rise", 4, "A*(1 - exp(-k*u))", "k=decay"),
        ("exponential_approach", "exponential approach", 5, "y_inf + (y0 - y_inf)*exp(-k*u)",
         "y_inf=limit y0=level k=decay"),
        ("biexponential", "biexponential", 2, "A1*exp(-k1*u) + A2*exp(-k2*u)", "k1=decay k2=decay"),
        ("bateman", "Bateman", 1.5, "A*(exp(-k1*u) - exp(-k2*u))", "k1=decay k2=decay"),
        ("stretched_exponential", "stretched exponential", 0.7, "A*exp(-(u/tau)**beta)",
         "tau=scale beta=shape"),
        ("arrhenius", "Arrhenius", 3, "A*exp(-B/u)", "B=activation"),
        ("antoine", "Antoine", 1, "A*exp(-B/(u + C))", "B=activation C=shift"),
        ("ricker", "Ricker", 1, "A*u*exp(-k*u)", "k=decay"),
        ("gamma_variate", "gamma variate", 0.7, "A*u**n*exp(-k*u)", "n=exponent k=decay"),
        # Hyperbolas
        ("michaelis_menten", "Michaelis-Menten", 6, "Vmax*u/(Km + u)", "Km=scale"),
        ("offset_saturation", "saturation with offset", 1, "y0 + (y_inf - y0)*u/(K + u)",
         "y_inf=limit y0=level K=scale"),
        ("substrate_inhibition", "substrate inhibition", 1, "Vmax*u/(Km + u + u**2/Ki)", "Km=scale Ki=scale"),
        ("hyperbola", "hyperbola", 2, "A/(u + B)", "B=shift"),
        ("shifted_power_law", "shifted power law", 0.5, "A*(1 + u/B)**n", "B=scale n=exponent"),
        # Sigmoids in log u
        ("hill", "Hill", 3, "Vmax/(1 + (K/u)**n)", "K=scale n=shape"),
        ("logistic3", "three-parameter logistic", 1.5, "y0/(1 + (u/EC50)**n)", "EC50=scale n=shape"),
        ("logistic4", "four-parameter logistic", 4, "y_inf + (y0 - y_inf)/(1 + (u/EC50)**n)",
         "y_inf=limit y0=level EC50=scale n=shape"),
        ("logistic5", "five-parameter logistic", 0.4, "y_inf + (y0 - y_inf)*(1 + (u/C)**n)**(-s)",
         "y_inf=limit y0=level C=scale n=shape s=shape"),
        ("weibull", "Weibull", 1, "A*(1 - exp(-(u/tau)**beta))", "tau=scale beta=shape"),
        ("chapman_richards", "Chapman-Richards", 0.7, "A*(1 - exp(-k*u))**n", "k=decay n=shape"),
        # Sigmoids in u
        ("logistic", "logistic", 5, "K/(1 + exp(-r*(u - midpoint)))", "r=steepness midpoint=location"),
        ("boltzmann", "Boltzmann sigmoid", 1.5, "right + (left - right)/(1 + exp((u - midpoint)/width))",
         "right=limit left=level midpoint=location width=width"),
        ("gompertz", "Gompertz", 2, "K*exp(-exp(-r*(u - inflection)))", "r=steepness inflection=location"),
        ("richards", "Richards", 0.4, "K*(1 + exp(-r*(u - location)))**(-s)",
         "r=steepness location=location s=shape"),
        # Others
        ("resonance", "resonance", 0.4, "A/sqrt((w0**2 - u**2)**2 + (gamma*u)**2)", "w0=scale gamma=width"),
        ("linear_plateau", "linear plateau", 0.7, "plateau + slope*min(u - knot, 0)", "knot=location"),
        ("quadratic_plateau", "quadratic plateau", 0.3, "plateau + a*min(u - knot, 0)**2", "knot=location"),
    ),
    Family.SIGNAL: (
        ("gaussian", "Gaussian peak", 4, "A*exp(-(u - center)**2/(2*width**2))",
         "center=location width=width"),
        ("lorentzian", "Lorentzian peak", 2, "A/(1 + ((u - center)/width)**2)",
         "center=location width=width"),
        ("lognormal_peak", "log-normal peak", 0.5, "A*exp(-log(u/center)**2/(2*s**2))",
         "center=scale s=shape"),
        ("sinusoid", "sinusoid", 3, "A*sin(2*pi*u/period + phase)", "A=amplitude period=period phase=phase"),
        ("damped_sinusoid", "damped sinusoid", 1.5, "A*exp(-k*u)*sin(2*pi*u/period + phase)",
         "A=amplitude k=decay period=period phase=phase"),
        ("hinge", "hinge", 2, "gain*max(u - knot, 0)", "knot=location"),
    ),
    Family.PROBABILITY: (
        ("logit", "logit", 6, "1/(1 + exp(-r*(u - midpoint)))", "r=steepness midpoint=location"),
        ("probit", "probit", 3, "(1 + erf(r*(u - midpoint)/sqrt(2)))/2", "r=steepness midpoint=location"),
        ("cloglog", "complementary log-log", 1.5, "1 - exp(-exp(r*(u - location)))",
         "r=steepness location=location"),
        ("log_logistic", "log-logistic", 5, "1/(1 + (ED50/u)**n)", "ED50=scale n=log_steepness"),
        ("log_probit", "log-probit", 3, "(1 + erf(n*log(u/ED50)/sqrt(2)))/2", "ED50=scale n=log_steepness"),
        ("weibull_cdf", "Weibull probability", 1.5, "1 - exp(-(u/tau)**n)", "tau=scale n=log_steepness"),
        ("abbott", "log-logistic with background", 1.5, "background + (1 - background)/(1 + (ED50/u)**n)",
         "background=amplitude ED50=scale n=log_steepness"),
        ("one_hit", "one-hit", 1, "1 - exp(-k*u)", "k=decay"),
        ("survival", "exponential survival", 1, "exp(-k*u)", "k=decay"),
    ),
}
# fmt: on


def _parse_roles(text: str) -> dict[str, Role]:
    return {name: Role(role) for name, role in (entry.split("=") for entry in text.split())}


CURVES = {
    name: StandardCurve(name, title, weight, family, text, _parse_roles(roles))
    for family, rows in _TABLE.items()
    for name, title, weight, text, roles in rows
}
