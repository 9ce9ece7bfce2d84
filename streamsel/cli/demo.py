"""`streamsel demo`: the whole pipeline, on a real data set that scikit-learn ships."""

from typing import TYPE_CHECKING, Any

import streamsel as ss
from streamsel.cli.messages import progress
from streamsel.cli.outputs import print_table
from streamsel.cli.select import interrupted
from streamsel.errors import log, require

if TYPE_CHECKING:
    import pyarrow as pa

    from streamsel.acquire import Policy

_TARGET, _EVENT = "diagnosis", "malignant"
_HELD_OUT = 0.3


def demo() -> None:
    """Run the whole pipeline on a real data set."""
    datasets = require("sklearn.datasets", "demo")
    train, test = _tumours(datasets.load_breast_cancer())
    print(
        f"1. The data: {train.num_rows + test.num_rows} breast tumours from Wisconsin, each with "
        f"{train.num_columns - 1} measurements.\n   {train.num_rows} are used to learn, and "
        f"{test.num_rows} are held out.\n",
        flush=True,
    )
    log.info("The first run compiles its kernels, and later runs reuse them.")
    log.setLevel("WARNING")  # The story says what the notes would.
    model = _select(train, test)
    _acquire(model, train, test)
    print("\nNext, on a table of your own: streamsel select DATA --target COLUMN")


def _tumours(bunch: Any) -> tuple["pa.Table", "pa.Table"]:
    import numpy as np
    import pyarrow as pa

    names = [name.replace(" ", "_") for name in bunch.feature_names]
    table = pa.table([*bunch.data.T, bunch.target_names[bunch.target]], names=[*names, _TARGET])
    order = np.random.default_rng(0).permutation(table.num_rows)
    held = round(_HELD_OUT * table.num_rows)
    return table.take(order[held:]), table.take(order[:held])


def _select(train: "pa.Table", test: "pa.Table") -> "ss.Model":
    with progress() as draw:
        model = ss.select(train, _TARGET, positive=_EVENT, holdout=test, progress=draw)
    if interrupted(model):
        raise KeyboardInterrupt
    candidates = sum(totals.candidates for totals in model.trail.totals)
    print(
        f"2. Selection, among {candidates:,} candidates: the columns, and transforms, products\n"
        f"   and ratios generated from them.\n\n{model}\n",
        flush=True,
    )
    return model


def _acquire(model: "ss.Model", train: "pa.Table", test: "pa.Table") -> None:
    import numpy as np

    require("torch", "demo")
    from streamsel import acquire

    with progress() as draw:
        policy = acquire.fit(train, _TARGET, pool=model, positive=_EVENT, progress=draw)
    events = np.asarray(test[_TARGET]) == _EVENT
    result = policy.run(test)
    ways = [
        (f"the model, given all its {len(model.columns)} columns", model.predict(test)),
        ("the policy, asking case by case", result.prediction),
    ]
    costs = [policy.full_cost, float(result.cost.mean())]
    rows = [
        (way, f"{cost:.2f}", f"{np.mean((chances > 0.5) == events):.1%}")
        for (way, chances), cost in zip(ways, costs, strict=True)
    ]
    everything = train.num_columns - 1
    print(
        "3. A policy asks for one measurement at a time, each at a cost of 1, until it is sure.\n"
    )
    print_table([("on the held-out rows", "mean cost", "accuracy"), *rows], align="<>>")
    print(
        f"\nAsking for everything costs {everything}; the policy spends "
        f"{costs[1] / everything:.0%} of that.\n"
    )
    _print_cases(policy, result, test)


def _print_cases(policy: "Policy", result: Any, test: "pa.Table") -> None:
    """The first case of each length of questioning, and of each diagnosis at the shortest."""
    diagnoses = test[_TARGET].to_pylist()
    shortest = min(map(len, result.queries))
    firsts: dict[tuple[int, str], int] = {}
    for row, (queries, diagnosis) in enumerate(zip(result.queries, diagnoses, strict=True)):
        firsts.setdefault((len(queries), diagnosis if len(queries) == shortest else ""), row)
    cases = [
        (diagnoses[row], f"{result.prediction[row]:.3f}", " > ".join(result.queries[row]) or "-")
        for _, row in sorted(firsts.items())[:5]
    ]
    print("4. Some held-out cases, from the easiest.\n")
    print_table([("truth", f"P({_EVENT})", "asked, in order"), *cases], align="<><")
