"""River's drifting streams: the learners beside River's adaptive tree and forest."""

import time
from typing import Any

import numpy as np

from bench.harness import Setting, Table

Rows = list[tuple[dict[Any, Any], Any]]


def streams(n_rows: int, seed: int) -> dict[str, Rows]:
    """The first three change abruptly, three times. The others drift all along."""
    from river.datasets import synth

    concepts = {
        "SEA": [synth.SEA(variant, noise=0.1, seed=seed + variant) for variant in range(4)],
        "Agrawal": [synth.Agrawal(function, seed=seed + function) for function in (0, 2, 4, 6)],
        "Sine": [synth.Sine(function, seed=seed + function) for function in range(4)],
        "Hyperplane": [synth.Hyperplane(seed, n_drift_features=5, mag_change=0.01)],
        "RandomRBFDrift": [synth.RandomRBFDrift(seed, seed, change_speed=0.001)],
    }
    return {
        name: [row for part in parts for row in part.take(n_rows // len(parts))]
        for name, parts in concepts.items()
    }


def progressive(learner: Any, rows: Rows) -> tuple[float, int]:
    """The accuracy, and the microseconds of CPU time to predict and learn a row."""
    right, start = 0, time.process_time()
    for x, y in rows:
        right += learner.predict_one(x) == y
        learner.learn_one(x, y)
    return right / len(rows), round(1e6 * (time.process_time() - start) / len(rows))


def run(setting: Setting) -> list[Table]:
    from river import forest, tree

    from streamsel.river import OnlineClassifier

    learners = {
        "streamsel": OnlineClassifier(),
        "adaptive tree": tree.HoeffdingAdaptiveTreeClassifier(seed=0),
        "adaptive forest": forest.ARFClassifier(seed=0),
    }
    for rows in streams(1000, 0).values():  # Loads the kernels.
        progressive(OnlineClassifier(), rows)
    n_rows, results = 2000 if setting.quick else 20_000, []
    for name, rows in streams(n_rows, 11).items():
        found: dict[str, Any] = {"stream": name}
        for label, learner in learners.items():
            found[label], found[f"{label}, µs a row"] = progressive(learner.clone(), rows)
        results.append(found)
    means = {key: np.mean([found[key] for found in results]) for key in list(results[0])[1:]}
    return [
        Table(f"Progressive accuracy on {n_rows:,} rows", [*results, {"stream": "mean", **means}])
    ]
