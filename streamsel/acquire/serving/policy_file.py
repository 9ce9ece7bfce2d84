"""The policy file: safetensors, with a sealed JSON header that also vouches for the tensors."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from streamsel.acquire.serving.agent import Agent
from streamsel.acquire.serving.frontier import Frontier
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool, frozen
from streamsel.acquire.serving.strategy import Provenance, Strategy
from streamsel.data.schema import Schema
from streamsel.data.storage import MAX_DOCUMENT_BYTES, Json, PathLike, atomic, seal, unseal
from streamsel.errors import StreamselError

KIND, VERSION = "policy", 1
_HEADER_KEY = "streamsel"
AgentBuilder = Callable[[str, Json, Pool, Outcome], Agent]


def save(strategy: Strategy, path: PathLike) -> None:
    # The weights were trained in single precision, so nothing is lost.
    tensors = {
        name: (tensor.float() if tensor.is_floating_point() else tensor).contiguous()
        for name, tensor in strategy.agent.state_dict().items()
    }
    body = {
        "method": {"name": strategy.method, "options": strategy.options},
        "outcome": asdict(strategy.outcome),
        "pool": strategy.pool.to_json(),
        "frontier": asdict(strategy.frontier),
        "provenance": {**vars(strategy.provenance), "schema": strategy.provenance.schema.to_json()},
        "tensors_sha256": _digest(tensors),
    }
    contents = safetensors.torch.save(tensors, {_HEADER_KEY: seal(KIND, VERSION, body)})
    with atomic(path) as scratch:
        scratch.write_bytes(contents)


def load(path: PathLike, build: AgentBuilder) -> Strategy:
    header, tensors = _read(path)
    _, body = unseal(header, KIND, VERSION, path)
    if body.get("tensors_sha256") != _digest(tensors):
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


def _read(path: PathLike) -> tuple[str, dict[str, Tensor]]:
    try:
        if Path(path).stat().st_size > MAX_DOCUMENT_BYTES:
            raise StreamselError(f"{path} is over the limit of 1 GiB for a policy file.")
        contents = Path(path).read_bytes()
    except OSError as error:
        raise StreamselError(f"Cannot read {path}: {error.strerror or error}.") from error
    if contents[:1] == b"{" and contents[8:9] != b"{":
        unseal(contents, KIND, VERSION, path)  # Says what the file holds instead, such as a model.
    try:
        tensors = safetensors.torch.load(contents)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise StreamselError(
            f"{path} is not a whole streamsel policy file: it is cut short, damaged, or not "
            "safetensors. Restore the original file."
        ) from error
    layout = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    return (layout.get("__metadata__") or {}).get(_HEADER_KEY, "{}"), tensors


def _restore(body: Json, tensors: dict[str, Tensor], build: AgentBuilder) -> Strategy:
    method, options = body["method"]["name"], frozen(body["method"]["options"])
    pool, outcome = Pool.from_json(body["pool"]), Outcome(**frozen(body["outcome"]))
    agent = build(method, options, pool, outcome)
    agent.load_state_dict(tensors)
    schema = Schema.from_json(body["provenance"]["schema"])
    provenance = Provenance(**{**frozen(body["provenance"]), "schema": schema})
    frontier = Frontier.from_json(body["frontier"])
    return Strategy(method, options, agent, pool, outcome, frontier, provenance)


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
