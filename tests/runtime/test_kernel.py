"""Separate kernels against their Python functions, and their cache across processes."""

import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from probgram.data.columns import Floats
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import Vector

TOY_MODULE = """
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel

@compile_separate_kernel
def add_one(value: int) -> int:
    return value + 1

@compile_kernel
def double_value(value):
    return 2 * value

@compile_kernel
def negate_value(value):
    return -value
"""
PARALLEL_PROGRAM = """
import time
import toy
from probgram.runtime.compilation import watch_compilation

loaders = [lambda: toy.negate_value(1)]
with watch_compilation(announce=False, in_parallel=True, background_loaders=loaders) as listener:
    toy.double_value(1)
    while not listener.pool.is_ready:
        time.sleep(0.01)
assert listener.pool.is_closed and not toy.add_one.is_bound
with watch_compilation(announce=False) as listener:
    toy.add_one.bind_symbol()
    toy.negate_value(1)
assert not listener.has_compiled
assert toy.add_one(1) == 2
"""


class ScaledValues(NamedTuple):
    values: Vector
    has_changed: bool


@compile_separate_kernel
def scale_values(values: Vector, factor: int) -> ScaledValues:
    scaled = np.empty(len(values))
    for i in range(len(values)):
        scaled[i] = factor * values[i]
    return ScaledValues(scaled, factor != 1)


@compile_kernel
def triple_values(values):
    return scale_values(values, 3)


@pytest.mark.parametrize("stride", [1, 2], ids=["annotated type", "other type"])
def test_separate_kernel_matches_its_python_function(stride):
    values = np.arange(6.0)[::stride]
    reference_count = sys.getrefcount(values)
    expected = scale_values.py_func(values, 3)
    for actual in triple_values(values), scale_values(values, factor=3):
        assert actual.values.tolist() == expected.values.tolist()
        assert actual.has_changed
    assert sys.getrefcount(values) == reference_count


def test_annotation_without_dimensions_is_rejected():
    def sum_values(values: Floats) -> float:
        return values.sum()

    with pytest.raises(TypeError, match="does not determine a Numba type"):
        compile_separate_kernel(sum_values)


def test_worker_compiles_separate_kernel_into_cache(tmp_path):
    (tmp_path / "toy.py").write_text(TOY_MODULE)
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
    }
    subprocess.run([sys.executable, "-c", PARALLEL_PROGRAM], env=environment, check=True, timeout=120)
