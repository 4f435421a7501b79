"""The `probgram` command. Each subcommand is a module with `add_arguments` and `run_command`.

Their heavy imports are lazy, so that `--help` is fast.
"""

import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence

from probgram.runtime.signals import exit_immediately
lazy from probgram.cli.dispatch import dispatch_command
lazy from probgram.runtime.timeout import BACKGROUND_THREAD_PREFIX

GC_THRESHOLD = 200_000  # allocations; the default runs many useless collections during the imports
COMMANDS = ["search", "rank", "sample", "fit", "compare", "ode", "polynomial", "predict", "report"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. With no `arguments`, it owns the process."""
    if arguments is not None:
        return dispatch_command(COMMANDS, arguments)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores Ctrl-C
        signal.signal(signal.SIGINT, exit_immediately)
    gc.set_threshold(GC_THRESHOLD)
    status = dispatch_command(COMMANDS, sys.argv[1:])
    gc.freeze()  # skips the garbage collection at exit
    if any(thread.name.startswith(BACKGROUND_THREAD_PREFIX) for thread in threading.enumerate()):
        os._exit(status)  # Python would wait for an abandoned fit
    return status
