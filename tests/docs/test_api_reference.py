"""Checks the public docstrings, and generates docs/api.md from them with `pytest tests/docs --refresh`."""

import annotationlib
import dataclasses
import doctest
import functools
import inspect
import re
import textwrap
from pathlib import Path

import pytest

import probgram as pg
from probgram.config import GrammarConfig, ModelConfig, RunConfig, SeriesConfig
from probgram.diagnostics.mixture import DerivedEstimate
from probgram.inference.chains import Chains
from probgram.ode.results.noise_levels import SystemNoise
from probgram.ode.results.right_sides import RightSide
from probgram.polynomial.model import PolynomialModel
from probgram.results.ranking import Ranking

ROOT = Path(__file__).parents[2]
API_PAGE = ROOT / "docs/api.md"
LINE_WIDTH = 110  # characters
HEADER = """# The API

<!-- `pytest tests/docs --refresh` generates this page from the docstrings. -->

Every public name, after `import probgram as pg`. `help()` adds types, shapes, details and an example.
"""

CONFIGS_BY_LABEL = {"model": ModelConfig, "series": SeriesConfig, "prior": GrammarConfig, "run": RunConfig}
# Described elsewhere: the shared options, and scikit-learn's standard attributes.
OMITTED_ENTRIES = {field.name for config in CONFIGS_BY_LABEL.values() for field in dataclasses.fields(config)}
OMITTED_ENTRIES |= {"n_features_in_", "feature_names_in_", "classes_"}
CALLABLES_BY_HEADING = {
    "Engines": "search rank sample fit compare",
    "Differential equations": "search_ode fit_ode compare_ode",
    "Files": "read_table load",
    "Estimators": "SymbolicRegressor SymbolicClassifier PolynomialTreeRegressor PolynomialTreeClassifier",
    "Model components": "simulate Scales Derivations ThesisScore",
}
# A class, its instance's name in the docs, and its public members. All other members are internal.
CLASSES_BY_HEADING = {
    "Posterior": (
        pg.Posterior,
        "post",
        "best top front verdict catch_all_probability noise inclusion suspects dropped_rows notes chains"
        " predict interval derive solve next_measurement to_frame to_arviz plot report save",
    ),
    "Ranking": (Ranking, "post", "listed coverage dropped_mass probabilities to_frame"),
    "Equation": (
        pg.Equation,
        "eq",
        "form constants correlations probability log_prior log_evidence size noise suspects notes summary"
        " population group_sigmas"
        " dropped_rows predict interval derive solve sympy latex code jax model to_arviz plot report save",
    ),
    "Estimate": (pg.Estimate, "estimate", "value error unit interval"),
    "Derived estimates": (DerivedEstimate, "estimate", "undefined_probability group input_name target_value"),
    "Several targets": (pg.MultiTargetResult, "result", "best predict interval summary to_frame report save"),
    "OdePosterior": (
        pg.OdePosterior,
        "post",
        "best top verdict catch_all_probability suggested_initial notes derive plot report save",
    ),
    "OdeSystem": (
        pg.OdeSystem,
        "system",
        "form equations states constants initial noise rss segment_count probability log_prior log_evidence"
        " size verdict notes summary simulate interval derive latex code model to_arviz plot report save",
    ),
    "Right-hand sides": (RightSide, "equation", "name order form sympy latex"),
    "Noise of a system": (SystemNoise, "noise", "kind sigmas"),
    "Polynomial models": (
        PolynomialModel,
        "model",
        "target classes used nodes coefficients held_out_score cut_short dropped_rows summary predict"
        " predict_proba code sympy_steps sympy plot report save",
    ),
    "Grammar": (
        pg.Grammar,
        "g",
        "scientific arithmetic from_text names functions rules prior enumerate listing sample",
    ),
    "Errors": (pg.InputError, "error", ""),
}
CALLABLES = {name: getattr(pg, name) for names in CALLABLES_BY_HEADING.values() for name in names.split()}
CLASSES = {cls.__name__: cls for cls, _, _ in CLASSES_BY_HEADING.values()} | {"Chains": Chains}
MEMBERS = {
    f"{cls.__name__}.{name}": (cls, name)
    for cls, _, names in CLASSES_BY_HEADING.values()
    for name in names.split()
}
METHODS = {key: getattr(*pair) for key, pair in MEMBERS.items() if inspect.isfunction(getattr(*pair, None))}
METHODS |= {
    f"{class_name}.{name}": getattr(cls, name)
    for class_name, cls in CALLABLES.items()
    for name in ("fit", "predict", "predict_proba")
    if hasattr(cls, name)
}


def parse_section(target, heading):
    """Parse one section of a NumPy-style docstring into a description for each name."""
    section = re.search(rf"(?ms)^{heading}\n-+\n(.*?)(?=^[\w ]+\n---|\Z)", inspect.getdoc(target) or "")
    entries = re.findall(r"(?m)^(\w+(?:, \w+)*)(?: :.*)?((?:\n    .*)*)", section[1] if section else "")
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def get_first_sentence(text):
    paragraph = " ".join((text or "").split("\n\n")[0].split()).replace("``", "`")
    return re.split(r"(?<=[^.]\.) ", paragraph)[0]


