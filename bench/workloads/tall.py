"""1,000,000 rows × 200 columns with 20 signals."""

from bench.harness import Setting, Table
from bench.race import adelie_lasso, bare, ours, race, support, universal_penalty
from bench.simulated import planted


def run(setting: Setting) -> list[Table]:
    from skglm import Lasso

    rows = 100_000 if setting.quick else 1_000_000
    data = planted(rows, 200)
    methods = {
        "streamsel": ours(data.X, data.y, generate=False),
        "one read, y @ X": bare(lambda: data.y @ data.X),
        **adelie_lasso(data),
        "skglm lasso, told λ": support(Lasso(universal_penalty(data)), data),
    }
    return [race(f"Tall: {rows:,} × 200", data, methods)]
