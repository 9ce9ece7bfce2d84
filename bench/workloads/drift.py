"""River pipelines on streams of rows: a change of concept among 500 noise features, and SMS."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from bench.harness import Setting, Skipped, Table
from streamsel.compare.methods import validate
from streamsel.compare.streams import ACTIVE, drifting

NOISE, K = 500, ACTIVE
#: Selections are counted from this row on, as SelectKBest's first are close to random.
_SETTLED = 250
OURS = "streamsel OnlineSelector"


@dataclass(frozen=True)
class Stream:
    """Features 0 to 4 matter in the first half of the rows, and 5 to 9 in the second."""

    task: str
    n_rows: int
    seed: int

    def truth(self, row: int) -> range:
        return range(K) if row < self.n_rows // 2 else range(K, 2 * K)

    def __iter__(self) -> Iterator[tuple[dict[int, float], Any]]:
        binary = self.task == "classification"
        table = drifting(self.n_rows, 2 * K + NOISE, binary=binary, seed=self.seed)
        for x, y in zip(table.X, table.y.tolist(), strict=True):
            yield dict(enumerate(x.tolist())), bool(y) if binary else y


def pipelines(task: str) -> dict[str, Callable[[], tuple[Any, Any]]]:
    """How to make each selector and the learner behind it, all with their default settings."""
    from river import feature_selection, linear_model, stats

    from streamsel.river import OnlineSelector

    classifying = task == "classification"
    learner = linear_model.LogisticRegression if classifying else linear_model.LinearRegression
    makers: dict[str, Callable[[], tuple[Any, Any]]] = {
        OURS: lambda: (OnlineSelector(), learner()),
        f"SelectKBest, told k = {K}": lambda: (
            feature_selection.SelectKBest(stats.PearsonCorr(), k=K, use_abs=True),
            learner(),
        ),
    }
    # On all 510 features, the regression diverges at its default learning rate.
    return makers | ({"no selection": lambda: (None, learner())} if classifying else {})


def on_stream(stream: Stream, selector: Any, learner: Any) -> dict[str, Any]:
    half, seen = stream.n_rows // 2, []

    def watched() -> Iterator[tuple[dict[int, float], Any]]:
        for number, (x, target) in enumerate(rows):
            if number >= _SETTLED and selector is not None:
                seen.append(set(selector.transform_one(x)))
            yield x, target

    rows, n_classes = list(stream), 2 * (stream.task == "classification")
    y = np.array([target for _, target in rows])
    guess, seconds = validate(selector, learner, watched(), n_classes)

    def score(rows: slice) -> float:
        if stream.task == "classification":
            return float(np.mean((guess[rows] > 0.5) == y[rows]))
        return float(1 - np.mean((y[rows] - guess[rows]) ** 2) / y[rows].var())

    figures = {
        "score": score(slice(None)),
        "before the change": score(slice(half)),
        "after it": score(slice(half, None)),
    }
    if selector is not None:
        final, truth, ever = seen[-1], set(stream.truth(stream.n_rows)), set().union(*seen)
        figures |= {
            "true at the end": len(final & truth),
            "others at the end": len(final - truth),
            "noise features ever selected": sum(key >= 2 * K for key in ever),
        }
    return figures | {"µs a row": round(1e6 * seconds / stream.n_rows)}


def drift(task: str, n_rows: int, seeds: int) -> Table:
    runs = {
        name: [on_stream(Stream(task, n_rows, seed), *make()) for seed in range(seeds)]
        for name, make in pipelines(task).items()
    }
    rows = []
    for name, found in runs.items():
        means = {key: float(np.mean([run[key] for run in found])) for key in found[0]}
        leads = [ours["score"] - run["score"] for ours, run in zip(runs[OURS], found, strict=True)]
        rows.append({"selector": name, **means, "least lead": None if name == OURS else min(leads)})
    measure = "accuracy" if task == "classification" else "R²"
    title = f"Progressive {measure}, {n_rows:,} rows with a change halfway, mean of {seeds} seeds"
    return Table(title, rows, plot=("selector", "score"))


def false_selections(seeds: int) -> Table:
    """Many streams, fed to the windows directly because dicts of 510 keys would take the time."""
    import pyarrow as pa

    from streamsel.data.source import Matrix
    from streamsel.engine.options import Options, Uses
    from streamsel.engine.streams.search import WindowSearch
    from streamsel.engine.streams.window import Window
    from streamsel.features.catalogue import generators_for
    from streamsel.inference.family import family_named
    from streamsel.inference.roles import Roles

    options = Options(0.05, None, *generators_for(False, text=False))
    rows = []
    for name, slope, count, family in (
        ("no signal", 0.0, 24, "binomial"),
        ("one change", 1.0, 24, "binomial"),
        ("one change", 1.0, 24, "gaussian"),
    ):
        false = total = 0
        for seed in range(seeds):
            rng = np.random.default_rng(1000 + seed)
            windows = WindowSearch(Roles("y"), Uses(), options)
            for number in range(count):
                real = range(K) if number < count // 2 else range(K, 2 * K)
                X = rng.standard_normal((250, 2 * K + NOISE))
                signal = slope * X[:, real].sum(axis=1)
                binary = family == "binomial"
                y = rng.random(250) < expit(signal) if binary else rng.normal(signal, 2)
                before = len(windows.selection.discoveries)
                matrix = Matrix([f"x{j}" for j in range(X.shape[1])], X)
                windows.advance(Window(pa.table({"y": y}), family_named(family), (), [matrix]))
                entered = [int(d.name[1:]) for d in windows.selection.discoveries[before:]]
                total += len(entered)
                false += sum(not slope or column not in real for column in entered)
        rows.append(
            {
                "stream": f"{name}, {family}",
                "selections": total / seeds,
                "false": false / seeds,
                "mFDR": false / (total + seeds),
            }
        )
    return Table(f"False selections at alpha = 0.05, 24 windows, mean of {seeds} seeds", rows)


def sms(setting: Setting) -> Table:
    from river import feature_extraction, linear_model, optim
    from sklearn.metrics import roc_auc_score

    from streamsel.river import OnlineSelector

    table, words = setting.table("sms_spam"), feature_extraction.BagOfWords()
    labelled = zip(table["text"].to_pylist(), table["label"].to_pylist(), strict=True)
    stream = [(words.transform_one(text), label == "spam") for text, label in labelled]
    y = np.array([spam for _, spam in stream])
    rows = []
    for rate in (0.01, 0.1):
        for name, selector in ((OURS, OnlineSelector()), ("no selection", None)):
            learner = linear_model.LogisticRegression(optim.SGD(rate))
            guess, _ = validate(selector, learner, stream, 2)
            half = len(y) // 2
            rows.append(
                {
                    "selector": name,
                    "learning rate": rate,
                    "AUC": float(roc_auc_score(y, guess)),
                    "AUC, second half": float(roc_auc_score(y[half:], guess[half:])),
                    "words": len(learner.weights if selector is None else selector.selected),
                }
            )
    return Table("SMS spam in file order, progressive scores", rows)


def run(setting: Setting) -> list[Table]:
    n_rows, seeds = (2000, 1) if setting.quick else (4000, 5)
    tables = [drift(task, n_rows, seeds) for task in ("classification", "regression")]
    tables.append(false_selections(5 if setting.quick else 100))
    try:
        tables.append(sms(setting))
    except Skipped as reason:
        print(f"drift on SMS skipped: {reason}", file=sys.stderr)
    return tables
