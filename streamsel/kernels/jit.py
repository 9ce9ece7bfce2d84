"""Compiled kernels: cached on disk where that is possible, and free of the interpreter lock.

Numba takes longer to import than a model takes to load, so it is imported by the first call.
"""

import importlib
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar, cast, overload

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
_FAST = {"reassoc", "contract", "nsz", "arcp"}


class Deferred:
    """A function that is made when it is first needed."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    @cached_property
    def made(self) -> Any:
        return self._make()

    def __call__(self, *arguments: Any) -> Any:
        return self.made(*arguments)


def deferred(module: str, name: str) -> Any:
    """Something that kernels use, from a module that imports Numba."""
    return Deferred(lambda: getattr(importlib.import_module(module), name))


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, fastmath: bool) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, *, fastmath: bool = False) -> F | Callable[[F], F]:
    def defer(plain: F) -> F:
        return cast(F, Deferred(partial(_compiled, plain, fastmath)))

    return defer if function is None else defer(function)


def _compiled(plain: Any, fastmath: bool) -> Any:
    import numba

    # Numba looks up what a kernel calls among the module's globals, so those must be its own.
    for name in plain.__code__.co_names:
        if isinstance(callee := plain.__globals__.get(name), Deferred):
            plain.__globals__[name] = callee.made
    options = {"nogil": True, "error_model": "numpy", "fastmath": _FAST if fastmath else False}
    try:
        return numba.njit(cache=True, **options)(plain)
    except RuntimeError:  # No folder for the cache is writable.
        return numba.njit(**options)(plain)
