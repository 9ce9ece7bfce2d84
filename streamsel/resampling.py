"""`backtest` and `stability`: selection repeated on parts of the rows."""

import datetime as dt
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.api import column_names, select
from streamsel.connectors.database.measures import UNITS
from streamsel.connectors.opening import open_source
from streamsel.connectors.reading import Reading
from streamsel.data.frame import Floats, as_numbers, as_seconds
from streamsel.data.schema import kind_of
from streamsel.data.source import Source
from streamsel.errors import StreamselError, StreamselWarning, whole
from streamsel.inference.dependence.finding import with_dependence
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.roles import TARGET_ROLES, WEIGHING_ROLES, Roles
from streamsel.inference.sample import amounts, first_sample
from streamsel.inference.target import present
from streamsel.kernels.block import Indices
from streamsel.model.labelled import scoring_rows
from streamsel.model.recipe import linear_scores
from streamsel.model.scores import assess

#: A series is cut into this many stretches, long enough to keep the dependence within them.
_STRETCHES = 8
#: These shape the final fit, which has no say in what is chosen.
_OF_THE_FIT = ("smooth", "background", "monotone")


def backtest(
    data: Any, target: Any, *, time: Any = None, periods: int = 4, gap: Any = None, **options: Any
) -> pa.Table:
    """Score each of the last `periods` with a model that is selected on the rows before it.

    The periods hold equally many of the distinct times, and together at most the later half. Each
    gets a row: its `start`, its `rows`, its scores, the model's `columns`, and `kept`, the share of
    those that the period before had too. `time` is by default a related source's cut-off, or the
    only date. `gap`, such as "30d" or a number, is the least time from a training row to the
    period's start. `options` are those of `select`.
    """
    source = _opened("backtest", data, options)
    if (time := _only_time(source) if time is None else time) is None:
        raise StreamselError("backtest cannot tell the table's time. Give its time= (--time).")
    given = {role: options.get(role) for role in (*TARGET_ROLES, *WEIGHING_ROLES)}
    read = Roles(target, time=time, weights=given["weights"]).read(source)
    name, clock = read["time"]
    dated = kind_of(clock.type) != "number"
    times = as_seconds(clock, name, whole=False) if dated else as_numbers(clock, name)
    distinct = np.unique(times[present(*read["target"][::-1])[1] & np.isfinite(times)])
    if len(distinct) <= whole("periods", periods, 1):
        raise StreamselError(f"{name!r} has {len(distinct)} times, too few for {periods} periods.")
    size = max(len(distinct) // (2 * periods), 1)
    starts, wait = distinct[-size * periods :: size], _length(gap, dated=dated)
    weights = as_numbers(*read["weights"][::-1]) if "weights" in read else 1.0
    if isinstance(given["weights"], str):
        options["drop"] = (*column_names("drop", options.get("drop")), given["weights"])
    lines, before = list[dict[str, Any]](), list[str]()
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        first = clock[int(np.argmax(times == start))]
        options["weights"] = weights * ~((times >= start) | (times > start - wait))
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Rows left out for .*weight|There are only")
                model = select(source, target, time=time, **options)
        except StreamselError as error:
            raise StreamselError(f"On the rows before {first}: {error}") from error
        rows, columns = scoring_rows(model, source, target, **given), model.columns
        own = np.flatnonzero((times[rows.sample.rows] >= start) & (times[rows.sample.rows] < end))
        scores = assess(linear_scores(model, rows.frame.take(own)), rows.sample.take(own)).scores
        kept = float(np.isin(columns, before).mean()) if lines and columns else None
        lines.append({"start": first, "rows": len(own), **scores, "columns": columns, "kept": kept})
        before = columns
    names = dict.fromkeys(name for line in sorted(lines, key=len, reverse=True) for name in line)
    return pa.table({name: [line.get(name) for line in lines] for name in names})


def stability(data: Any, target: Any, *, runs: int = 20, **options: Any) -> pa.Table:
    """Select on `runs` halves of the rows, and give the `share` of them that used each `column`.

    Halves come in complementary pairs. They keep each cluster whole or, with a time alone, each
    of eight stretches, whether those are named or found. A column counts as used where it could
    stand in for one that was, and is left out if no half used it. `options` are those of `select`.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(400, 20))
    >>> stability(X, X[:, 3] + rng.normal(size=400), runs=4, generate=False).to_pylist()[0]
    {'column': 'x3', 'share': 1.0}
    """
    runs, source = whole("runs", runs, 2), _opened("stability", data, options)
    options = {name: value for name, value in options.items() if name not in _OF_THE_FIT}
    halves = _halves(source, target, dict(options))
    if isinstance(frequency := options.pop("frequency", None), str):
        options["drop"] = (*column_names("drop", options.get("drop")), frequency)
    chosen: Counter[str] = Counter()
    for run, cases in enumerate(islice(halves, runs)):
        with warnings.catch_warnings():
            if run:  # Each half would say much what the first said.
                warnings.simplefilter("ignore", StreamselWarning)
            try:
                model = select(source, target, frequency=cases, **options)
            except StreamselError as error:
                raise StreamselError(f"On half of the rows, in run {run + 1}: {error}") from error
        chosen.update(set(model.columns).union(*model.stand_ins.values()))
    ranked = sorted(chosen, key=lambda name: (-chosen[name], name))
    shares = pa.array([chosen[name] / runs for name in ranked], pa.float64())
    return pa.table({"column": pa.array(ranked, pa.string()), "share": shares})


def _opened(caller: str, data: Any, options: dict[str, Any]) -> Source:
    """The data of several selections. It takes `names` out of their `options`."""
    for name in ("holdout", "checkpoint", "resume"):
        if options.get(name) is not None:
            raise StreamselError(f"{caller} selects afresh in each run. Leave {name}= out.")
    labels = [name for n in ("categorical", "text") for name in column_names(n, options.get(n))]
    reading = Reading(categorical=tuple(labels))
    source = open_source(data, names=options.pop("names", None), reading=reading)
    if not source.repeatable:
        raise StreamselError(
            f"{caller} reads the data once for each run, and an iterator can be read only once. "
            "Give a table or a file."
        )
    return source


def _only_time(source: Source) -> str | None:
    if cutoff := getattr(source, "time", None):
        return str(cutoff)
    dates = [spec.name for spec in source.schema(source.names).columns if spec.kind == "time"]
    return dates[0] if len(dates) == 1 else None


def _length(gap: Any, *, dated: bool) -> float:
    """In seconds, or in the units of a time that is a number."""
    if dated and isinstance(gap, dt.timedelta):
        gap = f"{gap.total_seconds():f}s"
    found = re.fullmatch(rf"(\d+\.?\d*) ?({'|'.join(UNITS)}|)", str(gap or 0))
    if found and isinstance(gap or 0, Real | str) and (bool(found[2]) == dated or not gap):
        return float(found[1]) * UNITS.get(found[2], 1)
    wanted = "a length such as '12h', '30d' or '2w'" if dated else "a number, as the time is one"
    raise StreamselError(f"gap must be {wanted}, not {gap!r}.")


def _halves(source: Source, target: Any, options: dict[str, Any]) -> Iterator[Floats]:
    """For each half, how many of each row's cases it has."""
    given = {role.name: options[role.name] for role in fields(Roles) if role.name in options}
    if given.get("cluster") is None:
        given["cluster"] = getattr(source, "cluster", None)
    columns = (roles := Roles(target, **given)).read(source)
    with warnings.catch_warnings(action="ignore", category=StreamselWarning):
        sample = with_dependence(first_sample(columns, roles), source, roles, {})
    rows, cases = sample.rows, np.zeros(source.n_rows)
    cases[rows] = amounts(columns, "frequency", rows) if "frequency" in columns else 1
    units = _units(sample.dependence, len(rows))
    rng, count = np.random.default_rng(options.get("seed", 0)), units.max() + 1
    shares = 1 / np.bincount(rows)[rows]  # A row is in the sample once for each of its cases.
    while True:
        taken = (rng.permutation(count) < count // 2)[units]
        half = np.rint(cases * np.bincount(rows, taken * shares, len(cases)))
        yield from (half, cases - half)


def _units(dependence: Dependence, n_rows: int) -> Indices:
    """A code for each row. A few long series are cut in time, as one would be."""
    clusters = dependence.clusters
    if dependence.times is None:
        return np.arange(n_rows) if clusters is None else clusters
    if clusters is not None and clusters.max() + 1 >= 2 * _STRETCHES:
        return clusters
    earlier = np.searchsorted(np.sort(dependence.times), dependence.times)
    return np.unique(earlier * _STRETCHES // n_rows, return_inverse=True)[1]
