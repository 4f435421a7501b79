"""The probabilities of the systems that explain a time series."""

from collections.abc import Iterator
from dataclasses import dataclass

from probgram.ode.results.fitted_system import SystemDistribution
from probgram.ode.results.ode_system import OdeSystem
from probgram.ode.results.shared_methods import SystemResultMixin
from probgram.runtime.files import FilePath
lazy from probgram.ode.results.report import render_posterior_view
lazy from probgram.ode.results.saving import save_system_posterior
lazy from probgram.ode.results.summary import summarize_result


@dataclass(frozen=True, eq=False, repr=False)
class OdePosterior(SystemDistribution[OdeSystem], SystemResultMixin):
    """Systems of differential equations with their probabilities, the most probable first.

    It supports `len`, indexing and iteration. Print it for a summary.

    Attributes
    ----------
    catch_all_probability : float
        The probability that none of the systems is the law. Theirs are conditional on one being it.
    suggested_initial : dict of str to float, or None
        If the data cannot tell the leading systems apart, the initial state from which they differ most.
    notes : tuple of str
        Messages on how the run went, such as a system that could not be fitted.

    Examples
    --------
    >>> import probgram as pg
    >>> table = {"t": [0, 1, 2, 3, 4], "x": [8.1, 3.9, 2.0, 1.0, 0.5]}
    >>> post = pg.compare_ode(["x' = -k*x**2", "x' = -k*x"], table, time="t")
    >>> len(post), post.best.form
    (2, "x' = -k*x")
    """

    def __len__(self) -> int:
        return len(self.systems)

    def __iter__(self) -> Iterator[OdeSystem]:
        return iter(self.systems)

    def __getitem__(self, index: int) -> OdeSystem:
        return self.systems[index]

    def top(self, count: int = 5) -> list[OdeSystem]:
        """List the most probable systems.

        Parameters
        ----------
        count : int, default 5

        Returns
        -------
        list of OdeSystem
            At most `count`, the most probable first.
        """
        return list(self.systems[: max(count, 0)])

    def save(self, path: FilePath) -> None:
        """Write the result and its data as JSON that `probgram.load` reads.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced atomically.
        """
        save_system_posterior(self, path)

    def _repr_html_(self) -> str:
        return render_posterior_view(self)

    def __str__(self) -> str:
        return summarize_result(self)

    __repr__ = __str__
