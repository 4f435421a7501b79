"""A progress bar on standard error."""

from typing import Self

lazy from rich import console, progress

MAX_DESCRIPTION_LENGTH = 48  # characters, so that the bar fits on one line


class Progress:
    """A context manager. The bar shows only if `enabled`, and only on a terminal or in a notebook."""

    def __init__(self, title: str, enabled: bool, has_total: bool = True) -> None:
        """Without a total, the bar pulses."""
        self._bar = None
        if not enabled:
            return
        stderr = console.Console(stderr=True)
        if stderr.is_terminal or stderr.is_jupyter:
            self._bar = progress.Progress(
                progress.TextColumn(title, markup=False),
                progress.BarColumn(bar_width=20),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=stderr,
                transient=True,
                redirect_stdout=False,
            )
            self._task_id = self._bar.add_task("", total=1.0 if has_total else None)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, fraction: float, description: str = "") -> None:
        if self._bar:
            self._bar.update(
                self._task_id, completed=fraction, description=description[:MAX_DESCRIPTION_LENGTH]
            )
