"""Fitting and scoring acquisition policies, for the workloads that compare them.

If the output folder holds a folder `acquire-fits`, each fit is kept there and never repeated, so
that a long run can be resumed. Empty it after changing the code.
"""

import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import roc_auc_score

from bench.cube import cube
from bench.harness import Setting
from streamsel import acquire, select

#: PhysioNet's identifier, outcomes and severity scores, none of which is an input.
NOT_INPUTS = ["RecordID", "Length_of_stay", "Survival", "SAPS-I", "SOFA", "In-hospital_death"]


@dataclass(frozen=True)
class Fit:
    policy: acquire.Policy
    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class Outcome:
    """A policy on test rows: AUC or accuracy, the mean cost, and the predictions."""

    score: float
    cost: float
    prediction: np.ndarray


def fitted(setting: Setting, label: str, fit: Callable[[], acquire.Policy]) -> Fit:
    """`label` names the fit, and differs wherever its data or options do."""
    folder = setting.out / "acquire-fits"
    stem = re.sub(r"[^\w.=]+", "-", f"{'quick ' if setting.quick else ''}{label}")
    saved, times = folder / f"{stem}.safetensors", folder / f"{stem}.json"
    if times.exists():
        return Fit(acquire.load(saved), *json.loads(times.read_text()))
    wall, cpu = time.perf_counter(), time.process_time()
    made = Fit(fit(), time.perf_counter() - wall, time.process_time() - cpu)
    print(f"{label}: {made.seconds:.0f} s, {made.cpu_seconds:.0f} s of CPU", file=sys.stderr)
    if folder.is_dir():
        made.policy.save(saved)
        times.write_text(json.dumps([made.seconds, made.cpu_seconds]))
    return made


def cube_rows(setting: Setting, sigma: float, seed: int, width: int = 20) -> list[pa.Table]:
    """Training rows and fresh test rows."""
    sizes = (2000, 2000) if setting.quick else (10_000, 20_000)
    return [cube(n, sigma, 2 * seed + part, width) for part, n in enumerate(sizes)]


def cube_fit(
    setting: Setting, sigma: float, seed: int, method: Any, name: str, width: int = 20
) -> Fit:
    def fit() -> acquire.Policy:
        train = cube_rows(setting, sigma, seed, width)[0]
        return acquire.fit(train, "y", family="multinomial", method=method, seed=seed)

    return fitted(setting, f"cube {sigma} of {width} {name} seed {seed}", fit)


def physionet_fit(setting: Setting, seed: int, *, selected: bool = False) -> Fit:
    """Mortality, from set a. Doctors chose the tests, so a null is no result."""
    train, (*drop, target) = setting.table("physionet2012_set_a"), NOT_INPUTS

    def fit() -> acquire.Policy:
        pool = select(train, target, drop=drop) if selected else None
        return acquire.fit(train, target, pool=pool, drop=drop, missing="unavailable", seed=seed)

    return fitted(
        setting, f"physionet {'selected' if selected else 'unavailable'} seed {seed}", fit
    )


def codes(policy: acquire.Policy, test: pa.Table) -> np.ndarray:
    return np.array([policy.classes.index(label) for label in test[policy.target].to_pylist()])


def score(prediction: np.ndarray, y: np.ndarray) -> float:
    if prediction.ndim == 1:
        return float(roc_auc_score(y, prediction))
    return float(np.mean(prediction.argmax(1) == y))


def tested(policy: acquire.Policy, test: pa.Table, mean_cost: float | None = None) -> Outcome:
    result = policy.run(test, mean_cost=mean_cost)
    y = codes(policy, test)
    return Outcome(score(result.prediction, y), float(result.cost.mean()), result.prediction)


def spread(values: Sequence[float], digits: int, scale: float = 1) -> str:
    """The mean, and the standard deviation over seeds where there are several."""
    mean = f"{scale * np.mean(values):.{digits}f}"
    return mean if len(values) == 1 else f"{mean} ± {scale * np.std(values, ddof=1):.{digits}f}"


def worst_miss(outcomes: Sequence[Outcome], mean_cost: float) -> str:
    """How far the realised mean cost lay from the one asked for, in percent, in the worst seed."""
    return f"{max((100 * (outcome.cost / mean_cost - 1) for outcome in outcomes), key=abs):+.1f}"


def accuracy_row(outcomes: Sequence[Outcome]) -> dict[str, str]:
    return {
        "accuracy %": spread([outcome.score for outcome in outcomes], 2, 100),
        "features": spread([outcome.cost for outcome in outcomes], 2),
    }
