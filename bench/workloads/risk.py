"""Feasible sets beside direct simulation and the published point; wealth over 10⁸ tests."""

import math
import time

import numpy as np

from bench.harness import Setting, Table
from streamsel import risk
from streamsel.investing.investor import Investor
from streamsel.investing.rules import built_in

#: Foster and Stine's boundary point for 1,000 tests and the wealth-only rule with W₀ = ω = 0.5.
PUBLISHED_ORACLE, PUBLISHED_RISK = 101, 657

#: Each pair of estimators, with the directions that are simulated, in degrees.
PAIRS = {
    ("universal", "oracle"): (0, -60),
    ("uniform", "oracle"): (0, -60),
    ("universal", "geometric"): (45, -45, 135),
    ("universal-20", "universal"): (-45, 135),
    ("zhou", "uniform"): (-45, 135),
}


def run(setting: Setting) -> list[Table]:
    return [agreement(setting), published(setting), endurance(setting)]


def agreement(setting: Setting) -> Table:
    n_tests, runs = (30, 60) if setting.quick else (100, 1000)
    rows = []
    for (rule, versus), angles in PAIRS.items():
        found = risk.feasible_set(rule, versus, n_tests=n_tests, directions=8)
        for degrees in angles:
            point = found.point(math.radians(degrees))
            played = found.simulate(point.angle, runs=runs, seed=len(rows))
            rows.append(
                {
                    "rule": rule,
                    "versus": versus,
                    "angle": degrees,
                    "risk": point.risk,
                    "simulated": f"{played.risk:.1f} ± {played.risk_error:.1f}",
                    "rival's risk": point.versus_risk,
                    "rival simulated": f"{played.versus_risk:.1f} ± {played.versus_risk_error:.1f}",
                    "z of the support": round(
                        (played.support - point.support) / played.support_error, 1
                    ),
                }
            )
    return Table(f"Bellman boundary points and simulation: {n_tests} tests, {runs} runs", rows)


def published(setting: Setting) -> Table:
    rows = [{"source": "Foster and Stine", "oracle": PUBLISHED_ORACLE, "rule": PUBLISHED_RISK}]
    for resolution in (1,) if setting.quick else (2, 1):
        found = risk.feasible_set(
            "wealth-universal", n_tests=1000, alpha=0.5, resolution=resolution
        )
        rows.append(
            {
                "source": f"streamsel, resolution {resolution}",
                "oracle": PUBLISHED_ORACLE,
                "rule": found.risk_range(PUBLISHED_ORACLE)[1],
            }
        )
    target = (PUBLISHED_RISK, PUBLISHED_ORACLE)
    point = min(found.boundary, key=lambda p: math.dist((p.risk, p.versus_risk), target))
    played = found.simulate(point.angle, runs=20 if setting.quick else 1000)
    rows += [
        {"source": "nearest computed point", "oracle": point.versus_risk, "rule": point.risk},
        {
            "source": "its worst-case means, simulated",
            "oracle": f"{played.versus_risk:.1f} ± {played.versus_risk_error:.1f}",
            "rule": f"{played.risk:.1f} ± {played.risk_error:.1f}",
        },
    ]
    return Table("The published boundary point: wealth-universal, 1,000 tests, alpha 0.5", rows)


def endurance(setting: Setting) -> Table:
    batch = 100_000
    n_tests = batch * (10 if setting.quick else 1000)
    rows = []
    for name in built_in():
        if name == "revisiting":
            continue
        investor, random = Investor(name, n_tests=n_tests), np.random.default_rng(0)
        wealths, seconds = [], 0.0
        for first in range(0, n_tests, batch):
            p = random.random(batch)
            if first % (n_tests // 5) == 0:
                p[batch // 2] = 1e-30
            start = time.process_time()
            investor.test_many(p)
            seconds += time.process_time() - start
            wealths.append(investor.wealth)
        rows.append(
            {
                "rule": name,
                "rejections": investor.rejected,
                "least wealth": float(np.min(wealths)),
                "negative or NaN": int(np.sum(~(np.array(wealths) >= 0))),
                "last level": investor.level,
                "CPU ns a test": round(1e9 * seconds / n_tests),
            }
        )
    return Table(f"Wealth over {n_tests:,} tests with five signals", rows)
