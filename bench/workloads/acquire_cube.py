"""The default policy on CUBE, beside the fixed comparisons and the Bayes limit."""

import streamsel as ss
from bench.cube import bayes_accuracy
from bench.harness import Setting, Table
from bench.policies import (
    Fit,
    accuracy_row,
    cube_fit,
    cube_rows,
    fitted,
    spread,
    tested,
    worst_miss,
)
from streamsel import acquire

#: Just under 4.0 and 5.4 features, so that sampling error does not carry the mean over them.
BUDGETS = {0.1: 3.93, 0.3: 5.3}
OTHER_BUDGETS = (0.5, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 12.0)


def selected_first(setting: Setting, sigma: float, seed: int) -> Fit:
    def fit() -> acquire.Policy:
        train = cube_rows(setting, sigma, seed, 100)[0]
        model = ss.select(train, "y", family="multinomial", seed=seed)
        return acquire.fit(train, "y", pool=model, seed=seed)

    return fitted(setting, f"cube {sigma} of 100 selected seed {seed}", fit)


def run(setting: Setting) -> list[Table]:
    seeds = range(1 if setting.quick else 3)
    accuracy, budgets = [], []
    for sigma, budget in BUDGETS.items():
        tests = [cube_rows(setting, sigma, seed, 100)[1] for seed in seeds]
        default = [cube_fit(setting, sigma, seed, "auto", "default") for seed in seeds]
        contenders = {
            "streamsel, 20 features": default,
            "streamsel, 100 features, selection first": [
                selected_first(setting, sigma, seed) for seed in seeds
            ],
            **{
                f"{name}, 20 features": [cube_fit(setting, sigma, 0, name, name)]
                for name in ("fixed-order", "fixed-subset")
            },
        }
        for name, fits in contenders.items():
            outcomes = [tested(f.policy, t, budget) for f, t in zip(fits, tests, strict=False)]
            accuracy.append(
                {
                    "σ": sigma,
                    "policy": name,
                    **accuracy_row(outcomes),
                    "pool": spread([len(fit.policy.columns) for fit in fits], 1),
                    "CPU s": spread([fit.cpu_seconds for fit in fits], 0),
                    "wall s": spread([fit.seconds for fit in fits], 0),
                }
            )
        limit = spread([bayes_accuracy(test, sigma) for test in tests], 2, 100)
        accuracy.append({"σ": sigma, "policy": "Bayes limit, all features", "accuracy %": limit})
        for asked in OTHER_BUDGETS:
            outcomes = [tested(f.policy, t, asked) for f, t in zip(default, tests, strict=True)]
            budgets.append(
                {
                    "σ": sigma,
                    "mean_cost": asked,
                    **accuracy_row(outcomes),
                    "worst miss %": worst_miss(outcomes, asked),
                }
            )
    return [Table("CUBE", accuracy), Table("One fit at other budgets", budgets)]
