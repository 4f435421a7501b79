"""Extends an engine to a `y` with several columns."""

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any

from probgram.data.targets import select_target_options, split_targets
from probgram.results.multi_target import MultiTargetResult
from probgram.runtime.clock import Clock
from probgram.runtime.compilation import watch_compilation


def accept_multiple_targets[T: Callable[..., Any]](engine: T) -> T:
    """Run `engine`, which takes `X`, `y` and `**options`, on each column of `y`. They share `max_time`."""

    @functools.wraps(engine)
    def run_on_targets(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(engine).bind(*args, **kwargs).arguments
        arguments |= arguments.pop("options", {})
        targets = split_targets(arguments["X"], arguments["y"])
        if not targets:
            return engine(*args, **kwargs)
        arguments = {
            name: list(each) if isinstance(each, Iterator) else each for name, each in arguments.items()
        }
        clock, compile_seconds = Clock(arguments.get("max_time")), 0.0
        results: dict[str, Any] = {}
        for name, column in targets.items():
            selected = select_target_options(arguments, name, list(targets)) | {"y": column}
            if isinstance(selected.get("resume"), MultiTargetResult):
                selected["resume"] = selected["resume"].get(name)
            max_time = clock.get_remaining_seconds(-compile_seconds) / (len(targets) - len(results))
            if arguments.get("max_time"):
                selected["max_time"] = max_time
            start_time = time.time()
            with watch_compilation(announce=False) as listener:
                results[name] = engine(**selected)
            if listener.has_compiled:  # as with one target, compilation does not count towards max_time
                compile_seconds += max(time.time() - start_time - max_time, 0.0)
        return MultiTargetResult(results) if len(results) > 1 else results[name]

    return run_on_targets  # type: ignore[return-value]
