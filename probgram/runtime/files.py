"""Atomic file writes, and the versioned JSON documents that hold saved results."""

import contextlib
import errno
import json
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

lazy import numpy as np

from probgram.runtime.errors import InputError
from probgram.runtime.memory import check_available_memory
from probgram.runtime.signals import intercept_interrupt

FilePath = str | os.PathLike[str]
FORMAT = "probgram"
VERSION = 3
MAX_DOCUMENT_BYTES = 2**30
# Roughly what Python takes for each list, dict, entry, float and half of a string.
_BYTES_BY_MARK = {b"[": 64, b"{": 64, b",": 8, b".": 24, b'"': 24}


def write_atomically(path: FilePath, content: str | bytes) -> None:
    """Replace the file in one step, so that a crash or a full disk leaves the old one intact."""
    encoded = content.encode() if isinstance(content, str) else content
    with _prepare_write(path) as (target, temporary):
        if temporary is None:
            target.write_bytes(encoded)
            return
        with temporary.open("wb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(encoded)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)


@contextlib.contextmanager
def reserve_output(path: FilePath) -> Iterator[None]:
    """Raise InputError unless `write_atomically` can write `path`.

    The file exists inside the block, so that `os.path.samefile` can compare it with others.
    """
    with _prepare_write(path) as (target, _), contextlib.ExitStack() as cleanup:
        if not target.exists():
            target.touch(exist_ok=False)
            cleanup.callback(target.unlink)
        yield


@contextlib.contextmanager
def _prepare_write(path: FilePath) -> Iterator[tuple[Path, Path | None]]:
    """Yield the file to write, and an empty temporary file beside it unless it is a pipe or a device."""
    target = Path(path).expanduser()
    try:
        if target.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if target.exists() and not target.is_file():
            yield target, None
            return
        target = Path(os.path.realpath(target))  # a symbolic link stays a link
        temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
        with intercept_interrupt():  # Ctrl-C must not skip the cleanup
            temporary.touch(exist_ok=False)
            try:
                yield target, temporary
            finally:
                temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def replace_non_finite(data: Any, encode: Callable[[float], str | None] = lambda _: None) -> Any:
    """Copy nested data, with `encode(number)` for each infinity and NaN, which JSON cannot represent."""
    match data:
        case float() if not math.isfinite(data):
            return encode(data)
        case Mapping():
            return {key: replace_non_finite(value, encode) for key, value in data.items()}
        case list() | tuple():
            return [replace_non_finite(value, encode) for value in data]
        case np.ndarray() | np.floating() if data.dtype.kind == "f" and not np.isfinite(data).all():
            return replace_non_finite(data.tolist(), encode)
    return data


def write_document(path: FilePath, kind: str, content: Mapping[str, Any]) -> None:
    """Save plain data, which may hold NumPy arrays and numbers, under the `kind` that `pg.load` looks up.

    Non-finite numbers become the strings "Infinity", "-Infinity" and "NaN". Readers convert each numeric
    field with `float` or NumPy, which accept these strings as well as the bare literals of earlier files.
    """
    content = replace_non_finite(content, json.dumps)
    document = {"format": FORMAT, "version": VERSION, "kind": kind, "content": content}
    text = json.dumps(document, allow_nan=False, default=lambda array: array.tolist()) + "\n"
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"The result and its data are over the limit of {MAX_DOCUMENT_BYTES >> 30} GB for a saved file."
            " Fit a sample of the rows, or keep the equation's code()."
        )
    write_atomically(path, text)


def read_document(path: FilePath) -> tuple[str, int, dict[str, Any]]:
    """Return the kind, the format version and the content that `write_document` saved."""
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{path} is larger than {MAX_DOCUMENT_BYTES >> 30} GB, the limit for a saved result."
            )
        raw = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    check_available_memory(len(raw) + sum(size * raw.count(mark) for mark, size in _BYTES_BY_MARK.items()))
    try:
        document = json.loads(raw)
    except ValueError, RecursionError:
        document = None
    match document:
        case {"format": "probgram", "version": int(version)} if version > VERSION:
            raise InputError(f"{path} was saved by a later version of probgram. Upgrade to open it.")
        case {"format": "probgram", "version": int(version), "kind": str(kind), "content": dict(content)}:
            return kind, version, content
    raise InputError(f"{path} is not a result saved by probgram, or it is damaged. Give a file from --save.")
