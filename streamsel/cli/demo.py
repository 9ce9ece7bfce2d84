"""`streamsel demo`: the whole pipeline, on a real data set that scikit-learn ships."""

from typing import Any

import streamsel as ss
from streamsel.cli.messages import progress
from streamsel.cli.outputs import print_table
from streamsel.cli.select import interrupted
from streamsel.errors import log, require

_TARGET, _EVENT = "diagnosis", "malignant"
_HELD_OUT = 0.3


def demo() -> None:
    """Run the whole pipeline on a real data set."""
    import numpy as np
    import pyarrow as pa

    bunch = require("sklearn.datasets", "demo").load_breast_cancer()
    names = [name.replace(" ", "_") for name in bunch.feature_names]
    table = pa.table([*bunch.data.T, bunch.target_names[bunch.target]], names=[*names, _TARGET])
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    held = round(_HELD_OUT * len(table))
    train, test = table[held:], table[:held]
    size = f"{len(table)} breast tumours from Wisconsin, each with {len(names)} measurements"
    print(f"1. The data: {size}.")
    print(f"   {len(train)} are used to learn, and {held} are held out.\n", flush=True)
    log.info("The first run compiles its kernels, and later runs reuse them.")
    log.setLevel("WARNING")  # The story says what the notes would.

    with progress() as draw:
        model = ss.select(train, _TARGET, positive=_EVENT, holdout=test, progress=draw)
    if interrupted(model):
        raise KeyboardInterrupt
    count = sum(totals.candidates for totals in model.trail.totals)
    print(f"2. Selection, among {count:,} candidates: the columns, and transforms, products")
    print(f"   and ratios generated from them.\n\n{model}\n", flush=True)

    require("torch", "demo")
    with progress() as draw:
        policy = ss.acquire.fit(train, _TARGET, pool=model, positive=_EVENT, progress=draw)
    result, truth = policy.run(test), np.asarray(test[_TARGET])
    spent, rows = result.cost.mean(), [("on the held-out rows", "mean cost", "accuracy")]
    given_all = f"the model, given all its {len(model.columns)} columns"
    for way, cost, chances in (
        (given_all, policy.full_cost, model.predict(test)),
        ("the policy, asking case by case", spent, result.prediction),
    ):
        rows.append((way, f"{cost:.2f}", f"{np.mean((chances > 0.5) == (truth == _EVENT)):.1%}"))
    print("3. A policy asks for one measurement at a time, each at a cost of 1, until it is sure.")
    print()
    print_table(rows, align="<>>")
    share = spent / len(names)
    print(f"\nAsking for everything costs {len(names)}; the policy spends {share:.0%} of that.\n")

    print("4. Some held-out cases, from the easiest.\n")
    print_table([("truth", f"P({_EVENT})", "asked, in order"), *_cases(result, truth)], align="<><")
    print("\nNext, on a table of your own: streamsel select DATA --target COLUMN")


def _cases(result: Any, diagnoses: Any) -> list[tuple[str, str, str]]:
    """The first case of each length of questioning, and of each diagnosis at the shortest."""
    shortest, firsts = min(map(len, result.queries)), dict[tuple[int, str], tuple[str, str, str]]()
    for queries, truth, chance in zip(result.queries, diagnoses, result.prediction, strict=True):
        kind = len(queries), truth if len(queries) == shortest else ""
        shown = truth if (chance > 0.5) == (truth == _EVENT) else f"{truth} (missed)"
        firsts.setdefault(kind, (shown, f"{chance:.3f}", " > ".join(queries) or "-"))
    return [firsts[kind] for kind in sorted(firsts)[:5]]
