"""`select` and `rank`: open the data, check the options, and run a selection."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any

import pyarrow as pa

from streamsel.connectors.codes import without_codes
from streamsel.connectors.opening import open_source
from streamsel.connectors.reading import Reading
from streamsel.data.dialect import dialect_named
from streamsel.data.progress import Progress, progress_display
from streamsel.data.source import Source
from streamsel.data.storage import PathLike
from streamsel.engine.checks import find_sentences
from streamsel.engine.cluster import ClusterExecutor
from streamsel.engine.memory import allowed_bytes
from streamsel.engine.options import Options, Uses
from streamsel.engine.run import run_selection
from streamsel.errors import StreamselError, log, warn
from streamsel.features.catalogue import generators_for
from streamsel.features.generators.generator import Generator
from streamsel.fitted import Model, load, model_of
from streamsel.inference.family import Family
from streamsel.inference.roles import TARGET_ROLES, Roles
from streamsel.investing.rules import Rule, check_for_selection
from streamsel.model.labelled import assessed
from streamsel.model.origin import origin_of
from streamsel.model.recipe import Recipe
from streamsel.model.smoothing_options import Smoothing
from streamsel.version import __version__

Names = str | Iterable[str]


def select(
    data: Any,
    target: Any,
    *,
    alpha: float = 0.05,
    family: str | Family = "auto",
    positive: Any = None,
    rule: str | Rule = "auto",
    generate: bool | Iterable[Generator] = True,
    drop: Names = (),
    force: Names = (),
    categorical: Names = (),
    text: Names = (),
    names: Sequence[str] | None = None,
    key: str | None = None,
    weights: Any = None,
    cluster: Any = None,
    time: Any = None,
    exposure: Any = None,
    trials: Any = None,
    frequency: Any = None,
    event: Any = None,
    independent: bool = False,
    as_is: Names = (),
    smooth: bool = False,
    background: bool = True,
    monotone: Mapping[str, int] | None = None,
    holdout: Any = None,
    exportable: str | None = None,
    max_terms: int | None = None,
    max_seconds: float | None = None,
    max_memory: str | float | None = None,
    checkpoint: PathLike | None = None,
    resume: Model | PathLike | None = None,
    executor: Any = None,
    progress: bool | Progress | None = None,
    seed: int = 0,
    rank: bool = False,
) -> Model:
    """Select a short model of `target` from the columns of `data` and features made from them.

    Every candidate is paid for from one wealth, and those that a screen lets through get an honest
    test. Of the R admitted, those later pruned included, V are false: E[V]/(E[R]+1) ≤ `alpha`.

    Args:
        data: A path, a table or data frame, a 2-D array or sparse matrix, a `Source`, or an
            iterator of column blocks.
        target: A column's name, or one value for each row. So are `weights`, `cluster`, `time`,
            `exposure`, `trials`, `frequency` and `event`.
        family: "gaussian", "binomial", "poisson", "multinomial", "gamma", "tweedie", "cox",
            "auto", or a `Family`.
        positive: The event that a binomial model predicts; by default the last sorted label.
        rule: A name or an object from `rules`. "auto" revisits where the data can be read again.
        generate: True for the default generators, False for the columns as given, or a list.
        drop: Columns that are not candidates.
        force: Columns that are in the model from the start, untested.
        categorical: Numeric columns whose values are labels.
        text: Columns whose words and phrases are candidates.
        names: The names of an array's columns, which are otherwise x0, x1, ….
        key: A column that identifies rows, and is carried to outputs.
        cluster: Rows with the same value may depend on each other.
        time: Orders the rows, which may then depend on earlier ones; with `cluster`, in each.
        exposure: The target is a count or an amount over this much; the model predicts the rate.
        trials: The target counts successes out of this many, or is their share.
        frequency: The row stands for this many identical cases.
        event: The target is a duration, and this says whether it ended.
        independent: Take the rows as independent, whatever they look like.
        rank: Whether `model.ranking` is to hold the table of `streamsel.rank`.
        as_is: Columns, or the target, that no default may leave out, blank a code in or refuse.
        smooth: Fit one shrunken shape for each selected column and pair.
        background: Whether a smooth model has one more term, which pools the other columns.
        monotone: For some columns, 1 or -1: the only way that they move the prediction.
        holdout: A share of the rows (with `time`, the latest), or a table, that selection never
            sees and that is scored.
        exportable: A SQL dialect; only terms that it can compute are selected.
        max_memory: A bound, such as "1GB", on what the run adds to the process; by default half
            of what it may use. Rows that do not fit are read in batches.
        checkpoint: A file from which the same call carries on after a crash.
        resume: A model whose terms and wealth carry on. `data` has its columns and new ones.
        executor: A Dask client or a `concurrent.futures.Executor` that sweeps the columns.
        progress: True for a progress bar, or a function of (what, done, total or None).

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 100))
    >>> model = select(X, 2 * X[:, 7] - X[:, 42] + rng.normal(size=500), generate=False)
    >>> [term.name for term in model.terms]
    ['x7', 'x42']
    """
    generate = list(generate) if isinstance(generate, Iterator) else generate  # It is read twice.
    roles, uses, options = asked(arguments := dict(locals()))
    own_rule = None if rule == "auto" else check_for_selection(rule)
    options = replace(options, rule=own_rule, executor=_executor(executor), rank=rank)
    (share, held), allowed = _holdout(holdout, roles.target), allowed_bytes(max_memory)
    if share and options.resume is not None:
        _check_held_out_before(options.resume, share, seed)
    with progress_display(progress) as report:
        reading = Reading(categorical=(*uses.categorical, *uses.text))
        unused = [*uses.drop, *filter(None, [uses.key, roles.names.get("cluster")])]
        source = open_source(data, names=names, reading=reading, unused=unused)
        roles, uses = _as_the_source_says(source, roles, uses)
        if hasattr(source, "progress"):
            source.progress = report
        if hasattr(source, "limit_memory"):
            source.limit_memory(allowed)
        settled = {*unused, *uses.drop, *uses.as_is, *uses.categorical, *roles.names.values()}
        found = find_sentences(source, {*settled, *uses.text, *uses.force})
        uses = replace(uses, sentences=tuple(found.columns))
        generators, _ = generators_for(generate, text=bool(uses.text or uses.sentences))
        options = replace(options, generators=generators, progress=report)
        if not (roles.lists_classes or roles.target_name in uses.as_is):
            settled.discard(roles.names.get("target", ""))
        model = run_selection(without_codes(source, settled), roles, uses, share, options, allowed)
    if held is not None:
        try:
            model = replace(model, holdout=assessed(model, [held], Roles(None)))
        except StreamselError as error:  # The selection is done, and must not be lost.
            warn(f"The held-out table could not be scored. {error}")
    origin = origin_of(__version__, arguments, SELECT_DEFAULTS, uses.drop)
    return model_of(replace(model, origin=origin))


SELECT_DEFAULTS: Mapping[str, Any] = select.__kwdefaults__ or {}


def rank(data: Any, target: Any, **options: Any) -> pa.Table:
    """Give a row for each candidate `column`, most useful first. `options` are those of `select`.

    The `verdict` is one of:

    - "needed": it is selected, and no other column can replace it;
    - "interchangeable": the rows cannot tell it from those in `like`, and one of them is selected;
    - "redundant": it is related to the target, but the model's terms of `like` cover that;
    - "no evidence".

    `importance` is the share of the target's deviance that is lost with the column, once those
    below it have gone. A selected column's `p_value` is that of its entry test, and any other's
    is for the column alone. Past the selected columns, the order claims nothing.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 20))
    >>> rank(X, X[:, 7] + rng.normal(size=500)).select(["column", "verdict"]).to_pylist()[0]
    {'column': 'x7', 'verdict': 'needed'}
    """
    ranking = select(data, target, rank=True, **options).ranking
    if ranking is None:
        raise KeyboardInterrupt
    return ranking


def asked(arguments: Mapping[str, Any]) -> tuple[Roles, Uses, Options]:
    """The arguments that `select` and `stream` share, checked and put together."""
    roles = Roles(**{role.name: arguments[role.name] for role in fields(Roles)})
    lists = ("drop", "force", "categorical", "text", "as_is")
    key = next(iter(column_names("key", arguments["key"])), None)
    uses = Uses(key=key, **{name: column_names(name, arguments[name]) for name in lists})
    alpha, resume, dialect = arguments["alpha"], arguments["resume"], arguments["exportable"]
    resume = load(resume) if isinstance(resume, str | os.PathLike) else resume
    if resume is not None:
        alpha, roles, uses = _as_resumed(resume, alpha, roles, uses)
    options = Options(
        alpha,
        None,
        *generators_for(arguments["generate"]),
        dialect=None if dialect is None else dialect_named(dialect),
        smoothing=Smoothing.asked(*map(arguments.get, ("smooth", "background", "monotone"))),
        resume=resume,
        **{name: arguments[name] for name in ("max_terms", "max_seconds", "checkpoint", "seed")},
    )
    return roles, uses, options


def _as_the_source_says(source: Source, roles: Roles, uses: Uses) -> tuple[Roles, Uses]:
    """A database may know its key, its other identifiers, and which rows share a parent."""
    if roles.cluster is None and (parent := getattr(source, "cluster", None)):
        log.info(f"Rows with the same {parent!r} may depend on each other, so it is the cluster.")
        roles = replace(roles, cluster=parent)
    identifiers = (
        name for name in getattr(source, "drop", ()) if name not in (*uses.force, *uses.categorical)
    )
    key = uses.key or getattr(source, "key", None)
    return roles, replace(uses, key=key, drop=(*uses.drop, *identifiers))


def column_names(role: str, given: Names | None) -> tuple[str, ...]:
    """A frame's column that is labelled by a number is named by its digits."""
    if given is None:
        return ()
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str | Integral) for name in names):
        raise StreamselError(
            f"{role} takes column names, not {given!r}. An array's columns are 'x0', 'x1', …."
        )
    return tuple(map(str, names))


