"""Compiles and caches Numba kernels, and reports when compilation happens.

A kernel's machine code includes its callees and the constants that it reads, but Numba's cache watches
only the kernel's own file. So each module's cache directory is named by a checksum of all three. The
checksum is computed at the module's first kernel: define constants above it.
"""

import contextlib
import enum
import functools
import gc
import numbers
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import event  # the documented path of Numba's Event API

from probgram.runtime.caches import prepare_version_directory
from probgram.runtime.kernel import (
    Kernel,
    LinkedKernel,
    SeparateKernel,
    get_configured_cache_root,
    list_unbound_kernels,
)
lazy from probgram.runtime.pool import Pool

type Loaders = Sequence[Callable[[], object]]

_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
# Not fastmath=True, which would also assume that no value is NaN or infinite.
_REORDERING_FLAGS = ("reassoc", "contract", "nsz")
_ORDERED_FLAGS = ("contract",)


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a cached Numba kernel whose sums may be reordered, so that its loops vectorise."""
    return _make_kernel(LinkedKernel, function, _REORDERING_FLAGS)


def compile_ordered_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a cached Numba kernel for arithmetic whose rounding depends on the order written."""
    return _make_kernel(LinkedKernel, function, _ORDERED_FLAGS)


def compile_separate_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compile_kernel`, for a large callee: it is compiled once, not again in each of its callers.

    Annotate it with `kernel_types`. It must not raise, as Numba only prints a C callback's exception.
    """
    return _make_kernel(SeparateKernel, function, _REORDERING_FLAGS)


def _make_kernel(kernel_class: type[Kernel], function: Any, fastmath_flags: tuple[str, ...]) -> Any:
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    directory = _prepare_cache_directory(sys.modules[function.__module__], get_configured_cache_root())
    return kernel_class(function, _JIT_OPTIONS | {"fastmath": set(fastmath_flags)}, directory)


@functools.cache
def _prepare_cache_directory(module: ModuleType, configured_root: str) -> Path | None:
    """Return the directory for the current version of `module`."""
    source = Path(str(module.__file__))
    return prepare_version_directory(source, source.stem, _compute_checksum(module), configured_root)


@functools.cache
def _compute_checksum(module: ModuleType) -> int:
    """Compute a checksum of everything that the machine code of the kernels in `module` depends on."""
    package_name = module.__name__.partition(".")[0]
    dependencies: dict[str, Any] = {}
    for name, value in _select_globals(module).items():
        if isinstance(value, ModuleType) and value.__name__.startswith(f"{package_name}."):
            dependencies |= {f"{name}.{key}": member for key, member in _select_globals(value).items()}
        elif not (isinstance(value, Kernel) and value.__module__ == module.__name__):
            dependencies[name] = value
    serialized = {name: _serialize_constant(value) for name, value in dependencies.items()}
    constants = {name: value for name, value in serialized.items() if value is not None}
    description = repr([_compute_compiler_checksum(), constants])
    return zlib.crc32(Path(str(module.__file__)).read_bytes() + description.encode())


@functools.cache
def _compute_compiler_checksum() -> int:
    """Compute a checksum of the modules that set the kernels' options and calling convention."""
    paths = [Path(__file__).with_stem(name) for name in ("compilation", "kernel", "kernel_types")]
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


def _select_globals(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def _serialize_constant(value: Any) -> object:
    """Return what Numba freezes of a global `value`, with a stable repr; None if it freezes nothing."""
    match value:
        case numbers.Number() | np.generic() | str() | bytes() | enum.Enum():
            return value
        case np.ndarray():
            return value.dtype, value.shape, value.tobytes()
        case tuple():
            return [_serialize_constant(type(value)), *map(_serialize_constant, value)]
        case enum.EnumType():
            return list(value)
        case type() if issubclass(value, tuple):
            return getattr(value, "_fields", None)
        case Kernel():
            return _compute_checksum(sys.modules[value.__module__])
    return None


class CompilationListener(event.Listener):
    def __init__(self, announce: bool, in_parallel: bool, background_loaders: Loaders) -> None:
        self._background_loaders = background_loaders
        self._announce = announce
        self._in_parallel = in_parallel
        self.pool: Pool | None = None
        self.has_compiled = False

    def on_start(self, _: event.Event) -> None:
        if self.has_compiled:
            return
        self.has_compiled = True
        if self._announce:
            print("Compiling for this machine. This happens once; later runs start at once.", file=sys.stderr)
        kernels = list_unbound_kernels()[::-1]  # reversed, so that the two processes duplicate little work
        if self._in_parallel and (kernels or self._background_loaders):
            self.pool = Pool(1, functools.partial(_fill_cache, self._background_loaders, kernels))

    on_end = on_start  # another thread may have started the compilation


def _fill_cache(loaders: Loaders, kernels: list[SeparateKernel]) -> None:
    gc.disable()  # the process is short-lived
    for load_kernels in loaders:
        load_kernels()
    for kernel in kernels:
        kernel.bind_symbol()


@contextlib.contextmanager
def watch_compilation(
    announce: bool, in_parallel: bool = False, background_loaders: Loaders = ()
) -> Iterator[CompilationListener]:
    """Record whether a kernel is compiled, rather than loaded from the cache, in this block.

    With `in_parallel`, the first compilation starts a process that fills the cache: it calls
    `background_loaders`, then compiles the separate kernels.
    """
    listener = CompilationListener(announce, in_parallel, background_loaders)
    with event.install_listener("numba:run_pass", listener):  # a C callback has no "numba:compile"
        try:
            yield listener
        finally:
            if listener.pool:
                listener.pool.close()
