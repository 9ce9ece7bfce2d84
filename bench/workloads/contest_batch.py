"""The contest on six real tables, with the lasso and LightGBM beside the streaming selectors."""

from bench.harness import Setting, Table
from bench.workloads import contest


def run(setting: Setting) -> list[Table]:
    return contest.run(setting, (*contest.METHODS, "lasso", "lightgbm"))
