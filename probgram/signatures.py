"""Adds the options of config classes to a public callable's signature and docstring."""

import functools
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import Field, fields
from inspect import Parameter, getdoc, signature
from typing import Any

DOCSTRING_WIDTH = 100  # characters
END_OF_PARAMETERS = re.compile(r"\n\n(?:Returns|Attributes)\n-+\n")


def accept_options[T: Callable[..., Any]](
    *config_types: type, exclude: Collection[str] = (), per_row: bool | None = None
) -> Callable[[T], T]:
    """Make the fields of `config_types` the keywords behind the `**options` of a function or constructor.

    `per_row` selects only the fields with a value for each row (True), or only the others (False).
    """
    options = [
        option
        for config_type in config_types
        for option in fields(config_type)
        if option.name not in exclude and per_row in (None, option.metadata.get("per_row", False))
    ]

    def decorate(target: Any) -> Any:
        docstring = getdoc(target) or ""
        entries = "".join(map(_format_entry, options))
        target.__doc__ = END_OF_PARAMETERS.sub(lambda match: entries + match[0], docstring, count=1)
        if not isinstance(target, type):
            return _extend_signature(target, options)
        target.__init__ = _extend_signature(target.__init__, options)  # type: ignore[misc]
        return target

    return decorate


def make_config[Config](config_type: type[Config], options: Mapping[str, Any]) -> Config:
    """Build a config from those of `options` that are its fields."""
    names = {option.name for option in fields(config_type)}  # type: ignore[arg-type]
    return config_type(**{name: value for name, value in options.items() if name in names})


def _extend_signature(function: Callable[..., Any], options: Sequence[Field[Any]]) -> Callable[..., Any]:
    """Wrap `function` so that it receives every option, and rejects any other keyword."""
    parameters = {p.name: p for p in signature(function).parameters.values() if p.kind != p.VAR_KEYWORD}
    parameters |= {option.name: _make_parameter(option) for option in options}
    defaults = {option.name: option.default for option in options}

    @functools.wraps(function)
    def check_and_call(*args: Any, **kwargs: Any) -> Any:
        for name in kwargs.keys() - parameters.keys():
            raise TypeError(f"{function.__qualname__}() got an unexpected keyword argument {name!r}")
        return function(*args, **defaults | kwargs)

    check_and_call.__signature__ = signature(function).replace(parameters=[*parameters.values()])  # type: ignore[attr-defined]
    return check_and_call


def _make_parameter(option: Field[Any]) -> Parameter:
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=option.default, annotation=option.type)


def _format_entry(option: Field[Any]) -> str:
    default = "optional" if option.default is None else f"default {option.default!r}"
    description = textwrap.indent(textwrap.fill(option.doc or "", DOCSTRING_WIDTH), "    ")
    return f"\n{option.name} : {option.metadata['type']}, {default}\n{description}"