def describe_member(cls, name):
    """Return a member's own docstring, or else its entry under the class's Attributes."""
    member = getattr(cls, name, None)
    has_docstring = inspect.isfunction(member) or isinstance(member, property | functools.cached_property)
    return (has_docstring and inspect.getdoc(member)) or parse_section(cls, "Attributes").get(name, "")


def list_parameters(function):
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    return [p for p in signature.parameters.values() if p.name != "self"]


def format_shared_options(config):
    return ", ".join(f"{field.name}={field.default!r}" for field in dataclasses.fields(config))


def format_signature(function):
    text = str(inspect.Signature([p.replace(annotation=p.empty) for p in list_parameters(function)]))
    for label, config in CONFIGS_BY_LABEL.items():
        text = text.replace(format_shared_options(config), f"<{label}>")
    text = text.replace("'", '"')
    return re.sub(r"=[A-Z]\w+\(.*?\)(?=, \w+=[^(]|\)$)", "=...", text)  # abbreviates an object as a default


def format_list(items):
    """Format (name, description) pairs, with one line for the names that share a description."""
    names_by_sentence = {}
    for name, description in items:
        names_by_sentence.setdefault(get_first_sentence(description), {})[f"`{name}`"] = None
    return "".join(f"- {', '.join(names)}: {sentence}\n" for sentence, names in names_by_sentence.items())


def format_arguments(functions):
    """Describe each parameter and attribute once, except the shared options."""
    entries = {}
    for function in functions:
        descriptions = parse_section(function, "Parameters") | parse_section(function, "Attributes")
        for name, description in descriptions.items():
            if name not in OMITTED_ENTRIES or dataclasses.is_dataclass(function):  # such as Scales.sigma
                entries.setdefault(name, description)
    return format_list(entries.items())


def format_callables(heading, names):
    functions = {name: CALLABLES[name] for name in names.split()}
    signatures = [f"pg.{name}{format_signature(function)}" for name, function in functions.items()]
    code = "\n".join(textwrap.fill(text, LINE_WIDTH, subsequent_indent="    ") for text in signatures)
    summaries = format_list((name, inspect.getdoc(function)) for name, function in functions.items())
    arguments = format_arguments(functions.values())
    return f"\n## {heading}\n\n```text\n{code}\n```\n\n{summaries}\nWith:\n\n{arguments}"


def format_config(label, config):
    entries = [
        (f"{field.name}={field.default!r}".replace("'", '"'), field.doc)
        for field in dataclasses.fields(config)
    ]
    return f"\n`<{label}>` stands for:\n\n{format_list(entries)}"


def format_class(heading, cls, instance_name, member_names):
    items = []
    for name in member_names.split():
        method = METHODS.get(f"{cls.__name__}.{name}")
        is_static = isinstance(inspect.getattr_static(cls, name, None), staticmethod)
        owner = f"pg.{cls.__name__}" if is_static else instance_name
        signature = format_signature(method) if method else ""
        items.append((f"{owner}.{name}{signature}", describe_member(cls, name)))
    prefix = "pg." if cls.__name__ in pg.__all__ else ""
    summary = get_first_sentence(inspect.getdoc(cls))
    return f"\n## {heading}\n\n`{prefix}{cls.__name__}`: {summary}\n\n{format_list(items)}".rstrip() + "\n"


def generate_page():
    sections = [format_callables(heading, names) for heading, names in CALLABLES_BY_HEADING.items()]
    shared_options = "".join(format_config(label, config) for label, config in CONFIGS_BY_LABEL.items())
    sections.insert(1, f"\n## Arguments\n{shared_options}")
    sections += [format_class(heading, *entry) for heading, entry in CLASSES_BY_HEADING.items()]
    return HEADER + "".join(sections)


def test_api_page_is_current(refresh):
    if refresh:
        API_PAGE.write_text(generate_page(), encoding="utf-8")
    assert API_PAGE.read_text(encoding="utf-8") == generate_page(), "Run `pytest tests/docs --refresh`."


def test_api_page_has_every_public_name():
    assert set(pg.__all__) <= CALLABLES.keys() | CLASSES.keys()


@pytest.mark.parametrize("name", CALLABLES | METHODS)
def test_docstring_describes_each_parameter(name):
    function = (CALLABLES | METHODS)[name]
    assert inspect.getdoc(function)
    assert parse_section(function, "Parameters").keys() == {p.name for p in list_parameters(function)}


@pytest.mark.parametrize("name", MEMBERS)
def test_public_member_is_described(name):
    assert describe_member(*MEMBERS[name])


@pytest.mark.parametrize("name", CALLABLES)
def test_public_callable_has_an_example(name):
    assert ">>> " in inspect.getdoc(CALLABLES[name])


@pytest.mark.parametrize("name", CALLABLES | CLASSES)
def test_docstring_examples_run(name, working_directory):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find((CALLABLES | CLASSES)[name], name, globs={"pg": pg}):
        assert runner.run(example).failed == 0, example.name


def test_pages_name_only_members_that_exist():
    known = {"pg": set(pg.__all__)}
    for cls, instance_name, _ in CLASSES_BY_HEADING.values():
        field_names = (
            [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
        )
        known.setdefault(instance_name, set()).update(dir(cls), field_names)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for owner, name in re.findall(
            r"(?<![\w.])(pg|post|eq|g|system)\.(\w+)", page.read_text(encoding="utf-8")
        ):
            assert name in known[owner], f"{page.name}: {owner}.{name}"