def _executor(executor: Any) -> Executor | None:
    executor = ClusterExecutor(executor) if hasattr(executor, "get_executor") else executor
    if executor is not None and not isinstance(executor, Executor):
        raise StreamselError(
            f"executor must be a Dask client or a concurrent.futures.Executor, not {executor!r}."
        )
    return executor


def _holdout(holdout: Any, target: Any) -> tuple[float, Any]:
    """The share of rows to hold out, and the table to score on."""
    if holdout is None:
        return 0.0, None
    if isinstance(holdout, Real):
        if not 0 <= float(holdout) < 1:
            raise StreamselError(f"holdout must be a share from 0 to below 1, not {holdout!r}.")
        return float(holdout), None
    if not isinstance(target, str):
        raise StreamselError("A held-out table needs the target as a column. Give its name.")
    if isinstance(holdout, str | os.PathLike):
        open_source(holdout).schema([target])  # A bad path is refused before the long work.
    return 0.0, holdout


def _check_held_out_before(model: Recipe, share: float, seed: int) -> None:
    """A model that does not record its options only shows whether it held rows out."""
    origin = model.origin
    same = origin is None or (origin.options.get("holdout"), origin.seed) == (repr(share), seed)
    if model.selected and not (model.holdout and same):
        raise StreamselError(
            "The resumed terms were chosen on rows that would now be held out, which flatters the "
            "scores. Give the first run's holdout and seed, or a table of fresh rows as holdout."
        )


def _as_resumed(model: Model, alpha: float, roles: Roles, uses: Uses) -> tuple[float, Roles, Uses]:
    """A resumed model keeps its alpha, its family, its event and the kinds of its columns."""
    if not isinstance(model, Model):
        raise StreamselError(f"resume must be a model or its file, not {model!r}.")
    if alpha != model.trail.alpha:
        log.info(f"The resumed model keeps its alpha of {model.trail.alpha:g}.")
    selected = model.schema.only(name for term in model.selected for name in term.columns)
    kinds = [(spec.name, spec.kind) for spec in selected.columns]
    meaning = {role: getattr(model, role) for role in TARGET_ROLES if role not in roles.given}
    binomial = model.family == "binomial" and bool(model.classes) and roles.positive is None
    roles = replace(
        roles,
        family=model.distribution if roles.family == "auto" else roles.family,
        positive=model.classes[1] if binomial else roles.positive,
        **meaning,
    )
    uses = replace(
        uses,
        categorical=(*uses.categorical, *(name for name, kind in kinds if kind == "category")),
        text=(*uses.text, *(name for name, kind in kinds if kind == "text")),
    )
    return model.trail.alpha, roles, uses
