"""The options that the engines share. Functions, estimators and commands derive theirs from these fields.

A field needs a default, a `doc` whose first sentence serves as the flag's help, and `metadata` with its
documented "type". Estimators take a field whose metadata has "per_row" in `fit`, not in the constructor.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelConfig:
    """What is known about the observations. Every engine takes these options."""

    sigma: Any = field(
        default=None,
        metadata={"type": "float or array of shape (n_rows,)", "per_row": True},
        doc="The known standard deviation of the noise, for all rows or for each. By default it is inferred.",
    )
    x_sigma: Mapping[str, Any] | None = field(
        default=None,
        metadata={"type": "dict of str to float or array of shape (n_rows,)", "per_row": True},
        doc='The known standard deviation of the error in each named input, such as ``{"x": 0.5}``.',
    )
    sample_weight: Any = field(
        default=None,
        metadata={"type": "array of shape (n_rows,)", "per_row": True},
        doc="Each row's relative precision: the variance of its noise is inversely proportional to it.",
    )
    trials: Any = field(
        default=None,
        metadata={"type": "int or array of shape (n_rows,)", "per_row": True},
        doc="The number of trials of each row, of which the target counts the successes."
        " The formula is then the probability of a success.",
    )
    exposure: Any = field(
        default=None,
        metadata={"type": "float or array of shape (n_rows,)", "per_row": True},
        doc="The time, area or population over which each row's events were counted."
        " The formula is then the rate.",
    )
    groups: Any = field(
        default=None,
        metadata={"type": "array of shape (n_rows,), table, str or list of str", "per_row": True},
        doc="A group label for each row, a table of several label columns, or their names in `X`."
        " All groups follow one formula, and each constant is shared or varies, as the evidence favours.",
    )
    varying: Iterable[str] | None = field(
        default=None,
        metadata={"type": "list of str"},
        doc="The constants that differ between groups. All others are shared. In a search, the evidence"
        " decides for generated constants, and for a standard curve that has none of these names.",
    )
    units: Mapping[str, str] | None = field(
        default=None,
        metadata={"type": "dict of str to str"},
        doc='The unit of each column, and optionally of the target, such as ``{"v": "m/s"}``.'
        " Constants are then reported with units, and formulas that balance have a higher prior.",
    )
    noise: str = field(
        default="auto",
        metadata={"type": "str"},
        doc='The likelihood: "auto" sums the evidence over those that suit the data. They are "constant",'
        ' "relative", "mixed" (a floor plus a fraction of the value) and "robust" (heavy tails); for zeros,'
        ' "censored", "dropouts", "censored_relative" and "dropouts_relative"; and for counts,'
        ' "poisson", "negative_binomial", "binomial" and "beta_binomial". "lognormal" applies only by name.',
    )
    constraints: Iterable[str] | None = field(
        default=None,
        metadata={"type": "list of str"},
        doc='What is known about the curve, such as "y >= 0", "increasing(S)", "concave(S)", "y(S=0) == 0"'
        ' or "y(S=inf) < inf". Each holds over the whole range of the inputs.',
    )
    missing: str = field(
        default="drop",
        metadata={"type": "str"},
        doc='What to do with a row that has an empty cell: "drop" leaves it out, and "error" refuses it.',
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesConfig:
    """What is known about a time series. The functions for differential equations take these options."""

    initial: Mapping[str, Any] | None = field(
        default=None,
        metadata={"type": "dict of str to float, str or dict"},
        doc="The known initial value of any state: a number, a column, or a dict by group; the others are"
        " fitted. An experiment starts at its first row, or at the time that is given under the time's name.",
    )
    groups: Any = field(
        default=None,
        metadata={"type": "str, list of str, or array of shape (n_rows,)"},
        doc="The column of labels that tells the experiments apart, several columns, or a label for each row."
        " The experiments share the constants, and each has its own initial state.",
    )
    sigma: Any = field(
        default=None,
        metadata={"type": "float, str, or dict of str to those"},
        doc="The known standard deviation of the noise: a number or a column, for all states or by state."
        " By default it is inferred.",
    )
    noise: str = field(
        default="auto",
        metadata={"type": "str"},
        doc='The likelihood: "auto" weighs "constant" (one level), "separate" (a level for each state),'
        ' "relative" and "mixed". "robust", "lognormal", "poisson" and "negative_binomial" apply by name.',
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class GrammarConfig:
    """The prior over formulas, for the engines that generate their own."""

    grammar: Any = field(
        default="scientific",
        metadata={"type": "str or Grammar"},
        doc='The prior over formulas: "scientific", "arithmetic" or a `Grammar`.',
    )
    functions: Iterable[str] | None = field(
        default=None,
        metadata={"type": "list of str"},
        doc='The functions allowed, by name or as definitions such as "hill(u) = u/(1 + u)".'
        ' The name "default" stands for the default set.',
    )
    max_size: int | None = field(
        default=None,
        metadata={"type": "int"},
        doc="The maximum number of variables, constants, operators and functions in a formula.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class RunConfig:
    """The resources of a run."""

    max_time: float | None = field(
        default=None, metadata={"type": "float"}, doc="The time limit of the whole call, in seconds."
    )
    seed: Any = field(
        default=0,
        metadata={"type": "int or numpy.random.Generator"},
        doc="The random seed. One seed gives one result on any number of cores, unless `max_time` ends"
        " the run or lets a search use more than eight.",
    )
    n_jobs: int | None = field(
        default=-1,
        metadata={"type": "int"},
        doc="The number of cores; -1 is all. None follows `joblib.parallel_config`, else 1."
        " A configured joblib backend is used.",
    )
    progress: bool = field(
        default=False, metadata={"type": "bool"}, doc="Whether to show a progress bar on standard error."
    )
