"""Parses the command line, runs a subcommand, and turns its errors into exit statuses."""

import argparse
import errno
import importlib
import io
import os
import shlex
import sys
from collections.abc import Sequence
from typing import NoReturn

from probgram.cli.output import check_output_options
from probgram.runtime.errors import InputError, ReportedError
from probgram.runtime.signals import EXIT_INTERRUPTED

EXIT_FAILURE = 1
EXIT_BAD_INPUT = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_BAD_INPUT, f"{self.prog}: {message}. See '{self.prog} --help'.\n")


def dispatch_command(commands: Sequence[str], arguments: Sequence[str]) -> int:
    parser = _build_parser(commands)
    if not arguments:
        parser.print_help()
        return EXIT_BAD_INPUT
    if arguments[0] not in commands and os.path.isfile(arguments[0]):
        path = shlex.quote(arguments[0])
        return _report_error(f"Name a command first. Try: probgram search {path}", EXIT_BAD_INPUT)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        check_output_options(options)
        options.run_command(options)
        sys.stdout.flush()
    except ReportedError as error:
        status = EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILURE
        return _report_error(error.command_line_message, status)
    except MemoryError:
        return _report_error("The memory ran out. Give fewer rows or columns.", EXIT_FAILURE)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python flushes again at exit
        if error.errno != errno.EPIPE:  # a reader such as `head` may close the pipe early
            return _report_error(f"Cannot write the output: {error.strerror}.", EXIT_FAILURE)
    return 0


def _build_parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="probgram", description="Turns a table into equations, each with its probability.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in commands:
        module = importlib.import_module(f"probgram.cli.{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)
    return parser


def _report_error(message: str, status: int) -> int:
    print(f"probgram: {message}", file=sys.stderr)
    return status
