"""`fit`: from a table to a policy."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from streamsel.acquire.methods import method_named
from streamsel.acquire.policy import Policy
from streamsel.acquire.serving.agent import one_thread
from streamsel.acquire.serving.costs import read_costs
from streamsel.acquire.serving.environment import Environment, FullRows, encode_rows, queries_of
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool, view
from streamsel.acquire.serving.strategy import Provenance, Strategy
from streamsel.acquire.training import handoff
from streamsel.acquire.training.handoff import PoolRequest
from streamsel.acquire.training.imputation import completed
from streamsel.acquire.training.measuring import measure
from streamsel.acquire.training.method import Lesson, Method, seeded
from streamsel.connectors import open_source
from streamsel.data.frame import Floats, Frame
from streamsel.data.progress import Progress, progress_display
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.errors import StreamselError, log, unknown, warn
from streamsel.inference.target import Target, encode_target
from streamsel.kernels.block import Indices

MISSING = ("result", "unavailable")
MIN_ROWS = 20
HELD_SHARE, MAX_HELD = 0.2, 5000
#: Training rows beyond this many values are left out: a fit would not get round to them.
MAX_CELLS = 20_000_000
#: Mean costs are measured on this many rows, and nulls are filled again until there are this many.
_COSTED_ROWS, _FILLED_ROWS = 3000, 12_000
_PATHS_KEPT = 12
_OTHER_COLUMNS_KEPT = 5000


def fit(
    data: Any,
    target: Any,
    *,
    pool: Any = None,
    costs: Any = None,
    method: str | Method[Any] = "auto",
    family: str = "auto",
    positive: object = None,
    missing: str = "result",
    drop: Iterable[str] = (),
    known: Iterable[str] = (),
    categorical: Iterable[str] = (),
    add_cheap: bool = True,
    names: Sequence[str] | None = None,
    key: str | None = None,
    device: str | torch.device = "cpu",
    progress: bool | Progress | None = None,
    seed: int = 0,
) -> Policy:
    """Learn which columns to ask for, case by case, to predict `target` at any budget.

    pool: a model, a list of models and column names, or None for every column.
    costs: a dict, or a table or file with `column`, `cost` and optionally `group` and
        `group_cost`. Without it each column costs 1.
    missing: "result" if a null is a paid answer, or "unavailable" if nobody ran the test.
    known: columns that every case arrives with. They join the pool, free.
    add_cheap: whether cheap priced columns join a pool that came from a model.
    """
    learner, hardware, request = method_named(method), _device(device), PoolRequest.of(pool)
    if missing not in MISSING:
        raise unknown("meaning of a missing value", missing, MISSING)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise StreamselError(f"seed is {seed!r}. Give a whole number, 0 or more.")
    source = _open(data, names, request)
    present = dict.fromkeys(source.names)
    target_name = handoff.named(target, present)[0] if isinstance(target, str) else None
    key = key or next((model.key for model in request.models if model.key in present), None)
    roles = _NamedColumns(
        target_name,
        key=None if key is None else handoff.named(key, present)[0],
        drop=handoff.named(drop, present),
        known=handoff.named(known, present),
        categorical=handoff.named(categorical, present),
    )
    prices = None if costs is None else read_costs(costs, present)
    notes: list[str] = []
    schema = _columns(source, request, roles, prices if add_cheap else None, notes)
    price_list = handoff.price_list(schema.names, prices, roles.known)

    values = target if target_name is None else source.read([target_name])[0]
    name = target_name or next((m.target for m in request.models if m.target), "y")
    encoded = _target(values, name, family, positive, request, source.n_rows)
    outcome = Outcome.of(encoded.family.name, encoded.classes, encoded.y)
    learner.check(outcome)

    rng = np.random.default_rng(seed)
    terms = request.terms(schema.names)
    order, n_held = _split(encoded, MAX_CELLS // (len(schema.names) + len(terms)), rng, notes)
    table = source.read(schema.names)
    _check_values(table, schema)
    frame = Frame(table.take(np.flatnonzero(encoded.kept)[order]))
    inputs = Pool.fit(frame, schema, price_list, terms)
    for note in notes:
        log.info(note)
    keys = () if roles.key is None else source.schema([roles.key]).columns
    provenance = Provenance(
        target=name,
        missing=missing,
        schema=replace(schema, columns=(*schema.columns, *keys)),
        key=roles.key,
        other_columns=tuple(c for c in present if c not in inputs.index)[:_OTHER_COLUMNS_KEPT],
        n_rows=len(order),
        n_held_out=n_held,
        notes=(*encoded.notes, *notes),
    )
    environment = Environment(inputs, device=hardware)
    with one_thread(), torch.enable_grad(), progress_display(progress) as draw:
        return _train(learner, environment, outcome, frame, encoded.y[order], provenance, rng, draw)


@dataclass(frozen=True)
class _NamedColumns:
    target: str | None
    key: str | None
    drop: list[str]
    known: list[str]
    categorical: list[str]


def _train(
    method: Method[Any],
    environment: Environment,
    outcome: Outcome,
    frame: Frame,
    y: Floats,
    provenance: Provenance,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Policy:
    """The rows are shuffled, and begin with the held-out ones."""
    pool, device, n_held = environment.pool, environment.device, provenance.n_held_out
    real = encode_rows(frame, provenance.missing, environment)
    parts = []
    for rows in (np.arange(n_held, len(y)), np.arange(n_held)):
        shown, labels = real[torch.from_numpy(rows).to(device)], y[rows]
        if shown.charged is not None and not shown.charged.all():
            # Each part borrows only from itself, several times over where rows are few.
            copies = min(max(_FILLED_ROWS // len(y), 1), 4)
            filled = [
                completed(frame.take(rows), pool, _strata(labels, outcome), rng)
                for _ in range(copies)
            ]
            shown, labels = (
                FullRows(environment.tensor(np.concatenate(filled))),
                np.tile(labels, copies),
            )
        parts.append((shown, outcome.targets(labels).to(device)))
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    report = progress or (lambda stage, done, total: None)
    lesson = Lesson(
        environment, outcome, *parts[0], *parts[1], len(real) - n_held, generator, report
    )
    with seeded(int(rng.integers(2**62))):
        agent = method.build(pool, outcome).to(device)
    method.train(agent, lesson)

    with torch.no_grad():
        agent.eval()
        frontier = measure(agent, lesson, real[: max(_COSTED_ROWS, n_held)], y[:n_held])
        final = lesson.play(agent, real[:n_held], frontier.within(frontier.default_cost).effort)
    paths = Counter(map(tuple, queries_of(final, pool.columns))).most_common(_PATHS_KEPT)
    provenance = replace(
        provenance,
        paths=tuple((path, count / n_held) for path, count in paths),
        usage=tuple(count / n_held for count in (final.turn > 0).sum(0).tolist()),
    )
    if frontier.points[-1].cost > 0 and frontier.default_cost == 0 and environment.cost.all():
        warn(
            f"On the {n_held:,} held-out rows no purchase improved the prediction, so without "
            "a mean_cost this policy asks for nothing. More rows or other columns may help."
        )
    return Policy(Strategy(method.name, vars(method), agent, pool, outcome, frontier, provenance))


def _open(data: Any, names: Sequence[str] | None, request: PoolRequest) -> Source:
    # A file is parsed as it was for selection; a table in memory has its types already.
    schema = request.schema if isinstance(data, str | os.PathLike) else None
    source = open_source(data, names=names, schema=schema)
    if source.repeatable:
        return source
    # Every row of the pool is held in memory in any case.
    shards = [shard.load() for shard in source.shards()]
    columns = {
        name: shard.column(position)
        for shard in shards
        for position, name in enumerate(getattr(shard, "column_names", None) or shard.names)
    }
    return open_source(pa.table(columns))


def _columns(
    source: Source, request: PoolRequest, roles: _NamedColumns, prices: Any, notes: list[str]
) -> Schema:
    """The pool's columns, and how each is read."""
    present = dict.fromkeys(source.names)
    asked = [*handoff.named(request.columns, present), *roles.known]
    if roles.target in asked:
        raise StreamselError(f"The target {roles.target!r} cannot be in the pool. Take it out.")
    barred = {roles.target, roles.key, *roles.drop}
    wanted = present if request.columns is None else dict.fromkeys(asked)
    columns = [name for name in wanted if name not in barred]
    if prices and request.models:
        others = (name for name in present if name not in barred and name not in wanted)
        if cheap := handoff.cheap_columns(columns, others, prices):
            notes.append(f"Cheap columns join the pool: {', '.join(cheap)}.")
            columns += cheap
    handoff.check_pool(columns, request)
    schema = source.schema(columns).with_kinds(dict.fromkeys(roles.categorical, "category"))
    if request.schema:
        schema = schema.with_kinds({spec.name: spec.kind for spec in request.schema.columns})
    selected = {name for model in request.models for name in model.columns}
    if texts := [c.name for c in schema.columns if c.kind == "text" and c.name not in selected]:
        notes.append(f"Text is used only through a model's terms. Left out: {', '.join(texts)}.")
        schema = schema.only(set(schema.names) - set(texts))
        handoff.check_pool(schema.names, request)
    return schema


