"""`fit`: from a table to a policy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamsel.acquire import holdout, pool_request
from streamsel.acquire.missing import refuse_telling_nulls
from streamsel.acquire.policy import Policy, served_agent
from streamsel.acquire.pool_request import PoolRequest
from streamsel.acquire.serving.costs import read_costs, read_error_costs
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Flags, Pool, is_null, view
from streamsel.acquire.serving.strategy import Provenance, Strategy
from streamsel.connectors import open_source
from streamsel.data.frame import Frame
from streamsel.data.progress import Progress, progress_display
from streamsel.data.schema import Kind, Schema
from streamsel.data.source import Source, check_row_order
from streamsel.errors import StreamselError, abridged, log, unknown, warn
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample
from streamsel.inference.target import Target, encode_target

if TYPE_CHECKING:
    import torch

    from streamsel.acquire.training.method import Method

MISSING = ("result", "unavailable")
FAMILIES = ("gaussian", "binomial", "multinomial", "poisson", "gamma", "tweedie")
MIN_ROWS = 20
#: Training rows beyond this many values are left out: a fit would not get round to them.
MAX_CELLS = 20_000_000
_OTHER_COLUMNS_KEPT = 5000


def fit(
    data: Any,
    target: Any,
    *,
    pool: Any = None,
    costs: Any = None,
    error_costs: Any = None,
    method: "str | Method[Any]" = "auto",
    family: str = "auto",
    positive: object = None,
    missing: str | None = None,
    drop: Iterable[str] = (),
    known: Iterable[str] = (),
    categorical: Iterable[str] = (),
    add_cheap: bool = True,
    independent: bool = False,
    names: Sequence[str] | None = None,
    key: str | None = None,
    device: "str | torch.device" = "cpu",
    progress: bool | Progress | None = None,
    seed: int = 0,
) -> Policy:
    """Learn which columns to ask for, case by case, to predict `target` at any budget.

    pool: a model, a list of models and column names, or None for every column.
    costs: a dict, or a table or file with `column`, `cost` and optionally `group`, `group_cost`
        and `requires`. Without it each column costs 1.
    error_costs: what each wrong decision costs, in the same money: a dict keyed by pairs of the
        truth and the decision, or a table or file with `truth`, `decision` and `cost`.
    missing: "result" if a null is a paid answer, or "unavailable" if nobody ran the test. It
        must be given where nulls predict the target.
    known: columns that every case arrives with. They join the pool, free.
    add_cheap: whether cheap priced columns join a pool that came from a model.
    independent: hold rows out at random, whatever times or groups they seem to have.
    """
    from streamsel.acquire.methods import method_named
    from streamsel.acquire.training import pipeline, thresholds

    learner, hardware = method_named(method), pipeline.device_named(device)
    request = PoolRequest.of(pool)
    if missing not in (None, *MISSING):
        raise unknown("meaning of a missing value", missing, MISSING)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise StreamselError(f"seed is {seed!r}. Give a whole number, 0 or more.")
    source = _open(data, names, request)
    present = dict.fromkeys(source.names)
    target_name = pool_request.named(target, present)[0] if isinstance(target, str) else None
    keys = (key, *(model.key for model in request.models if model.key in present))
    key = next(filter(None, keys), getattr(source, "key", None))
    roles = _NamedColumns(
        target_name,
        key=None if key is None else pool_request.named(key, present)[0],
        drop=pool_request.named(drop, present),
        known=pool_request.named(known, present),
        categorical=pool_request.named(categorical, present),
    )
    prices = None if costs is None else read_costs(costs, present)
    notes: list[str] = []
    schema = _columns(source, request, roles, prices, notes, add_cheap=add_cheap)

    values = target if target_name is None else source.read([target_name])[0]
    check_row_order(values, source.index, "the target")
    name = target_name or next((m.target for m in request.models if m.target), "y")
    encoded = _target(values, name, family, positive, request, source.n_rows)
    outcome = _outcome(encoded, name, error_costs)
    learner.check(outcome)

    table = Frame(source.read(schema.names))
    null = _nulls(table, schema)[encoded.kept]
    if missing is None:
        # The database computes an aggregate for every case, so its null is a result in any case.
        stored = np.array(["part" not in spec.origin for spec in schema.columns])
        refuse_telling_nulls(null & stored, schema.names, encoded.y, outcome)
    needed = {*roles.known, *(name for p in (prices or {}).values() for name in p.requires)}
    if empty := set(compress(schema.names, np.all(null, axis=0).tolist())) - needed:
        notes.append(f"Left out, as they have no values: {abridged(sorted(empty), 8)}.")
        schema = schema.only(set(schema.names) - empty)
        pool_request.check_pool(schema.names, request)
    price_list = pool_request.price_list(schema.names, prices, roles.known)

    rng = np.random.default_rng(seed)
    terms = request.terms(schema.names)
    special: dict[str, Kind | None] = dict.fromkeys(filter(None, [roles.key, *roles.drop]))
    special |= dict.fromkeys(roles.categorical, "category")
    told = Roles(target, independent=independent)
    dependence = holdout.dependence_of(request, source, encoded, told, special)
    most = MAX_CELLS // (len(schema.names) + len(terms))
    order, n_held = holdout.split(encoded, dependence, most, rng, notes)
    frame, y = table.take(np.flatnonzero(encoded.kept)[order]), encoded.y[order]
    model = request.model_of(name)
    if model is not None and (model.family, model.classes) == (outcome.family, outcome.classes):
        sample = Sample(order, y, encoded.family, outcome.classes, None, dependence.take(order))
        own = {term.expression for term in model.selected}
        terms, frame = pool_request.cross_fitted(terms, own, frame, sample)
    responses = thresholds.responses(y[n_held:], outcome.classes)
    inputs = Pool.fit(
        frame,
        schema,
        price_list,
        terms,
        lambda values: thresholds.jumps(values[n_held:], responses) if learner.finds_jumps else (),
    )
    for note in notes:
        log.info(note)
    key_specs = () if roles.key is None else source.schema([roles.key]).columns
    provenance = Provenance(
        target=name,
        missing=missing or "result",
        schema=replace(schema, columns=(*schema.columns, *key_specs)),
        key=roles.key,
        other_columns=tuple(c for c in present if c not in inputs.index)[:_OTHER_COLUMNS_KEPT],
        n_rows=len(order),
        n_held_out=n_held,
        notes=(*encoded.notes, *notes),
        known=tuple(name for name in roles.known if name in inputs.index),
        lots_by_key=True,
    )
    examples = pipeline.Examples(frame, y, inputs, outcome, provenance)
    with progress_display(progress) as draw:
        strategy = pipeline.train(learner, examples, hardware, rng, draw, served_agent)
    _warn_if_idle(strategy)
    return Policy(strategy)


@dataclass(frozen=True)
class _NamedColumns:
    target: str | None
    key: str | None
    drop: list[str]
    known: list[str]
    categorical: list[str]


def _warn_if_idle(strategy: Strategy) -> None:
    frontier, n_held = strategy.frontier, strategy.provenance.n_held_out
    if (
        frontier.points[-1].cost == 0
        or frontier.default_cost
        or not strategy.environment.cost.all()
    ):
        return
    if strategy.outcome.error_costs:
        warn(
            "No purchase saves as much in errors as it costs, so without a mean_cost this policy "
            "asks for nothing. Check that error_costs are in the same money as the prices."
        )
    else:
        warn(
            f"On the {n_held:,} held-out rows no purchase improved the prediction, so without "
            "a mean_cost this policy asks for nothing. More rows or other columns may help."
        )


def _open(data: Any, names: Sequence[str] | None, request: PoolRequest) -> Source:
    source = open_source(data, names=names, schema=request.schema)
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
    source: Source,
    request: PoolRequest,
    roles: _NamedColumns,
    prices: Any,
    notes: list[str],
    *,
    add_cheap: bool,
) -> Schema:
    """The pool's columns, and how each is read."""
    present = dict.fromkeys(source.names)
    asked = [*pool_request.named(request.columns, present), *roles.known]
    if roles.target in asked:
        raise StreamselError(f"The target {roles.target!r} cannot be in the pool. Take it out.")
    barred = {roles.target, roles.key, *roles.drop}
    in_roles = {name for model in request.models for name in model.role_columns}
    barred |= {*in_roles, *getattr(source, "drop", ())} - set(asked)
    wanted = present if request.columns is None else dict.fromkeys(asked)
    columns = [name for name in wanted if name not in barred]
    if prices and request.models and add_cheap:
        others = (name for name in present if name not in barred and name not in wanted)
        if cheap := pool_request.cheap_columns(columns, others, prices):
            notes.append(f"Cheap columns join the pool: {', '.join(cheap)}.")
            columns += cheap
    columns += pool_request.missing_prerequisites(columns, prices or {}, barred, roles.known)
    pool_request.check_pool(columns, request)
    schema = source.schema(columns).with_kinds(dict.fromkeys(roles.categorical, "category"))
    if request.schema:
        schema = schema.with_kinds({spec.name: spec.kind for spec in request.schema.columns})
    selected = {name for model in request.models for name in model.columns}
    if texts := [c.name for c in schema.columns if c.kind == "text" and c.name not in selected]:
        notes.append(f"Text is used only through a model's terms. Left out: {', '.join(texts)}.")
        schema = schema.only(set(schema.names) - set(texts))
        pool_request.check_pool(schema.names, request)
    return schema


