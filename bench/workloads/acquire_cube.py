"""The default policy on CUBE, beside the Bayes limit."""

from bench.cube import bayes_accuracy
from bench.harness import Setting, Table
from bench.policies import accuracy_row, cube_fit, cube_rows, spread, tested, worst_miss

BUDGETS = {0.1: (2.0, 3.0, 3.9, 8.0), 0.3: (2.0, 4.0, 5.1, 8.0)}


def at_sigma(setting: Setting, sigma: float, seeds: range) -> list[dict]:
    tests = [cube_rows(setting, sigma, seed)[1] for seed in seeds]
    fits = [cube_fit(setting, sigma, seed, "auto", "default") for seed in seeds]
    rows = []
    for budget in BUDGETS[sigma]:
        outcomes = [tested(fit.policy, test, budget) for fit, test in zip(fits, tests, strict=True)]
        miss = worst_miss(outcomes, budget)
        rows.append({"σ": sigma, "mean_cost": budget, **accuracy_row(outcomes), "miss %": miss})
    limit = spread([bayes_accuracy(test, sigma) for test in tests], 2, 100)
    return [*rows, {"σ": sigma, "mean_cost": "Bayes limit", "accuracy %": limit}]


def run(setting: Setting) -> list[Table]:
    seeds = range(1 if setting.quick else 3)
    return [Table("CUBE", [row for sigma in BUDGETS for row in at_sigma(setting, sigma, seeds)])]
