"""`fit`: from a table to a policy."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsel.acquire import holdout, pool_request
from streamsel.acquire.missing import refuse_telling_nulls
from streamsel.acquire.policy import Policy
from streamsel.acquire.pool_request import PoolRequest, named
from streamsel.acquire.serving.costs import read_costs, read_error_costs
from streamsel.acquire.serving.jumps import responses_of
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool, is_null, values_of
from streamsel.acquire.serving.strategy import Provenance, Strategy
from streamsel.connectors import open_source
from streamsel.connectors.iterator import repeatable
from streamsel.data.frame import Frame
from streamsel.data.progress import Progress, progress_display
from streamsel.data.schema import Kind
from streamsel.errors import StreamselError, log, unknown, warn, whole
from streamsel.inference.roles import Roles
from streamsel.inference.sample import Sample, first_sample
from streamsel.model.recipe import Recipe

if TYPE_CHECKING:
    import torch

    from streamsel.acquire.training.method import Method

MISSING = ("result", "unavailable")
FAMILIES = ("gaussian", "binomial", "multinomial", "poisson", "gamma", "tweedie")
MIN_ROWS = 20
#: Training rows beyond this many values are left out: a fit would not get round to them.
MAX_CELLS = 20_000_000
_OTHER_COLUMNS_KEPT = 5000
#: A target means something only beside a column with one of these roles. Each has its remedy.
_REFUSED_ROLES = {
    "exposure": "Make the rate the target",
    "trials": "Give a row to each trial",
    "frequency": "Repeat each row that often",
}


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
    from streamsel.acquire.training.data import TrainingData, device_named
    from streamsel.acquire.training.method import training
    from streamsel.acquire.training.pipeline import train

    learner, hardware = method_named(method), device_named(device)
    if missing not in (None, *MISSING):
        raise unknown("meaning of a missing value", missing, MISSING)
    request, rng = PoolRequest(pool), np.random.default_rng(whole("seed", seed, 0))
    source = repeatable(open_source(data, names=names, schema=request.schema))
    present = dict.fromkeys(source.names)
    keys = key, *(m.key for m in request.models if m.key in present), getattr(source, "key", None)
    key = next(iter(named(next(filter(None, keys), None), present)), None)
    drop, known, labels = (named(given, present) for given in (drop, known, categorical))

    is_column = isinstance(target, str)
    name = target if is_column else next((m.target for m in request.models if m.target), "y")
    if is_column and name in (*(request.columns or ()), *known):
        raise StreamselError(f"The target {name!r} cannot be in the pool. Take it out.")
    model = next((model for model in request.models if model.target in (name, None)), None)
    roles = Roles(target, *_coding(name, family, positive, model), independent=independent)
    sample = first_sample(roles.read(source), roles)
    if len(sample) < MIN_ROWS:
        raise StreamselError(
            f"There are too few rows: the target {name!r} is known in {len(sample)}, and a "
            f"policy needs at least {MIN_ROWS}."
        )
    outcome, told, notes = _outcome(sample, name, error_costs), sample.notes, request.notes
    learner.check(outcome)

    prices = None if costs is None else read_costs(costs, present)
    aside = {name if is_column else None, key, *drop}
    schema, prices = request.choose(source, aside, known, labels, prices, add_cheap=add_cheap)
    # Nulls are read before the rows are shuffled, so that an error names the user's row.
    table = Frame(source.read(schema.names))
    null = np.column_stack([is_null(values_of(table, c)) for c in schema.columns])[sample.rows]
    if missing is None:
        # The database computes an aggregate for every case, so its null is a result in any case.
        stored = np.array(["part" not in spec.origin for spec in schema.columns])
        refuse_telling_nulls(null & stored, schema.names, sample.y, outcome)
    needed = {*known, *(column for price in prices.values() for column in price.requires)}
    empty = set(compress(schema.names, np.all(null, axis=0).tolist())) - needed
    schema = request.without(schema, sorted(empty), "they have no values")
    price_list, terms = pool_request.price_list(schema.names, prices), request.terms(schema.names)

    special: dict[str, Kind | None] = dict.fromkeys(filter(None, [key, *drop]))
    special |= dict.fromkeys(labels, "category")
    most = MAX_CELLS // (len(schema.names) + len(terms))
    sample = holdout.with_its_dependence(sample, source, roles, request.models, special)
    sample, n_held = holdout.split(sample, most, rng, notes)
    terms, frame = pool_request.cross_fitted(terms, model, table.take(sample.rows), sample)
    y = sample.y
    for note in notes:
        log.info(note)

    responses = responses_of(y[n_held:], outcome.classes) if learner.finds_jumps else None
    inputs = Pool.fit(frame, schema, price_list, terms, responses)
    key_specs = () if key is None else source.schema([key]).columns
    provenance = Provenance(
        target=name,
        missing=missing or "result",
        schema=replace(schema, columns=(*schema.columns, *key_specs)),
        key=key,
        other_columns=tuple(c for c in present if c not in inputs.index)[:_OTHER_COLUMNS_KEPT],
        n_rows=len(y),
        n_held_out=n_held,
        notes=(*told, *notes),
        known=tuple(column for column in known if column in inputs.index),
        lots_by_key=True,
    )
    with progress_display(progress) as draw, training():
        rows = TrainingData(frame, y, inputs, outcome, provenance, hardware, rng, draw)
        strategy = train(learner, rows, int(rng.integers(2**62)))
    _warn_if_idle(strategy)
    return Policy(strategy)


def _warn_if_idle(strategy: Strategy) -> None:
    frontier, n_held = strategy.frontier, strategy.provenance.n_held_out
    can_buy = frontier.points[-1].cost > 0 and strategy.environment.cost.all()
    if frontier.default_cost or not can_buy:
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


def _coding(name: str, family: Any, positive: object, model: Recipe | None) -> tuple[Any, object]:
    """The family and the positive class. Where nothing else is said, they are the model's."""
    if model is not None and family in ("auto", model.family):
        family = model.distribution
        if positive is None and model.family == "binomial":
            positive = model.classes[1]
    if (called := getattr(family, "name", family)) not in ("auto", *FAMILIES):
        raise StreamselError(
            f"A policy cannot predict a target of the family {called!r}. It takes "
            f"{', '.join(FAMILIES)}. For a duration, predict whether the event comes by some time."
        )
    for role, remedy in _REFUSED_ROLES.items():
        if model is not None and (getattr(model, role) or role in model.array_roles):
            raise StreamselError(
                f"The pool's model reads {name!r} with {role}=, which a policy does not take. "
                f"{remedy}, and give the model's columns as the pool."
            )
    return family, positive


def _outcome(target: Sample, name: str, error_costs: Any) -> Outcome:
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
