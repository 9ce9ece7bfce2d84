"""The methods of `fit`. A name gives a method's defaults, and an object sets its options."""

from streamsel.acquire.agent import Method
from streamsel.acquire.dqn import JointDQN, QOnly, Separate
from streamsel.acquire.dwsc import DWSC
from streamsel.acquire.fixed import FixedOrder, FixedSubset
from streamsel.acquire.lookahead import Lookahead
from streamsel.acquire.mlp import MLP
from streamsel.acquire.ram import RAM, ModifiedRAM
from streamsel.data.storage import Json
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

METHODS: dict[str, type[Method]] = {
    kind.name: kind
    for kind in (
        Lookahead,
        JointDQN,
        Separate,
        QOnly,
        DWSC,
        RAM,
        ModifiedRAM,
        MLP,
        FixedSubset,
        FixedOrder,
    )
}


def method_named(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if method == "auto":
        return Lookahead()
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("method", method, ["auto", *METHODS])
    return METHODS[method]()


def restore_method(name: str, options: Json) -> Method:
    return METHODS[name](**options)
