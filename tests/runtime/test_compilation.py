import importlib
import sys

import numba
import pytest

from probgram.runtime import compilation

IMPORTS = f"from {compilation.__name__} import compile_kernel, compile_separate_kernel\n"
SOURCES = {
    "imported": "ONES = 1\nUNUSED = 1\n",
    "attributes": "TENS = (10,)\n",
    "indirect": "import numpy as np\nHUNDREDS = np.array([100])\n",
    "callee": IMPORTS
    + "from toy.indirect import HUNDREDS\n"
    + "@compile_separate_kernel\ndef get_offset() -> int:\n    return HUNDREDS[0] + 1000\n",
    "caller": IMPORTS
    + "from toy import attributes\nfrom toy.callee import get_offset\nfrom toy.imported import ONES\n"
    + "@compile_kernel\ndef compute_sum():\n    return ONES + attributes.TENS[0] + get_offset()\n",
}


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Import a toy package afresh and call its kernel. Return the result and whether it was compiled."""
    (tmp_path / "toy").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def run():
        with compilation.watch_compilation(announce=False) as listener:
            result = importlib.import_module("toy.caller").compute_sum()
        for name in ["toy", *(f"toy.{name}" for name in SOURCES)]:
            del sys.modules[name]
        return result, listener.has_compiled

    return run


def test_kernel_is_compiled_again_only_when_a_dependency_changes(run_kernel, tmp_path):
    assert run_kernel() == (1111, True)
    for name, old, new, expected in [
        ("imported", "UNUSED = 1", "UNUSED = 2", (1111, False)),
        ("imported", "ONES = 1", "ONES = 2", (1112, True)),
        ("attributes", "10", "20", (1122, True)),
        ("indirect", "100", "200", (1222, True)),
        ("callee", "1000", "2000", (2222, True)),
    ]:
        path = tmp_path / "toy" / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))
        assert run_kernel() == expected, name
    assert len(list((tmp_path / "cache").rglob("*.nbc"))) == 2  # stale versions are deleted
    assert str(tmp_path / "cache") == numba.config.CACHE_DIR