def _check_values(table: pa.Table, schema: Schema) -> None:
    """Read each column before rows are shuffled, so that an error names the user's own row."""
    for spec in schema.columns:
        view(Frame(table), spec.name, spec.kind)


def _target(
    values: Any, name: str, family: str, positive: object, request: PoolRequest, n_rows: int
) -> Target:
    """Where nothing else is said, the target is coded as the pool's model coded it."""
    model = next((model for model in request.models if model.target in (name, None)), None)
    if model is not None and family in ("auto", model.family):
        family = model.family
        if positive is None and family == "binomial":
            positive = model.classes[1]
    target = encode_target(values, name=name, family=family, positive=positive)
    if len(target.kept) != n_rows:
        raise StreamselError(
            f"The target has {len(target.kept):,} values, and the data has {n_rows:,} rows. "
            "Give one value for each row."
        )
    if len(target.y) < MIN_ROWS:
        raise StreamselError(
            f"There are too few rows: the target {name!r} is known in {len(target.y)}, and a "
            f"policy needs at least {MIN_ROWS}."
        )
    return target


def _split(
    target: Target, most: int, rng: np.random.Generator, notes: list[str]
) -> tuple[Indices, int]:
    """An order of the rows in which every stretch holds each class in proportion."""
    n = len(target.y)
    strata = target.y if target.classes else np.zeros(n)
    keys = np.empty(n)
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        keys[members] = (np.arange(len(members)) + 0.5) / len(members)
    order = np.argsort(keys, kind="stable")[:most]
    if len(order) < n:
        notes.append(f"The policy learns from {len(order):,} of the {n:,} rows, drawn at random.")
    n_held = min(round(HELD_SHARE * len(order)), MAX_HELD)
    notes.append(
        f"{n_held:,} of {len(order):,} rows are held out, to stop training, calibrate, and "
        "score the frontier."
    )
    return order, n_held


def _strata(y: Floats, outcome: Outcome) -> Indices:
    if outcome.classes:
        return y.astype(np.intp)
    n_bins = min(max(len(y) // 100, 2), 20)
    return np.searchsorted(np.quantile(y, np.linspace(0, 1, n_bins + 1)[1:-1]), y)


def _device(device: str | torch.device) -> torch.device:
    try:
        chosen = torch.device(device)
        torch.Generator(chosen)
        torch.zeros(1, device=chosen).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise StreamselError(
            f"The device {device!r} is not available to this build of torch. "
            'Leave device out to train on the CPU, or name another, such as "cuda:0".'
        ) from error
    return chosen
