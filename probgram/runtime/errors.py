"""Errors that the input or the machine causes, as opposed to bugs."""

import difflib
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from string.templatelib import Template, convert

MAX_LISTED_CHOICES = 16  # in one message
MAX_QUOTED_NAME_LENGTH = 80  # characters


class ReportedError(Exception):
    """An error that the command reports in one line, with no traceback.

    In a t-string message, the format specification `option` marks the name of an option:
    `t"Try {'n_jobs=1':option}."` reads "Try n_jobs=1." in Python and "Try --jobs 1." on the command line.
    """

    def __init__(self, message: str | Template) -> None:
        super().__init__(_render_message(message, str))
        self.command_line_message = _render_message(message, _format_flag)


class InputError(ReportedError, ValueError):
    """Invalid data or arguments. The message is one line that names the cause and says what to do.

    Parameters
    ----------
    message : str or string.templatelib.Template
        The text of the error.

    Examples
    --------
    >>> import probgram as pg
    >>> try:
    ...     pg.search({"x": [1, 2, 3]}, [2, 4, 6], max_time=-1)
    ... except pg.InputError as error:
    ...     print(error)
    max_time must be a positive number of seconds, not -1.
    """


class WorkerKilledError(ReportedError, RuntimeError):
    """A worker process ended during a run."""


def _render_message(message: str | Template, format_option: Callable[[str], str]) -> str:
    if not isinstance(message, Template):
        return str(message)
    parts = []
    for part in message:
        if isinstance(part, str):
            parts.append(part)
        elif part.format_spec == "option":
            parts.append(format_option(part.value))
        else:
            parts.append(format(convert(part.value, part.conversion), part.format_spec))
    return "".join(parts)


def _format_flag(option: str) -> str:
    """Convert `name`, `name=` or `name=value` to command-line syntax."""
    name, _, value = option.partition("=")
    return f"--{name.removeprefix('n_').replace('_', '-')} {value}".rstrip()


def check_counts(minimum: int = 1, /, **counts: object) -> None:
    """Raise InputError unless each of these options is an integer of at least `minimum`."""
    for name, count in counts.items():
        if not (isinstance(count, Integral) and int(count) >= minimum):
            raise InputError(t"{name:option} must be a whole number, {minimum} or more, not {count!r}.")


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"The level must lie between 0 and 1, such as 0.9, not {level!r}.")


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """Make the error for a `name` that is not among `choices`, suggesting the closest match if any."""
    choices = list(choices)
    if isinstance(name, str) and len(name) > MAX_QUOTED_NAME_LENGTH:
        name = name[:MAX_QUOTED_NAME_LENGTH] + "..."
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    if matches:
        return InputError(f"There is no {kind} {name!r}. Did you mean {by_lowercase[matches[0]]!r}?")
    listed_choices = ", ".join(map(repr, choices[:MAX_LISTED_CHOICES]))
    suffix = ", ..." if len(choices) > MAX_LISTED_CHOICES else "."
    return InputError(f"There is no {kind} {name!r}. Choose from {listed_choices}{suffix}")
