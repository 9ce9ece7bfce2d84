"""`stability`: how often each column is chosen when selection sees half of the rows."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.api import column_names, select
from streamsel.backtesting import opened_for_runs
from streamsel.data.frame import Floats
from streamsel.data.source import Source
from streamsel.errors import StreamselError, StreamselWarning
from streamsel.inference.amounts import amounts
from streamsel.inference.dependence.finding import with_dependence
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.roles import Roles
from streamsel.inference.sample import first_sample
from streamsel.investing.spending import whole
from streamsel.kernels.block import Indices

#: A series is cut into this many stretches, long enough to keep the dependence within them.
_STRETCHES = 8
#: These shape the final fit, which has no say in what is chosen.
_OF_THE_FIT = ("smooth", "background", "monotone")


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
    runs, source = whole("runs", runs, 2), opened_for_runs("stability", data, options)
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
