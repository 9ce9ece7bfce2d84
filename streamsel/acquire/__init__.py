"""Per-case feature acquisition: which columns are worth paying for, one at a time."""

import importlib
from typing import TYPE_CHECKING, Any

from streamsel.acquire.fitting import fit
from streamsel.acquire.policy import Policy, load
from streamsel.acquire.serving.batch import Result
from streamsel.acquire.serving.case import Case

if TYPE_CHECKING:
    from streamsel.acquire import methods

__all__ = ["Case", "Policy", "Result", "fit", "load", "methods"]


def __getattr__(name: str) -> Any:
    if name == "methods":  # It imports torch, which a served policy does without.
        return importlib.import_module(f"{__name__}.methods")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
