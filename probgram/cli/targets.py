"""Outputs the result of a command whose --target may list several columns."""

import contextlib
import io
import json
import os
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from probgram.cli.output import output_posterior, print_result
from probgram.cli.quantities import Quantities
from probgram.runtime.errors import InputError
lazy from probgram.data.roles import Note
lazy from probgram.export.report import write_joint_report
lazy from probgram.results.multi_target import MultiTargetResult, join_summaries

type Output = Callable[[Any, Sequence[Note], Namespace], None]


def output_targets(
    result: Any,
    notes: Sequence[Note],
    options: Namespace,
    output_one: Output = output_posterior,
    saves_best: bool = False,
) -> None:
    """Join what `output_one` prints for each target, and write one saved result and one report."""
    if not isinstance(result, MultiTargetResult):
        output_one(result, notes, options)
        return
    texts, errors = {}, []
    try:
        for name, posterior in result.items():
            with contextlib.redirect_stdout(io.StringIO()) as output:
                try:
                    output_one(posterior, (), _make_target_options(options, name))
                except InputError as error:  # in a quantity or a plot, which the other targets may lack
                    errors.append(InputError(f"Target {name!r}: {error}"))
            texts[name] = output.getvalue().rstrip()
        if options.json:
            print_result({"targets": {name: json.loads(text) for name, text in texts.items()}}, notes)
        elif any(texts.values()):
            print_result(join_summaries(texts), notes)
    finally:  # also when the output cannot be written
        stored = result.best if saves_best else result
        if options.save:
            stored.save(options.save)
        if options.report:
            quantities = {
                name: Quantities.from_result(one, options).estimates for name, one in stored.items()
            }
            write_joint_report(stored, options.report, [note.fact for note in notes], quantities)
    if errors:
        raise errors[0]


def _make_target_options(options: Namespace, target: str) -> Namespace:
    """Each target has its own plot, whose file name ends in the target's."""
    changes: dict[str, Any] = {"save": None, "report": None}
    if plot := getattr(options, "plot", None):
        stem, extension = os.path.splitext(plot)
        changes["plot"] = f"{stem}-{re.sub(r'\W+', '_', target)}{extension}"
    return Namespace(**vars(options) | changes)
