"""The default policy on PhysioNet, and on the thyroid data at its real prices."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.harness import Setting, Table
from bench.policies import fitted, physionet_fit, spread, tested
from streamsel import acquire

PHYSIONET_BUDGETS = (3, 5, 10)
THYROID_BUDGETS = (10, 24, 27)
#: All are below the price of TSH, the one test that settles most cases.
SMALL_BUDGETS = (0, 1, 4, 10, 20)
#: Classes 1 and 2 are hypothyroid, and class 3 is well.
WELL = 3
ERROR_COSTS = {(1, WELL): 2000, (2, WELL): 2000, (WELL, 1): 100, (WELL, 2): 100}
#: Each price is moved by a factor up to this, either way.
LARGEST_MOVE = 3


def at_budgets(policies: list[acquire.Policy], test: pa.Table, budget: float, digits: int) -> dict:
    outcomes = [tested(policy, test, budget) for policy in policies]
    return {
        "mean_cost": budget,
        policies[0].metric: spread([outcome.score for outcome in outcomes], digits),
        "spent": spread([outcome.cost for outcome in outcomes], 2),
    }


def physionet(setting: Setting, seeds: range) -> Table:
    test, rows = setting.table("physionet2012_set_b"), []
    for pool, selected in (("every column", False), ("a selected model", True)):
        policies = [physionet_fit(setting, seed, selected=selected).policy for seed in seeds]
        rows += [{"pool": pool, **at_budgets(policies, test, b, 3)} for b in PHYSIONET_BUDGETS]
    return Table("PhysioNet mortality, set a → set b", rows)


def thyroid_rows(setting: Setting, part: str) -> pa.Table:
    return setting.table("thyroid_ann").filter(pc.field("split") == part)


def thyroid_prices(setting: Setting, moved: int | None = None) -> pa.Table:
    """The real prices, or those moved at random by the seed `moved`."""
    table = setting.table("feature_costs").filter(pc.field("dataset") == "thyroid_ann")
    powers = np.random.default_rng(moved).uniform(-1, 1, table.num_rows)
    factors = 1.0 if moved is None else LARGEST_MOVE**powers
    return pa.table(
        {
            "column": table["feature"],
            "cost": table["cost"].to_numpy() * factors,
            "group": table["cost_group"],
            "group_cost": table["discounted_cost"].to_numpy() * factors,
        }
    )


def thyroid_policy(setting: Setting, label: str, seed: int, **options: Any) -> acquire.Policy:
    options = {"family": "multinomial", "drop": ["split", "FTI"], "seed": seed, **options}
    options.setdefault("costs", thyroid_prices(setting))
    fit = partial(acquire.fit, thyroid_rows(setting, "train"), "class", **options)
    return fitted(setting, f"thyroid {label} seed {seed}", fit).policy


def thyroid(setting: Setting, seeds: range) -> Table:
    policies = [thyroid_policy(setting, "default", seed) for seed in seeds]
    test = thyroid_rows(setting, "test")
    return Table("Thyroid", [at_budgets(policies, test, b, 4) for b in THYROID_BUDGETS])


def account(policy: acquire.Policy, test: pa.Table, **options: Any) -> dict:
    result = policy.run(test, **options)
    pairs = list(zip(test["class"].to_pylist(), result.decision.tolist(), strict=True))
    return {
        "missed": sum(truth != WELL == decision for truth, decision in pairs),
        "false alarms": sum(truth == WELL != decision for truth, decision in pairs),
        "spent": result.cost.mean(),
        "total": result.cost.mean() + np.mean([ERROR_COSTS.get(pair, 0) for pair in pairs]),
    }


def error_costs(setting: Setting, seeds: range) -> list[Table]:
    policies = [thyroid_policy(setting, "errors", s, error_costs=ERROR_COSTS) for s in seeds]
    return [moved_prices(setting, policies), small_budgets(setting, policies)]


def moved_prices(setting: Setting, policies: list[acquire.Policy]) -> Table:
    test, rows = thyroid_rows(setting, "test"), []
    for seed, policy in enumerate(policies):
        today = thyroid_prices(setting, moved=seed)
        refitted = thyroid_policy(setting, "moved", seed, error_costs=ERROR_COSTS, costs=today)
        moved = account(policy, test, costs=today)["total"]
        again = account(refitted, test)["total"]
        rows.append(
            {
                "seed": seed,
                **account(policy, test),
                "total at moved prices": moved,
                "refitted": again,
                "excess %": 100 * (moved / again - 1),
            }
        )
    return Table("Thyroid with error costs", rows)


def small_budgets(setting: Setting, policies: list[acquire.Policy]) -> Table:
    test, rows = thyroid_rows(setting, "test"), []
    for budget in SMALL_BUDGETS:
        accounts = [account(policy, test, mean_cost=budget) for policy in policies]
        figures = {name: spread([a[name] for a in accounts], 1) for name in accounts[0]}
        rows.append({"mean_cost": budget, **figures})
    return Table("Thyroid with error costs, on a small budget", rows)


def run(setting: Setting) -> list[Table]:
    seeds = range(1 if setting.quick else 3)
    return [physionet(setting, seeds), thyroid(setting, seeds), *error_costs(setting, seeds)]
