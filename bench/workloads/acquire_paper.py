"""Shim, Hwang and Yang (2018) rerun: its CUBE result, Tables 2 and 3, and Figures 2a and 5."""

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
)

#: The paper's encoder, reward and exploration, without what `JointDQN` adds for clinical data.
AS_PUBLISHED = {
    "slopes": False,
    "pretraining": 0,
    "shaped": False,
    "early_stops": 0,
    "steady": False,
}
published_joint = partial(JointDQN, **AS_PUBLISHED)
#: Each entry is a method, and the paper's accuracy and number of features.
CUBE_TENTH = {
    "set encoding": (published_joint(), "95.8 at 4.87"),
    "MLP": (MLP(), "96.98 at 20"),
}
#: The paper gives no price for CUBE-0.3. This one buys about as many features as it did.
priced_joint = partial(published_joint, cost_weight=0.035)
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

#: Chosen on the held-out rows of set a.
ON_MORTALITY = JointDQN(
    cost_weight=0.01, episodes=8000, updates=1200, memory=10_000, delay=50, pretraining=600
)
#: Random episodes over 42 columns are long, and a larger memory stays full of their late states.
BRIEF = {"episodes": 40_000, "updates": 2000, "memory": 5000, "delay": 20, "cost_weight": 0.02}
TABLE_3 = {
    "joint": ON_MORTALITY,
    "MLP": MLP(epochs=20),
    "RAM, n = 5": RAM(glimpses=5, updates=400),
    "RAM, n = 10": RAM(glimpses=10, updates=300),
    "RAM, n = 20": RAM(glimpses=20, updates=200),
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
    "joint": ("0.81 at 5.30",),
    "MLP": ("0.816 at 27.17", "0.735 at 27.17", "0.919 at 27.17", "0.725 at 27.17"),
    "RAM, n = 5": ("0.68", "0.69", "0.81", "0.61"),
    "RAM, n = 10": ("0.74", "0.77", "0.86", "0.68"),
    "RAM, n = 20": ("0.80", "0.78", "0.91", "0.75"),
    "modified RAM": ("0.81 at 2.07", "0.70 at 1.14", "0.90 at 2.32", "0.68 at 3.28"),
}


def sized(setting: Setting, method: Any) -> Any:
    """A quick run trains for a tenth as long."""
    lengths = (
        ("episodes", "updates", "pretraining", "epochs", "iterations") if setting.quick else ()
    )
    cut = {name: -(-value // 10) for name, value in vars(method).items() if name in lengths}
    return type(method)(**{**vars(method), **cut})


def on_cube(
    setting: Setting, name: str, method: Any, sigma: float, width: int = 20
) -> dict[str, Any]:
    fit = cube_fit(setting, sigma, 0, sized(setting, method), name, width)
    outcome = tested(fit.policy, cube_rows(setting, sigma, 0, width)[1])
    return {"method": name, **accuracy_row([outcome]), "CPU s": round(fit.cpu_seconds)}


def cube_tenth(setting: Setting) -> Table:
    rows = [
        {**on_cube(setting, name, method, 0.1), "paper": paper}
        for name, (method, paper) in CUBE_TENTH.items()
    ]
    return Table("CUBE-0.1, 20 features", rows)


def table_2(setting: Setting) -> Table:
    rows = [
        {**on_cube(setting, name, method, 0.3), "paper": paper}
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


def on_physionet(setting: Setting, task: str, name: str) -> str:
    train, test = (labelled(setting.table(f"physionet2012_set_{p}"), task) for p in "ab")
    fit = partial(acquire.fit, train, "y", method=sized(setting, TABLE_3[name]), missing="result")
    outcome = tested(fitted(setting, f"physionet {task} {name}", fit).policy, test)
    theirs = dict(zip(EVENTS, PUBLISHED.get(name, ()), strict=False)).get(task)
    return f"{outcome.score:.3f} at {outcome.cost:.3g}" + (f" ({theirs})" if theirs else "")


def table_3(setting: Setting) -> Table:
    """The joint method's settings are for mortality, so it has that task alone."""
    rows = [
        {"method": name}
        | {
            task: on_physionet(setting, task, name)
            for task in EVENTS
            if name != "joint" or task == "mortality"
        }
        for name in TABLE_3
    ]
    return Table("Table 3: AUC at mean features, set a → set b (the paper's in brackets)", rows)


def run(setting: Setting) -> list[Table]:
    tables = [cube_tenth(setting), table_2(setting), figure_2a(setting), figure_5(setting)]
    return tables if setting.data is None else [*tables, table_3(setting)]
