import runpy

from probgram.runtime.value_cache import load_cached_value


def test_value_is_computed_again_only_when_its_source_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    source, calls = tmp_path / "source.py", []
    for value in (1, 1, 2):
        source.write_text(f"def compute():\n    calls.append({value})\n    return [{value}]\n")
        compute = runpy.run_path(str(source), {"calls": calls})["compute"]
        assert load_cached_value("value", compute, ["expression"]) == [value]
    assert calls == [1, 2]
    assert len(list(tmp_path.rglob("*.pickle"))) == 1
