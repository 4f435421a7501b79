"""Keeps values that depend on no data, and are slow to compute, in the cache beside the kernels."""

import contextlib
import pickle
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from probgram.runtime.caches import prepare_version_directory, write_cache_file
from probgram.runtime.kernel import get_configured_cache_root


def load_cached_value[Value](name: str, compute: Callable[[], Value], packages: Iterable[str]) -> Value:
    """Return `compute()`, from an earlier process if possible.

    The value may depend only on `name`, on the file that defines `compute`, and on these subpackages.
    """
    source = Path(compute.__code__.co_filename)
    package_root = Path(__file__).parents[1]
    checksum = zlib.crc32(source.read_bytes())
    for path in sorted(path for package in packages for path in (package_root / package).rglob("*.py")):
        checksum = zlib.crc32(path.read_bytes(), checksum)
    directory = prepare_version_directory(source, name, checksum, get_configured_cache_root())
    if directory is None:
        return compute()
    with contextlib.suppress(OSError):
        return pickle.loads((directory / "value.pickle").read_bytes())
    value = compute()
    write_cache_file(directory / "value.pickle", pickle.dumps(value))
    return value
