"""The policy file: safetensors, with a sealed JSON header that also vouches for the tensors."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from streamsel.acquire.serving.agent import Agent
from streamsel.acquire.serving.frontier import Frontier
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import Tensors
from streamsel.acquire.serving.pool import Pool, frozen
from streamsel.acquire.serving.strategy import Provenance, Strategy, checksum
from streamsel.acquire.serving.synthetic import TENSOR
from streamsel.data.schema import Schema
from streamsel.data.storage import MAX_DOCUMENT_BYTES, Json, PathLike, atomic, seal, unseal
from streamsel.errors import StreamselError, require

KIND, VERSION = "policy", 3
_HEADER_KEY = "streamsel"
#: Makes the agent of a method's name and options, from its weights.
AgentBuilder = Callable[[str, Json, Tensors, Pool, Outcome], Agent]


def save(strategy: Strategy, path: PathLike) -> None:
    tensors = dict(strategy.tensors)
    body = {
        "method": {"name": strategy.method, "options": strategy.options},
        "outcome": asdict(strategy.outcome),
        "pool": strategy.pool.to_json(),
        "frontier": asdict(strategy.frontier),
        "provenance": {**vars(strategy.provenance), "schema": strategy.provenance.schema.to_json()},
        "tensors_sha256": checksum(tensors),
    }
    contents = require("safetensors.numpy", "serve").save(
        tensors, {_HEADER_KEY: seal(KIND, VERSION, body)}
    )
    with atomic(path) as scratch:
        scratch.write_bytes(contents)


def load(path: PathLike, build: AgentBuilder) -> Strategy:
    header, tensors = _read(path)
    _, body = unseal(header, KIND, VERSION, path)
    if body.get("tensors_sha256") != checksum(tensors):
        raise StreamselError(
            f"{path} was edited or damaged after it was saved: the checksum of its weights does "
            "not match. Restore the original file."
        )
    try:
        return _restore(body, tensors, build)
    except (KeyError, TypeError, IndexError, AttributeError, RuntimeError) as error:
        raise StreamselError(
            f"{path} is not a valid policy file: its parts do not fit together. Fit it again."
        ) from error


def _read(path: PathLike) -> tuple[str, Tensors]:
    try:
        if Path(path).stat().st_size > MAX_DOCUMENT_BYTES:
            raise StreamselError(f"{path} is over the limit of 1 GiB for a policy file.")
        contents = Path(path).read_bytes()
    except OSError as error:
        raise StreamselError(f"Cannot read {path}: {error.strerror or error}.") from error
    if contents[:1] == b"{" and contents[8:9] != b"{":
        unseal(contents, KIND, VERSION, path)  # Says what the file holds instead, such as a model.
    codec = require("safetensors.numpy", "serve")
    try:
        tensors = codec.load(contents)
    except (
        require("safetensors", "serve").SafetensorError,
        TypeError,
        KeyError,
        ValueError,
    ) as error:
        raise StreamselError(
            f"{path} is not a whole streamsel policy file: it is cut short, damaged, or not "
            "safetensors. Restore the original file."
        ) from error
    layout = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    return (layout.get("__metadata__") or {}).get(_HEADER_KEY, "{}"), tensors


def _restore(body: Json, tensors: Tensors, build: AgentBuilder) -> Strategy:
    method, options = body["method"]["name"], frozen(body["method"]["options"])
    pool, outcome = Pool.from_json(body["pool"]), Outcome(**frozen(body["outcome"]))
    agent = build(method, options, weights(tensors), pool, outcome)
    schema = Schema.from_json(body["provenance"]["schema"])
    provenance = Provenance(**{**frozen(body["provenance"]), "schema": schema})
    frontier = Frontier.from_json(body["frontier"])
    return Strategy(method, options, tensors, agent, pool, outcome, frontier, provenance)


def weights(tensors: Tensors) -> Tensors:
    """The agent's tensors, with those of format 1 brought up to date."""
    found = {name: tensor for name, tensor in tensors.items() if name != TENSOR}
    # Its curves are series in a basis.
    basis, series = (found.pop(f"predictor.embedding.{name}", None) for name in ("basis", "series"))
    if basis is not None and series is not None:
        found["predictor.embedding.curves"] = basis.astype(np.float64) @ series
    # Its predictor has no correction for subsets, which is one of zeros.
    k = len(found.get("predictor.prior", ()))
    if k and len(found["predictor.last.bias"]) == k + 1:
        for name in ("embedding.curves", "embedding.levels", "middle.weight"):
            found[f"predictor.{name}"] = np.insert(found[f"predictor.{name}"], [k] * k, 0, axis=-1)
        for name in ("predictor.last.weight", "predictor.last.bias"):
            found[name] = np.insert(found[name], 1, 0, axis=0)
    return found
