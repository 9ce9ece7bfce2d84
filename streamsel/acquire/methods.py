"""The methods of `fit`. A name gives a method's defaults, and an object sets its options."""

from typing import Any

from streamsel.acquire.baselines.dqn import JointDQN, QOnly, Separate
from streamsel.acquire.baselines.dwsc import DWSC
from streamsel.acquire.baselines.fixed import FixedOrder, FixedSubset
from streamsel.acquire.baselines.mlp import MLP
from streamsel.acquire.baselines.ram import RAM, ModifiedRAM
from streamsel.acquire.baselines.served import ServedAgent
from streamsel.acquire.serving.agent import Agent
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import Tensors
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.lookahead import Lookahead
from streamsel.acquire.training.method import Method, seeded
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

METHODS: dict[str, type[Method[Any]]] = {globals()[kind].name: globals()[kind] for kind in __all__}


def method_named(method: str | Method[Any]) -> Method[Any]:
    if isinstance(method, Method):
        return method
    if method == "auto":
        return Lookahead()
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("method", method, ["auto", *METHODS])
    return METHODS[method]()


def restore_agent(
    name: str, options: Json, weights: Tensors, pool: Pool, outcome: Outcome
) -> Agent:
    """A stored agent. Format 1 had no `slopes`, and format 2 had an option `corrected`."""
    kind = METHODS[name]
    given = {"slopes": False, **options}
    method = kind(**{option: value for option, value in given.items() if hasattr(kind, option)})
    with seeded(0):
        return ServedAgent(method.build(pool, outcome), weights)
