"""Shim, Hwang and Yang (2018) rerun: its CUBE result, Tables 2 and 3, and Figures 2a and 5."""

from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from bench.harness import Setting, Table
from bench.policies import NOT_INPUTS, accuracy_row, cube_fit, cube_rows, fitted, tested
from streamsel import acquire
from streamsel.acquire.methods import (
    DWSC,
    MLP,
    RAM,
    JointDQN,
    ModifiedRAM,
    QOnly,
    Separate,
)

#: Each entry is a method, and the paper's accuracy and number of features.
CUBE_TENTH = {
    "set encoding": (JointDQN(), "95.8 at 4.87"),
    "MLP": (MLP(), "96.98 at 20"),
}
#: The paper gives no price for CUBE-0.3. This one buys about as many features as it did.
priced_joint = partial(JointDQN, cost_weight=0.035)
#: The paper's optimiser and Q-learning, without what `JointDQN` adds by default.
PLAIN = {"learning_rate": 1e-3, "anneal": False, "double": False, "dueling": False}
TABLE_2 = {
    "set encoding": (priced_joint(), "85.8 at 7.03"),
    "set encoding, plain": (priced_joint(**PLAIN), "85.8 at 7.03"),
    "modified RAM": (ModifiedRAM(), "85.4 at 6.77"),
    "RAM, n = 6": (RAM(glimpses=6), "78.6 at 6"),
    "RAM, n = 8": (RAM(glimpses=8), "84.9 at 8"),
    "RAM, n = 10": (RAM(glimpses=10), "86.7 at 10"),
}
#: Methods that the paper names without giving a CUBE figure.
UNREPORTED = {"Q-only": QOnly(), "DWSC": DWSC()}

#: Chosen on the held-out rows of set a, for mortality. Random episodes over 42 columns are long,
#: and a larger memory stays so full of their late states that the policy never learns to stop.
BRIEF = {"episodes": 40_000, "updates": 2000, "memory": 5000, "delay": 20, "cost_weight": 0.02}
TABLE_3 = {
    "MLP": MLP(epochs=20),
    "RAM, n = 5": RAM(glimpses=5, updates=400),
    "RAM, n = 10": RAM(glimpses=10, updates=300),
    "RAM, n = 20": RAM(glimpses=20, updates=200),
    "no encoding": Separate(**BRIEF),
    "set encoding": JointDQN(**BRIEF),
    "modified RAM": ModifiedRAM(cost_weight=0.01, updates=400),
    "Q-only": QOnly(**BRIEF),
    "DWSC": DWSC(cost_weight=0.01, iterations=8, rollouts=30_000),
}
EVENTS = {
    "mortality": pc.field("In-hospital_death") == 1,
    "stay < 3 days": pc.coalesce(pc.field("Length_of_stay") < 3, pc.scalar(True)),
    "cardiac": pc.field("ICUType") == 2,
    "surgery": pc.field("ICUType") == 4,
}
#: The paper's AUC and features, in the order of EVENTS.
PUBLISHED = {
    "MLP": ("0.816 at 27.17", "0.735 at 27.17", "0.919 at 27.17", "0.725 at 27.17"),
    "RAM, n = 5": ("0.68", "0.69", "0.81", "0.61"),
    "RAM, n = 10": ("0.74", "0.77", "0.86", "0.68"),
    "RAM, n = 20": ("0.80", "0.78", "0.91", "0.75"),
    "no encoding": ("0.74 at 1.01", "0.70 at 3.23", "0.82 at 6.02", "0.63 at 1.01"),
    "set encoding": ("0.81 at 5.30", "0.74 at 3.90", "0.87 at 5.78", "0.67 at 5.07"),
    "modified RAM": ("0.81 at 2.07", "0.70 at 1.14", "0.90 at 2.32", "0.68 at 3.28"),
}


