"""The default policy on PhysioNet, and against the best fixed subset at real prices."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import streamsel as ss
from bench.harness import Setting, Table, split
from bench.policies import NOT_INPUTS, codes, fitted, score, spread, tested, worst_miss
from streamsel import acquire

#: Just under 5.3 columns, so that sampling error does not carry the mean over it.
PHYSIONET_BUDGET = 5.15
PRICED = {
    "thyroid_ann": ("class", "multinomial", ["split", "FTI"], (10, 24, 27, 35, 50)),
    "heart_disease": ("disease", "binomial", ["site", "num"], (2, 4, 20, 100, 200, 300)),
}
RESAMPLES = 200


def fit(
    train: pa.Table, target: str, *, select: bool, method: str = "auto", **options: Any
) -> acquire.Policy:
    shared = {name: options[name] for name in ("family", "drop", "seed")}
    pool = ss.select(train, target, **shared) if select else None
    return acquire.fit(train, target, pool=pool, method=method, **options)


def physionet(setting: Setting, seeds: range) -> Table:
    train, test = (setting.table(f"physionet2012_set_{part}") for part in "ab")
    rows = []
    for missing in ("result", "unavailable"):
        for select in (False, True):
            work = partial(fit, train, NOT_INPUTS[-1], select=select, family="binomial")
            fits = [
                fitted(
                    setting,
                    f"physionet {missing} select={select} seed {seed}",
                    partial(work, drop=NOT_INPUTS[:-1], missing=missing, seed=seed),
                )
                for seed in seeds
            ]
            outcomes = [tested(made.policy, test, PHYSIONET_BUDGET) for made in fits]
            rows.append(
                {
                    "missing": missing,
                    "pool": f"{'selected' if select else 'all'} {len(fits[0].policy.columns)}",
                    "AUC": spread([outcome.score for outcome in outcomes], 3),
                    "columns paid for": spread([outcome.cost for outcome in outcomes], 2),
                    "CPU s": spread([made.cpu_seconds for made in fits], 0),
                }
            )
    return Table("PhysioNet mortality, set a → set b", rows)


def prices(setting: Setting, name: str) -> pa.Table:
    table = setting.table("feature_costs").filter(pc.field("dataset") == name)
    fields = ("feature", "cost", "cost_group", "discounted_cost")
    return table.select(fields).rename_columns(["column", "cost", "group", "group_cost"])


def parts(table: pa.Table, seed: int) -> tuple[pa.Table, pa.Table]:
    """The thyroid data has a split of its own."""
    if "split" in table.column_names:
        return tuple(table.filter(pc.field("split") == part) for part in ("train", "test"))
    return split(table, seed)


def paired_error(ours: np.ndarray, theirs: np.ndarray, y: np.ndarray) -> float:
    """The bootstrap standard error of the difference in score on these test rows."""
    draws = np.random.default_rng(0).integers(len(y), size=(RESAMPLES, len(y)))
    return float(np.std([score(ours[d], y[d]) - score(theirs[d], y[d]) for d in draws]))


def priced(setting: Setting, name: str, seeds: range) -> Table:
    target, family, drop, budgets = PRICED[name]
    splits = [parts(setting.table(name), seed) for seed in seeds]
    options = {"family": family, "drop": drop, "costs": prices(setting, name)}
    rows = []
    for select in (False, True):
        policies = [
            [
                fitted(
                    setting,
                    f"{name} {method} select={select} seed {seed}",
                    partial(fit, train, target, select=select, method=method, seed=seed, **options),
                ).policy
                for method in ("auto", "fixed-subset")
            ]
            for seed, (train, _) in zip(seeds, splits, strict=True)
        ]
        for budget in budgets:
            pairs, errors = [], []
            for both, (_, test) in zip(policies, splits, strict=True):
                ours, theirs = (tested(policy, test, budget) for policy in both)
                pairs.append((ours, theirs))
                errors.append(
                    paired_error(ours.prediction, theirs.prediction, codes(both[0], test))
                )
            rows.append(
                {
                    "pool": "selected" if select else "all",
                    "mean_cost": budget,
                    "streamsel": spread([ours.score for ours, _ in pairs], 3),
                    "its cost": spread([ours.cost for ours, _ in pairs], 1),
                    "worst miss %": worst_miss([ours for ours, _ in pairs], budget),
                    "fixed subset": spread([theirs.score for _, theirs in pairs], 3),
                    "subset's cost": spread([theirs.cost for _, theirs in pairs], 1),
                    "difference": f"{np.mean([a.score - b.score for a, b in pairs]):+.3f}",
                    "standard error": f"{np.mean(errors):.3f}",
                }
            )
    return Table(f"{name} at its real prices: {policies[0][0].metric}", rows)


def run(setting: Setting) -> list[Table]:
    seeds = range(1 if setting.quick else 3)
    return [physionet(setting, seeds), *(priced(setting, name, seeds) for name in PRICED)]
