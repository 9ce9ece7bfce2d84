"""`OnlineClassifier` beside River's scaled logistic regression, in progressive validation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.harness import Setting, Table
from streamsel.compare.methods import validate

NOISE, AGRAWAL_ROWS = 200, 10_000
Rows = list[tuple[dict[Any, Any], Any]]


def streams(setting: Setting) -> dict[str, Callable[[], Rows]]:
    from river import datasets, feature_extraction

    def sms() -> Rows:
        words, rows = feature_extraction.BagOfWords(), setting.table("sms_spam").to_pylist()
        return [(dict(words.transform_one(row["text"])), row["label"]) for row in rows]

    def electricity() -> Rows:
        table = setting.table("elec2")
        features = table.drop_columns(["t", "y"]).to_pylist()
        return list(zip(features, table["y"].to_pylist(), strict=True))

    agrawal = datasets.synth.Agrawal(classification_function=0, seed=0)
    bundled: dict[str, Callable[[], Rows]] = {
        "Phishing": lambda: list(datasets.Phishing()),
        "ImageSegments": lambda: list(datasets.ImageSegments()),
        "Agrawal": lambda: list(agrawal.take(AGRAWAL_ROWS)),
    }
    return bundled | ({"sms_spam": sms, "elec2": electricity} if setting.data else {})


def with_noise(rows: Rows, width: int) -> Iterator[tuple[dict[Any, Any], Any]]:
    rng, keys = np.random.default_rng(0), [f"noise {j}" for j in range(width)]
    for x, y in rows:
        yield x | dict(zip(keys, rng.normal(size=width).tolist(), strict=True)), y


def accuracies(name: str, rows: Rows, noise: int) -> dict[str, Any]:
    from river import linear_model, preprocessing

    from streamsel.river import OnlineClassifier

    labels, y = np.unique([label for _, label in rows], return_inverse=True)
    two = len(labels) == 2
    rows = [(x, bool(code) if two else code) for (x, _), code in zip(rows, y.tolist(), strict=True)]
    linear = linear_model.LogisticRegression if two else linear_model.SoftmaxRegression
    learners = {
        "streamsel": OnlineClassifier(),
        "scaled logistic": preprocessing.StandardScaler() | linear(),
        **({"unscaled logistic": linear()} if name == "sms_spam" else {}),
    }
    found: dict[str, Any] = {"stream": name, "rows": len(rows), "noise columns": noise}
    for label, learner in learners.items():
        chances, seconds = validate(None, learner, with_noise(rows, noise), len(labels))
        found[label] = float(np.mean((chances > 0.5 if two else chances.argmax(axis=1)) == y))
        found[f"{label}, µs a row"] = round(1e6 * seconds / len(rows))
    return found


def run(setting: Setting) -> list[Table]:
    results = []
    for name, make in streams(setting).items():
        rows = make()[: 1000 if setting.quick else None]
        results += [
            accuracies(name, rows, noise) for noise in ((0, NOISE), (0,))[name == "Agrawal"]
        ]
    return [Table("Progressive accuracy", results)]
