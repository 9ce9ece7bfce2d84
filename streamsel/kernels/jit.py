"""Compiled kernels: cached on disk where that is possible, and free of the interpreter lock."""

from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
_FAST = {"reassoc", "contract", "nsz", "arcp"}


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, fastmath: bool) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, *, fastmath: bool = False) -> F | Callable[[F], F]:
    def compile_lazily(plain: F) -> F:
        options = {"nogil": True, "error_model": "numpy", "fastmath": _FAST if fastmath else False}
        try:
            return cast(F, numba.njit(cache=True, **options)(plain))
        except RuntimeError:  # No folder for the cache is writable.
            return cast(F, numba.njit(**options)(plain))

    return compile_lazily if function is None else compile_lazily(function)
