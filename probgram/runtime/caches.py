"""Locates cache directories, also where the installation and the home directory are read-only."""

import contextlib
import logging
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from probgram.runtime.errors import InputError
from probgram.runtime.files import write_atomically


def prepare_version_directory(source: Path, name: str, checksum: int, configured_root: str) -> Path | None:
    """Return the directory for version `checksum` of the cache `name` of `source`, and delete the others."""
    root = find_cache_root(source, configured_root)
    if root is None:
        return None
    # Installations may share a root, and must not delete each other's files.
    parent_directory = root / f"{name}-{zlib.crc32(bytes(source)):x}"
    current_directory = parent_directory / f"{checksum:x}"
    for stale_directory in set(parent_directory.glob("*")) - {current_directory}:
        shutil.rmtree(stale_directory, ignore_errors=True)
    return current_directory


def write_cache_file(path: Path, content: bytes) -> None:
    """Write `path` if possible. A failure costs only the time to compute `content` again."""
    with contextlib.suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)


def find_cache_root(source: Path, configured_root: str) -> Path | None:
    """Return the first writable directory for the compiled code of the file `source`, if there is one."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots = [Path(configured_root, "probgram")] if configured_root else []
    roots.append(source.parent / "__pycache__")
    if os.path.isabs(user_cache):  # "~" stays unexpanded for a user with no home directory
        roots.append(Path(user_cache, "probgram"))
    for root in roots:
        with contextlib.suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
            return root
    return make_private_directory()


def make_private_directory() -> Path | None:
    """Return a temporary directory that no other user can write or replace, as a cache holds code to run."""
    if os.name != "posix":
        return None
    user_id = os.geteuid()
    try:
        directory = Path(tempfile.gettempdir()).resolve() / f"probgram-{user_id}"
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.lstat()
        parent_statuses = [parent.stat() for parent in directory.parents]
    except OSError:
        return None
    is_private = stat.S_ISDIR(status.st_mode) and status.st_uid == user_id and not status.st_mode & 0o077
    has_trusted_parents = all(
        parent.st_uid in (0, user_id) and (parent.st_mode & stat.S_ISVTX or not parent.st_mode & 0o022)
        for parent in parent_statuses
    )
    return directory if is_private and has_trusted_parents else None


@contextlib.contextmanager
def silence_matplotlib() -> Iterator[None]:
    """Suppress the warnings about its font cache that Matplotlib logs when it is imported."""
    logger = logging.getLogger("matplotlib")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
