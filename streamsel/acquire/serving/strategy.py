"""All that a fitted policy knows: its agent, its frontier, and its origin."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamsel.acquire.serving.environment import Agent, Environment, Tensors
from streamsel.acquire.serving.frontier import Frontier, Plan
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.data.schema import Schema
from streamsel.data.storage import Json


@dataclass(frozen=True)
class Provenance:
    """What a policy was fitted on. `paths` are the commonest, with their held-out shares."""

    target: str
    missing: str
    schema: Schema
    key: str | None = None
    other_columns: tuple[str, ...] = ()
    n_rows: int = 0
    n_held_out: int = 0
    notes: tuple[str, ...] = ()
    paths: tuple[tuple[tuple[str, ...], float], ...] = ()
    usage: tuple[float, ...] = ()
    #: The columns that every case arrives with.
    known: tuple[str, ...] = ()
    #: Whether a run's lots follow its keys. In format 1 they go by position.
    lots_by_key: bool = False
    #: At the default budget: the first questions as a tree, and mean predictions beside outcomes.
    questions: tuple[Json, ...] = ()
    calibration: tuple[Json, ...] = ()


@dataclass(frozen=True, eq=False)
class Strategy:
    """`tensors` are as the file holds them, and `agent` is made from them."""

    method: str
    options: Json
    tensors: Tensors
    agent: Agent
    pool: Pool
    outcome: Outcome
    frontier: Frontier
    provenance: Provenance
    #: The plans that were worked out for other prices.
    plans: dict[Any, Plan] = field(default_factory=dict)

    @cached_property
    def environment(self) -> Environment:
        return Environment(self.pool)

    @cached_property
    def fingerprint(self) -> str:
        """The same for a policy and for its file, and for no other policy."""
        prices, outcome = [(p.cost, p.group, p.group_cost) for p in self.pool.prices], self.outcome
        facts = [self.pool.columns, prices, outcome.classes, outcome.error_costs]
        return hashlib.sha256(json.dumps([checksum(self.tensors), facts]).encode()).hexdigest()


def checksum(tensors: Tensors) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        # Files name a type as torch does.
        digest.update(f"{name} torch.{tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(np.ascontiguousarray(tensor).tobytes())
    return digest.hexdigest()


def frozen(value: Any) -> Any:
    """Parsed JSON, with tuples for its lists."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value
