"""The command as a subprocess, with real signals and write failures."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import probgram as pg
from probgram.cli import main

COMMAND = [sys.executable, "-m", "probgram"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A table that follows no short law, so that a search runs long, and a previously saved file."""
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).uniform(1, 5, (2, 300))
    rows = np.column_stack([a, b, np.sin(a * b) * np.hypot(a - 3, b - 2) + np.maximum(a, b)])
    np.savetxt("data.csv", rows, delimiter=",", header="a,b,y", comments="")
    (tmp_path / "run.json").write_text("earlier")


@pytest.fixture
def search():
    """A long search in a process group of its own, at the moment when it has started its workers."""
    arguments = ["search", "data.csv", "--max-time=600", "--jobs=2", "--save=run.json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([*COMMAND, *arguments], start_new_session=True, **pipes) as process:
        while len(find_workers(process)) < 2:
            assert process.poll() is None
            time.sleep(0.1)
        yield process
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def find_workers(process):
    workers = []
    for child in process.children():
        with contextlib.suppress(psutil.NoSuchProcess):  # the compiling child may have just exited
            if "probgram.runtime.worker_process" in child.cmdline():
                workers.append(child)
    return workers


def select_error_lines(errors):
    return [line for line in errors.splitlines() if not line.startswith("Compiling")]


@pytest.mark.parametrize("send_signal", [os.killpg, os.kill], ids=["terminal", "parent alone"])
def test_ctrl_c_prints_and_saves_the_result_and_kills_the_workers(search, send_signal):
    workers = find_workers(search)
    send_signal(search.pid, signal.SIGINT)
    output, errors = search.communicate(timeout=120)
    assert (search.returncode, select_error_lines(errors)) == (0, [])
    assert "interrupted" in output and pg.load("run.json").best.form in output
    assert not any(worker.is_running() for worker in workers)


def test_command_does_not_wait_for_an_abandoned_fit():
    program = """
import contextlib, sys, threading
from probgram.cli import main
from probgram.runtime.deadline import Deadline, DeadlineExceeded
from probgram.runtime.timeout import call_with_deadline
with contextlib.suppress(DeadlineExceeded):
    call_with_deadline(Deadline().limit_duration(0.5), threading.Event().wait)
sys.exit(main())
"""
    command = [sys.executable, "-c", program, "search", "data.csv", "--max-size=3", "--save=run.json"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (process.returncode, select_error_lines(process.stderr)) == (0, [])
    assert pg.load("run.json").best.form in process.stdout


def test_killed_worker_prints_one_line_and_keeps_the_previous_file(search, tmp_path):
    find_workers(search)[0].kill()
    _, errors = search.communicate(timeout=120)
    (line,) = select_error_lines(errors)
    assert search.returncode == 1 and "was killed" in line and "--jobs 1" in line
    assert (tmp_path / "run.json").read_text() == "earlier"


def test_workers_exit_when_the_command_is_killed(search):
    search.kill()
    search.communicate(timeout=120)  # returns only when no process holds the pipes
    assert search.returncode == -signal.SIGKILL


def test_full_disk_during_save_prints_one_line_and_keeps_the_previous_file(tmp_path, capsys):
    arguments = ["fit", "k*a", "data.csv"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert main(arguments) == 0  # so that no kernel is being cached below
    capsys.readouterr()
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        status = main([*arguments, "--save=run.json"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    output, errors = capsys.readouterr()
    assert (status, errors) == (2, "probgram: Cannot write run.json: File too large.\n")
    assert "y = k*a" in output
    assert sorted(os.listdir()) == ["data.csv", "run.json"]
    assert (tmp_path / "run.json").read_text() == "earlier"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_disk_on_stdout_prints_one_line_and_still_saves():
    with open("/dev/full", "w") as full:
        command = [*COMMAND, "fit", "k*a", "data.csv", "--save=run.json"]
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1
    assert select_error_lines(process.stderr) == [
        "probgram: Cannot write the output: No space left on device."
    ]
    assert pg.load("run.json").form == "k*a"


@pytest.mark.parametrize("module", ["argparse", "numpy"])
def test_ctrl_c_ends_the_command_during_an_import_that_discards_exceptions(module):
    program = f"""
import contextlib, signal, sys
from probgram.cli import main
class InterruptingFinder:
    def find_spec(self, name, path, target):
        if name == {module!r}:
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, InterruptingFinder())
sys.exit(main())
"""
    command = [sys.executable, "-c", program, "fit", "k*a", "data.csv"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (130, "", "")


@pytest.mark.parametrize("read_only_path", ["output", "output/run.json"])
def test_read_only_output_is_rejected_before_the_run(tmp_path, read_only_path):
    (tmp_path / "output").mkdir()
    (tmp_path / "output/run.json").write_text("earlier")
    (tmp_path / read_only_path).chmod(0o555)
    # Permissions apply to root only without this capability.
    drop_capability = ["setpriv", "--bounding-set", "-dac_override", "--inh-caps", "-dac_override"]
    command = [*COMMAND, "fit", "k*a", "data.csv", "--save=output/run.json"]
    if os.geteuid() == 0:
        command = drop_capability + command
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (2, "")
    assert process.stderr == "probgram: Cannot write output/run.json: Permission denied.\n"
