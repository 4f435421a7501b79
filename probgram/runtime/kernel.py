"""The objects that `compilation`'s decorators return: Numba functions that Python and other kernels call.

Numba copies a callee into each of its callers, and optimises it again there, at every level of a call
chain. A `SeparateKernel` is instead compiled once, as a C callback, and its callers load its address from
a global symbol. Their machine code holds only the symbol's name, so Numba can still cache it.
"""

import contextlib
import ctypes
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
from llvmlite import binding, ir
from numba import extending, types

from probgram.runtime.kernel_types import infer_signature

_config: Any = numba.config
_njit: Any = numba.njit  # its type stub omits the options that turn wrappers off
_config_lock = threading.RLock()
_separate_kernels: list[SeparateKernel] = []  # in the order of their definitions


class Kernel:
    """Creates its dispatchers at first use, since a run calls only some of the kernels that it imports."""

    def __init__(self, function: Any, options: dict[str, Any], cache_directory: Path | None) -> None:
        functools.update_wrapper(self, function)
        self.py_func = function
        self._options = options
        self._cache_directory = cache_directory

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            arguments = inspect.signature(self.py_func).bind(*arguments, **keywords).args
        return self._python_dispatcher(*arguments)

    def __reduce__(self) -> str:
        return str(self.py_func.__qualname__)

    @functools.cached_property
    def _python_dispatcher(self) -> Any:
        for kernel in list_separate_kernels(self):
            kernel.bind_symbol()
        entry_point = self._make_entry_point()
        with _use_cache_directory(self._cache_directory) as cache:
            return _njit(entry_point, cache=cache, nogil=True, no_cfunc_wrapper=True, **self._options)

    def _make_entry_point(self) -> Any:
        return self.py_func


class SeparateKernel(Kernel):
    """A call whose argument types differ from the annotations is compiled like that of a `LinkedKernel`."""

    def __init__(self, function: Any, options: Any, cache_directory: Path | None) -> None:
        super().__init__(function, options, cache_directory)
        self._signature = infer_signature(function)
        self._callback: Any = None
        self._address = ctypes.c_void_p()
        self._symbol = f"{function.__module__}.{function.__qualname__}.address"
        binding.add_symbol(self._symbol, ctypes.addressof(self._address))
        extending.type_callable(self)(self._make_typer)
        extending.lower_builtin(self, *self._signature.args)(self._lower_call)
        extending.overload(self, jit_options=options, strict=False)(self._select_fallback)
        _separate_kernels.append(self)

    @property
    def is_bound(self) -> bool:
        return self._address.value is not None

    def bind_symbol(self) -> None:
        """Compile the callback, or load it from the cache, and store its address for the callers."""
        with _use_cache_directory(self._cache_directory and self._cache_directory / "callbacks") as cache:
            if self._callback is None:
                self._callback = numba.cfunc(self._signature, cache=cache, **self._options)(self.py_func)
            self._address.value = self._callback.address

    def _make_entry_point(self) -> Any:
        def call_kernel(*arguments: Any) -> Any:
            return self(*arguments)

        # Numba derives the names of cache files and of symbols from it, so it must be unique.
        call_kernel.__qualname__ = f"{self.py_func.__module__}.{self.py_func.__qualname__}.call_kernel"
        return call_kernel

    def _matches_signature(self, argument_types: tuple[Any, ...]) -> bool:
        return tuple(map(types.unliteral, argument_types)) == tuple(self._signature.args)

    def _make_typer(self, _: Any) -> Callable[..., Any]:
        @functools.wraps(self.py_func)  # Numba reads the parameters' names
        def type_call(*argument_types: Any) -> Any:
            return self._signature if self._matches_signature(argument_types) else None

        return type_call

    def _select_fallback(self, *argument_types: Any) -> Any:
        return None if self._matches_signature(argument_types) else self.py_func

    def _lower_call(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        argument_types = [context.get_value_type(argument_type) for argument_type in signature.args]
        function_type = ir.FunctionType(context.get_value_type(signature.return_type), argument_types)
        address = builder.module.globals.get(self._symbol)
        if address is None:
            address = ir.GlobalVariable(builder.module, function_type.as_pointer(), self._symbol)
        return builder.call(builder.load(address), arguments)


class LinkedKernel(Kernel):
    """A kernel whose code is copied into its callers, where LLVM may inline it."""

    @functools.cached_property
    def callee_dispatcher(self) -> Any:
        """The dispatcher that other kernels call. It needs no cache, as they contain its code."""
        return _njit(self.py_func, no_cpython_wrapper=True, no_cfunc_wrapper=True, **self._options)


@extending.typeof_impl.register(LinkedKernel)
def _get_kernel_type(kernel: LinkedKernel, _: Any) -> Any:
    return numba.typeof(kernel.callee_dispatcher)


def list_unbound_kernels() -> list[SeparateKernel]:
    """List the imported separate kernels that are not yet loaded, in the order in which a call binds them."""
    return [kernel for kernel in _separate_kernels if not kernel.is_bound]


def list_separate_kernels(kernel: Kernel) -> list[SeparateKernel]:
    """List the separate kernels among `kernel` and its direct and indirect callees."""
    reachable = [kernel]
    for caller in reachable:
        for callee in _find_callees(caller.py_func):
            if callee not in reachable:
                reachable.append(callee)
    return [callee for callee in _separate_kernels if callee in reachable]


def _find_callees(function: Any) -> list[Kernel]:
    """Find the kernels that `function` names, as globals or as attributes of a global module."""
    names = _list_names(function.__code__)
    values = [function.__globals__.get(name) for name in names]
    values += [vars(value).get(name) for value in values if isinstance(value, ModuleType) for name in names]
    return [value for value in values if isinstance(value, Kernel)]


def _list_names(code: CodeType) -> list[str]:
    inner_codes = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner_code in inner_codes for name in _list_names(inner_code))]


def get_configured_cache_root() -> str:
    with _config_lock:
        return str(_config.CACHE_DIR)


@contextlib.contextmanager
def _use_cache_directory(directory: Path | None) -> Iterator[bool]:
    """Yield whether there is a cache. Numba reads its directory only while it creates a function."""
    with _config_lock:
        configured_root = _config.CACHE_DIR
        _config.CACHE_DIR = str(directory or configured_root)
        try:
            yield directory is not None
        finally:
            _config.CACHE_DIR = configured_root