def sized(setting: Setting, method: Any) -> Any:
    """A quick run trains for a tenth as long."""
    lengths = ("episodes", "updates", "epochs", "iterations") if setting.quick else ()
    cut = {name: max(value // 10, 1) for name, value in vars(method).items() if name in lengths}
    return type(method)(**{**vars(method), **cut})


def on_cube(
    setting: Setting, name: str, method: Any, sigma: float, n_seeds: int = 1, width: int = 20
) -> dict[str, Any]:
    seeds = range(1 if setting.quick else n_seeds)
    fits = [cube_fit(setting, sigma, s, sized(setting, method), name, width) for s in seeds]
    tests = [cube_rows(setting, sigma, seed, width)[1] for seed in seeds]
    outcomes = [tested(fit.policy, test) for fit, test in zip(fits, tests, strict=True)]
    return {"method": name, **accuracy_row(outcomes), "CPU s": round(fits[0].cpu_seconds)}


def cube_tenth(setting: Setting) -> Table:
    rows = [
        {**on_cube(setting, name, method, 0.1, 3), "paper": paper}
        for name, (method, paper) in CUBE_TENTH.items()
    ]
    return Table("CUBE-0.1, 20 features", rows)


def table_2(setting: Setting) -> Table:
    rows = [
        {**on_cube(setting, name, method, 0.3, 3), "paper": paper}
        for name, (method, paper) in TABLE_2.items()
    ]
    rows += [on_cube(setting, name, method, 0.3) for name, method in UNREPORTED.items()]
    return Table("Table 2: CUBE-0.3, 20 features", rows)


def figure_2a(setting: Setting) -> Table:
    rows = [
        on_cube(
            setting, f"{k} shared", priced_joint(encoder="naive", shared_layers=k), 0.3, width=100
        )
        for k in range(4)
    ]
    return Table("Figure 2a: shared layers, CUBE-0.3 with 100 features", rows)


def figure_5(setting: Setting) -> Table:
    encoders = {"set encoding": priced_joint(), "0 shared": priced_joint(encoder="naive")}
    rows = [
        {"width": width, **on_cube(setting, name, method, 0.3, width=width)}
        for name, method in encoders.items()
        for width in (20, 100)
    ]
    return Table("Figure 5: set and naive encoding as idle features are added, CUBE-0.3", rows)


def labelled(table: pa.Table, task: str) -> pa.Table:
    inputs = [name for name in table.column_names if name not in NOT_INPUTS]
    if task in ("cardiac", "surgery"):
        inputs.remove("ICUType")
    return ds.dataset(table).to_table({**{n: pc.field(n) for n in inputs}, "y": EVENTS[task]})


def on_physionet(setting: Setting, label: str, train: pa.Table, method: Any) -> acquire.Policy:
    """A joint Q-learner that asks for nothing is fitted once more, at half the price."""
    policy = fitted(setting, label, partial(acquire.fit, train, "y", method=method)).policy
    if policy.default_cost or not isinstance(method, JointDQN):
        return policy
    cheaper = replace(method, cost_weight=method.cost_weight / 2)
    fit = partial(acquire.fit, train, "y", method=cheaper)
    return fitted(setting, f"{label} at half price", fit).policy


def table_3(setting: Setting) -> Table:
    rows = [{"method": name} for name in [*TABLE_3, "streamsel's default"]]
    for k, task in enumerate(EVENTS):
        train, test = (labelled(setting.table(f"physionet2012_set_{p}"), task) for p in "ab")
        methods = [*(sized(setting, method) for method in TABLE_3.values()), "auto"]
        for row, method in zip(rows, methods, strict=True):
            policy = on_physionet(setting, f"physionet {task} {row['method']}", train, method)
            outcome = tested(policy, test, 5.0 if method == "auto" else None)
            theirs = f" ({PUBLISHED[row['method']][k]})" if row["method"] in PUBLISHED else ""
            row[task] = f"{outcome.score:.3f} at {outcome.cost:.3g}{theirs}"
    return Table("Table 3: AUC at mean features, set a → set b (the paper's in brackets)", rows)


def run(setting: Setting) -> list[Table]:
    tables = [cube_tenth(setting), table_2(setting), figure_2a(setting), figure_5(setting)]
    return tables if setting.data is None else [*tables, table_3(setting)]
