"""River's drifting streams: the learners beside River's adaptive tree and forest."""

import time
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from bench.harness import Setting, Table

Rows = list[tuple[dict[Any, Any], Any]]
TURN_ROWS = 1000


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


def progressive(learners: dict[str, Any], rows: Rows) -> dict[str, float]:
    """Accuracy, and CPU time to predict and learn. They take turns, and so share any noise."""
    right, seconds = Counter[str](), defaultdict[str, list[float]](list)
    for start in range(0, len(rows), TURN_ROWS):
        for label, learner in learners.items():
            for x, y in rows[start : start + TURN_ROWS]:
                before = time.process_time()
                right[label] += learner.predict_one(x) == y
                learner.learn_one(x, y)
                seconds[label].append(time.process_time() - before)
    found = {label: count / len(rows) for label, count in right.items()}
    found |= {f"{label}, µs a row": round(1e6 * np.mean(own)) for label, own in seconds.items()}
    return found | {"streamsel, longest ms": round(1e3 * max(seconds["streamsel"]))}


def run(setting: Setting) -> list[Table]:
    from river import datasets, forest, tree

    from streamsel.river import OnlineClassifier

    def compared(name: str, rows: Rows) -> dict[str, Any]:
        learners = {
            "streamsel": OnlineClassifier(),
            "adaptive tree": tree.HoeffdingAdaptiveTreeClassifier(seed=0),
            "adaptive forest": forest.ARFClassifier(seed=0),
        }
        return {"stream": name, **progressive(learners, rows)}

    own = {one.__name__: list(one()) for one in (datasets.Bananas, datasets.ImageSegments)}
    for rows in (streams(600, 0) | own).values():  # Loads the kernels.
        progressive({"streamsel": OnlineClassifier()}, rows[:600])
    n_rows = 2000 if setting.quick else 20_000
    drifting = [compared(*stream) for stream in streams(n_rows, 11).items()]
    means = {key: np.mean([found[key] for found in drifting]) for key in list(drifting[0])[1:-1]}
    return [
        Table(f"Progressive accuracy on {n_rows:,} rows", [*drifting, {"stream": "mean", **means}]),
        Table("Short streams that do not drift", [compared(*stream) for stream in own.items()]),
    ]
