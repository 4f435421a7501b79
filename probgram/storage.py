"""Opens saved results. Each result writes itself; only this module knows every kind."""

from typing import Any

from probgram.export.saving import EQUATION_KIND, POSTERIOR_KIND
from probgram.ode.results import saving as ode_saving
from probgram.ode.results.loading import read_system, read_system_posterior
from probgram.polynomial import model
from probgram.results import multi_target
from probgram.results.loading import read_equation, read_posterior
from probgram.results.migrations import migrate_content
from probgram.runtime.errors import InputError
from probgram.runtime.files import FilePath, read_document

# What plain data of the wrong type or shape raise on their way into a result.
_MALFORMED_DATA_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def load(path: FilePath) -> Any:
    """Read a result that `save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Posterior, Equation, MultiTargetResult, OdePosterior, OdeSystem or PolynomialModel

    Raises
    ------
    InputError
        If the file is unreadable, damaged, too large, or from a later version.

    Examples
    --------
    >>> import tempfile
    >>> import probgram as pg
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     pg.fit("a*x", {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9]).save(f"{directory}/fit.json")
    ...     pg.load(f"{directory}/fit.json").form
    'a*x'
    """
    try:
        return _read_result(path, *read_document(path))
    except MemoryError:
        raise InputError(f"{path} does not fit in the memory. Open it on a machine with more.") from None


def _read_result(path: FilePath, kind: str, version: int, content: dict[str, Any]) -> Any:
    if kind not in _READERS and kind != multi_target.KIND:
        raise InputError(f"{path} holds a result of an unknown kind, {kind[:40]!r}. Upgrade probgram.")
    try:
        if kind == multi_target.KIND:
            return _read_targets(version, content)
        if kind in (POSTERIOR_KIND, EQUATION_KIND):  # the other kinds have no migrations
            migrate_content(content, version)
        return _READERS[kind](content)
    except _MALFORMED_DATA_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        summary = " ".join(cause.split())[:120]
        raise InputError(f"{path} is damaged ({summary}). Save the result again.") from None


def _read_targets(version: int, content: dict[str, Any]) -> multi_target.MultiTargetResult:
    if not content:
        raise ValueError("it has no targets")
    results = {}
    for name, stored in content.items():
        migrate_content(stored["content"], version)
        results[name] = _READERS[stored["kind"]](stored["content"])
    return multi_target.MultiTargetResult(results)  # type: ignore[arg-type]


_READERS = {
    POSTERIOR_KIND: read_posterior,
    EQUATION_KIND: read_equation,
    model.KIND: model.PolynomialModel.from_data,
    ode_saving.SYSTEM_KIND: read_system,
    ode_saving.POSTERIOR_KIND: read_system_posterior,
}
