"""River pipelines on streams of rows: a change of concept among 500 noise features, and SMS."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from bench.harness import Setting, Skipped, Table

NOISE, K = 500, 5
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
        rng = np.random.default_rng(self.seed)
        slopes = rng.uniform(0.5, 1.5, 2 * K) * rng.choice([-1, 1], 2 * K)
        for row in range(self.n_rows):
            x, real = rng.normal(size=2 * K + NOISE), list(self.truth(row))
            signal = float(x[real] @ slopes[real])
            if self.task == "classification":
                y: Any = bool(rng.random() < expit(signal))
            else:
                y = signal + 2 * float(rng.normal())
            yield dict(enumerate(x.tolist())), y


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


def progressive(
    selector: Any,
    learner: Any,
    rows: Iterable[tuple[Any, Any]],
    watch: Callable[[int, Any], None] = lambda row, kept: None,
) -> tuple[Any, Any, float]:
    """Each row's target and the prediction made before it was learnt from, and the CPU seconds.

    The steps are chained here because River 0.27's Pipeline trains the learner behind SelectKBest
    on every feature, selected or not, which would handicap it.
    """
    classifying = hasattr(learner, "predict_proba_one")
    targets, predictions, seconds = [], [], 0.0
    for row, (x, y) in enumerate(rows):
        start = time.process_time()
        kept = x if selector is None else selector.transform_one(x)
        guess = learner.predict_proba_one(kept)[True] if classifying else learner.predict_one(kept)
        learner.learn_one(kept, y)
        if selector is not None:
            selector.learn_one(x, y)
        seconds += time.process_time() - start
        targets.append(y)
        predictions.append(guess)
        watch(row, kept)
    return np.array(targets), np.array(predictions), seconds


def on_stream(stream: Stream, selector: Any, learner: Any) -> dict[str, Any]:
    half, seen = stream.n_rows // 2, []

    def watch(row: int, kept: Any) -> None:
        if row >= _SETTLED and selector is not None:
            seen.append(set(kept))

    y, guess, seconds = progressive(selector, learner, stream, watch)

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
    from scipy import sparse

    from streamsel.engine.drivers.windows import Window, Windows

    rows = []
    for name, slope, count, family in (
        ("no signal", 0.0, 24, "binomial"),
        ("one change", 1.0, 24, "binomial"),
        ("one change", 1.0, 24, "gaussian"),
    ):
        false = total = 0
        for seed in range(seeds):
            rng, windows = np.random.default_rng(1000 + seed), Windows(0.05)
            for number in range(count):
                real = range(K) if number < count // 2 else range(K, 2 * K)
                X = rng.standard_normal((250, 2 * K + NOISE))
                signal = slope * X[:, real].sum(axis=1)
                binary = family == "binomial"
                y = rng.random(250) < expit(signal) if binary else rng.normal(signal, 2)
                before = set(windows.terms)
                windows.advance(Window(range(X.shape[1]), sparse.csc_array(X), y.tolist(), family))
                entered = set(windows.terms) - before
                total += len(entered)
                false += len(entered - set(real if slope else ()))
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
    rows = []
    for rate in (0.01, 0.1):
        for name, selector in ((OURS, OnlineSelector()), ("no selection", None)):
            learner = linear_model.LogisticRegression(optim.SGD(rate))
            y, guess, _ = progressive(selector, learner, stream)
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