def _nulls(table: Frame, schema: Schema) -> Flags:
    """Rows × columns. They are read before rows are shuffled, so an error names the user's row."""
    return np.column_stack([is_null(view(table, spec)) for spec in schema.columns])


def _target(
    values: Any, name: str, family: Any, positive: object, request: PoolRequest, n_rows: int
) -> Target:
    """Where nothing else is said, the target is coded as the pool's model coded it."""
    model = request.model_of(name)
    if model is not None and family in ("auto", model.family):
        family = model.distribution
        if positive is None and model.family == "binomial":
            positive = model.classes[1]
    if (called := getattr(family, "name", family)) not in ("auto", *FAMILIES):
        raise StreamselError(
            f"A policy cannot predict a target of the family {called!r}. It takes "
            f"{', '.join(FAMILIES)}. For a duration, predict whether the event comes by some time."
        )
    if model is not None:
        pool_request.check_target(model, name)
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


def _outcome(target: Target, name: str, error_costs: Any) -> Outcome:
    family, y = target.family.name, target.y
    if target.classes:
        matrix = () if error_costs is None else read_error_costs(error_costs, target.classes)
        return Outcome(family, target.classes, error_costs=matrix)
    if error_costs is not None:
        raise StreamselError(
            f"error_costs price decisions among classes, and {name!r} is modelled as {family}. "
            'Leave them out, or give family="multinomial" if its values are classes.'
        )
    if family == "gaussian":
        return Outcome(family, centre=float(y.mean()), scale=float(y.std()))
    power = {"poisson": 1.0, "gamma": 2.0}.get(family) or vars(target.family)["power"]
    return Outcome(family, scale=float(y.mean()), power=power)
