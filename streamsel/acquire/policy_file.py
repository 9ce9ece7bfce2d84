"""A policy's file, and the migration of its earlier formats."""

import json
from dataclasses import asdict

import numpy as np

from streamsel.acquire.serving.budget import SUMMARY
from streamsel.acquire.serving.costs import Price
from streamsel.acquire.serving.environment import Agent, Tensors
from streamsel.acquire.serving.frontier import Frontier, Point
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import METHOD, Planner
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import LabelScale, NumberScale
from streamsel.acquire.serving.strategy import Provenance, Strategy, checksum, frozen
from streamsel.data.schema import Schema
from streamsel.data.storage import Json, PathLike, atomic, read_bytes, seal, unseal
from streamsel.errors import StreamselError, require
from streamsel.features.expressions.expression import Expression

KIND, VERSION = "policy", 3
_HEADER_KEY = "streamsel"


def write_strategy(strategy: Strategy, path: PathLike) -> None:
    """As safetensors, with a sealed JSON header that also vouches for the tensors."""
    tensors, pool, provenance = dict(strategy.tensors), strategy.pool, strategy.provenance
    body = {
        "method": {"name": strategy.method, "options": strategy.options},
        "outcome": asdict(strategy.outcome),
        "pool": {
            "schema": pool.schema.to_json(),
            "prices": [asdict(price) for price in pool.prices],
            "terms": [term.to_json() for term in pool.terms],
            "scales": [asdict(scale) for scale in pool.scales],
        },
        "frontier": asdict(strategy.frontier),
        "provenance": {**vars(provenance), "schema": provenance.schema.to_json()},
        "tensors_sha256": checksum(tensors),
    }
    header = {_HEADER_KEY: seal(KIND, VERSION, body)}
    with atomic(path) as scratch:
        scratch.write_bytes(require("safetensors.numpy", "serve").save(tensors, header))


def read_strategy(path: PathLike) -> Strategy:
    contents, codec = read_bytes(path, KIND), require("safetensors.numpy", "serve")
    if contents[:1] == b"{" and contents[8:9] != b"{":
        unseal(contents, KIND, VERSION, path)  # Says what the file holds instead, such as a model.
    damage = require("safetensors", "serve").SafetensorError, TypeError, KeyError, ValueError
    try:
        tensors = codec.load(contents)
    except damage as error:
        raise StreamselError(
            f"{path} is not a whole streamsel policy file: it is cut short, damaged, or not "
            "safetensors. Restore the original file."
        ) from error
    layout = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    _, body = unseal((layout.get("__metadata__") or {}).get(_HEADER_KEY, "{}"), KIND, VERSION, path)
    if body.get("tensors_sha256") != checksum(tensors):
        raise StreamselError(
            f"{path} was edited or damaged after it was saved: the checksum of its weights does "
            "not match. Restore the original file."
        )
    try:
        return _restore(body, tensors)
    except (KeyError, TypeError, IndexError, AttributeError, RuntimeError) as error:
        raise StreamselError(
            f"{path} is not a valid policy file: its parts do not fit together. Fit it again."
        ) from error


def _restore(body: Json, tensors: Tensors) -> Strategy:
    parts, saved = frozen(body), body["pool"]
    pool = Pool(
        Schema.from_json(saved["schema"]),
        tuple(Price(**frozen(price)) for price in saved["prices"]),
        tuple(Expression.from_json(term) for term in saved["terms"]),
        tuple((NumberScale if "knots" in s else LabelScale)(**frozen(s)) for s in saved["scales"]),
    )
    for part in ("points", "fixed"):
        parts["frontier"][part] = tuple(Point(**p) for p in parts["frontier"].get(part, ()))
    parts["provenance"]["schema"] = Schema.from_json(body["provenance"]["schema"])
    frontier, provenance = Frontier(**parts["frontier"]), Provenance(**parts["provenance"])
    name, options = parts["method"]["name"], parts["method"]["options"]
    outcome = Outcome(**parts["outcome"])
    if name == METHOD:
        agent: Agent = Planner(weights(tensors), pool, outcome)
    else:
        from streamsel.acquire.methods import METHODS

        # Format 1 had no `slopes`, and format 2 had an option `corrected`.
        kind, given = METHODS[name], {"slopes": False, **options}
        method = kind(**{option: value for option, value in given.items() if hasattr(kind, option)})
        agent = method.serve(weights(tensors), pool, outcome)
    return Strategy(name, options, tensors, agent, pool, outcome, frontier, provenance)


def weights(tensors: Tensors) -> Tensors:
    """The agent's tensors, with those of format 1 brought up to date."""
    found = {name: tensor for name, tensor in tensors.items() if name != SUMMARY}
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
