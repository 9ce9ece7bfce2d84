"""`stability`: how often each column is chosen when selection sees half of the rows."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.api import column_names, select
from streamsel.connectors.opening import open_source
from streamsel.connectors.reading import Reading
from streamsel.data.frame import Floats
from streamsel.data.source import Source
from streamsel.errors import StreamselError, StreamselWarning
from streamsel.inference.amounts import amounts
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.roles import Roles
from streamsel.inference.target import present

#: A series is cut into this many stretches, long enough to keep the dependence within them.
_STRETCHES = 8
#: These shape the final fit, which has no say in what is chosen.
_OF_THE_FIT = ("smooth", "background", "monotone")


def stability(data: Any, target: Any, *, runs: int = 20, **options: Any) -> pa.Table:
    """Select on `runs` halves of the rows, and give the `share` of them that used each `column`.

    Halves come in complementary pairs. They keep each `cluster` whole or, with `time` alone, each
    of eight stretches. A column counts as used where it could stand in for one that was, and is
    left out if no half used it. `options` are those of `select`.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(400, 20))
    >>> stability(X, X[:, 3] + rng.normal(size=400), runs=4, generate=False).to_pylist()[0]
    {'column': 'x3', 'share': 1.0}
    """
    _check(runs, options)
    source = _opened(data, options.pop("names", None), options)
    options = {name: value for name, value in options.items() if name not in _OF_THE_FIT}
    halves = _halves(source, target, options)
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


def _check(runs: Any, options: dict[str, Any]) -> None:
    if isinstance(runs, bool) or not isinstance(runs, Integral) or int(runs) < 2:
        raise StreamselError(f"runs must be a whole number from 2 up, not {runs!r}.")
    for name in ("holdout", "checkpoint", "resume"):
        if options.get(name) is not None:
            raise StreamselError(f"stability selects afresh on each half. Leave {name}= out.")


def _opened(data: Any, names: Any, options: dict[str, Any]) -> Source:
    labels = [n for role in ("categorical", "text") for n in column_names(role, options.get(role))]
    from_file = labels and isinstance(data, str | os.PathLike)
    reading = Reading(categorical=tuple(labels)) if from_file else None
    source = open_source(data, names=names, reading=reading)
    if not source.repeatable:
        raise StreamselError(
            "stability reads the data once for each run, and an iterator can be read only once. "
            "Give a table or a file."
        )
    return source


def _halves(source: Source, target: Any, options: dict[str, Any]) -> Iterator[Floats]:
    """For each half, how many of each row's cases it has."""
    given = {role: options.get(role) for role in ("cluster", "time", "frequency")}
    if given["cluster"] is None:
        given["cluster"] = getattr(source, "cluster", None)
    columns = Roles(target, independent=False, **given).read(source)
    name, values = columns["target"]
    rows = np.flatnonzero(present(values, name)[1])
    whole = np.zeros(source.n_rows)
    whole[rows] = amounts(columns, "frequency", rows) if "frequency" in columns else 1
    return _paired(whole, rows, Dependence.read(columns, rows), options.get("seed", 0))


def _paired(whole: Floats, rows: Any, dependence: Dependence, seed: int) -> Iterator[Floats]:
    rng, units = np.random.default_rng(seed), _units(dependence, len(rows))
    count = int(units.max(initial=0)) + 1
    while True:
        half = np.zeros(len(whole))
        if dependence.independent and whole.max() > 1:
            half += rng.binomial(whole.astype(np.int64), 0.5)
        else:
            half[rows] = whole[rows] * (rng.permutation(count) < count // 2)[units]
        yield from (half, whole - half)


def _units(dependence: Dependence, n_rows: int) -> Any:
    """A code for each row. A few long series are cut in time, as one would be."""
    clusters = dependence.clusters
    if dependence.times is None:
        return np.arange(n_rows) if clusters is None else clusters
    if clusters is not None and clusters.max() + 1 >= 2 * _STRETCHES:
        return clusters
    earlier = np.searchsorted(np.sort(dependence.times), dependence.times)
    return np.unique(earlier * _STRETCHES // n_rows, return_inverse=True)[1]
