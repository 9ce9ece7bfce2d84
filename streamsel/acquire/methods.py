"""The methods of `fit`. A name gives a method's defaults, and an object sets its options."""

from typing import Any

from streamsel.acquire.baselines.dqn import JointDQN, QOnly, Separate
from streamsel.acquire.baselines.dwsc import DWSC
from streamsel.acquire.baselines.fixed import MLP, FixedOrder, FixedSubset
from streamsel.acquire.baselines.ram import RAM, ModifiedRAM
from streamsel.acquire.training.lookahead import Lookahead
from streamsel.acquire.training.method import Method
from streamsel.errors import unknown

__all__ = [
    "DWSC",
    "MLP",
    "RAM",
    "FixedOrder",
    "FixedSubset",
    "JointDQN",
    "Lookahead",
    "ModifiedRAM",
    "QOnly",
    "Separate",
]

METHODS: dict[str, type[Method[Any]]] = {globals()[kind].name: globals()[kind] for kind in __all__}


def method_named(method: str | Method[Any]) -> Method[Any]:
    if isinstance(method, Method):
        return method
    if method == "auto":
        return Lookahead()
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("method", method, ["auto", *METHODS])
    return METHODS[method]()
