"""What a spending rule costs in estimation error: testimator risk, and feasible sets of risks.

A feasible set holds every pair of cumulative risks that some sequence of means can give.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from streamsel.data.storage import PathLike
from streamsel.errors import StreamselError, number, whole
from streamsel.investing.bellman import Recursion, check_size
from streamsel.investing.chain import ORACLE, chain_of
from streamsel.investing.investor import Investor
from streamsel.investing.spending import SpendingRule
from streamsel.investing.testimator import oracle_risk as oracle_risk
from streamsel.investing.testimator import testimator_power as testimator_power
from streamsel.investing.testimator import testimator_risk as testimator_risk
from streamsel.report.pictures import save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLUE, _GREY = "#1f6fb2", "#6b7785"


@dataclass(frozen=True)
class BoundaryPoint:
    """The risks that maximise cos(angle)·risk + sin(angle)·versus_risk; the angle is in radians."""

    angle: float
    risk: float
    versus_risk: float

    @property
    def support(self) -> float:
        """That maximum."""
        return math.cos(self.angle) * self.risk + math.sin(self.angle) * self.versus_risk


@dataclass(frozen=True)
class SimulatedPoint(BoundaryPoint):
    """Mean losses over simulated streams, with their standard errors."""

    risk_error: float
    versus_risk_error: float
    support_error: float


@dataclass(frozen=True)
class FeasibleSet:
    """A convex set of (risk of `rule`, risk of `versus`), each summed over `n_tests` means."""

    rule: str
    versus: str
    n_tests: int
    alpha: float
    wealth: float
    #: In the order of their angles, which include every multiple of π/4.
    boundary: tuple[BoundaryPoint, ...]
    #: The furthest that the set can reach beyond the polygon through `boundary`, grids aside.
    gap: float
    _investors: list[Investor] = field(repr=False, compare=False)
    _recursion: Recursion = field(repr=False, compare=False)

    @property
    def setting(self) -> str:
        tests = f"{self.n_tests:,} test{'s' * (self.n_tests > 1)}"
        return f"{tests}, alpha {self.alpha:g}, initial wealth {self.wealth:g}"

    def point(self, angle: float) -> BoundaryPoint:
        """The boundary point in any direction."""
        angle = number("The angle", angle)
        return BoundaryPoint(angle, *self._recursion.solve(angle))

    def risk_range(self, versus_risk: float) -> tuple[float, float]:
        """The least and the most risk that the rule can have when its rival has `versus_risk`."""
        x = number("versus_risk", versus_risk)
        crossings = [p.risk for p in self.boundary if p.versus_risk == x]
        for p, q in pairwise([*self.boundary, self.boundary[0]]):
            if (p.versus_risk - x) * (q.versus_risk - x) < 0:
                along = (x - p.versus_risk) / (q.versus_risk - p.versus_risk)
                crossings.append(p.risk + along * (q.risk - p.risk))
        if not crossings:
            reach = [p.versus_risk for p in self.boundary]
            raise StreamselError(
                f"No means give {self.versus} a risk of {x:g}. "
                f"Choose one from {min(reach):.6g} to {max(reach):.6g}."
            )
        return min(crossings), max(crossings)

    def simulate(self, angle: float, *, runs: int = 200, seed: int = 0) -> SimulatedPoint:
        """Play the worst-case means for `angle` against real investors, and average the losses.

        Only the choice of means comes from the recursion. Wealth is exact and the losses are
        squared errors of drawn Y, so the distance from `point(angle)` shows the grids' error.
        """
        angle, runs = number("The angle", angle), whole("runs", runs, 2)
        recursion = self._recursion
        check_size(self.n_tests * math.prod(recursion.sizes) // 4)
        choices = np.empty((self.n_tests, *recursion.sizes), np.uint16)
        recursion.solve(angle, choices)
        random = np.random.default_rng(seed)
        losses = np.zeros((runs, 2))
        for loss in losses:
            investors = [copy(investor) for investor in self._investors]
            for j, noise in enumerate(random.standard_normal(self.n_tests).tolist()):
                states = [c.nearest(i) for c, i in zip(recursion.chains, investors, strict=False)]
                mean = float(recursion.means[choices[j, states[0], [*states, 0][1]]])
                p = math.erfc(abs(mean + noise) / math.sqrt(2))
                kept = [investor.test(p) for investor in investors] + [mean > 1]
                loss += [noise**2 if keeps else mean**2 for keeps in kept[:2]]
        support = losses @ [math.cos(angle), math.sin(angle)]
        errors = np.column_stack([losses, support]).std(axis=0, ddof=1) / math.sqrt(runs)
        return SimulatedPoint(angle, *losses.mean(axis=0).tolist(), *errors.tolist())


def feasible_set(
    rule: str | SpendingRule = "universal",
    versus: str | SpendingRule = "oracle",
    *,
    n_tests: int = 100,
    alpha: float = 0.05,
    wealth: float | None = None,
    accounting: str | None = None,
    directions: int = 40,
    resolution: float = 1.0,
    progress: Callable[[str, int, int | None], None] | None = None,
) -> FeasibleSet:
    """The risks that `rule` and `versus`, another rule or "oracle", can have on the same stream.

    Test j sees Y ~ N(μ_j, 1) and estimates μ_j by Y if it rejects, else by 0. Each mean may depend
    on the earlier outcomes. `alpha`, `wealth` and `accounting` are those of `Investor`, for both
    rules. At most `directions` boundary points are found, each where the outline is least certain.
    `resolution` scales the number of grid points for wealth and for the means.
    """
    n_tests, directions = whole("n_tests", n_tests, 1), whole("directions", directions, 8)
    if not 0.1 <= number("resolution", resolution) <= 20:
        raise StreamselError(f"resolution must be from 0.1 to 20, not {resolution}.")
    if str(rule).lower() == "oracle":
        raise StreamselError("The oracle can only be the rival. Give it as `versus`.")
    rules = [rule] if str(versus).lower() == "oracle" else [rule, versus]
    investors = [
        Investor(each, alpha=alpha, wealth=wealth, n_tests=n_tests, accounting=accounting)
        for each in rules
    ]
    # Two rules multiply their states, so each gets coarser grids than it does against the oracle.
    spacing, step = (0.015, 0.1) if len(investors) == 1 else (0.05, 0.2)
    chains = [*(chain_of(each, n_tests, spacing / resolution) for each in investors), ORACLE]
    recursion = Recursion(chains[0], chains[1], n_tests, step / resolution)

    boundary: list[BoundaryPoint] = []
    angle, gap = 0.0, math.inf
    for done in range(directions):
        if progress:
            progress("Tracing the boundary", done, directions)
        boundary.append(BoundaryPoint(angle, *recursion.solve(angle)))
        boundary.sort(key=lambda point: point.angle)
        if done < 7:
            angle = (done + 1) * math.pi / 4
            continue
        gap, angle = max(_gap(p, q) for p, q in pairwise([*boundary, boundary[0]]))
        if gap <= 1e-6 * boundary[0].risk:
            break
    return FeasibleSet(
        rule=investors[0].rule.name,
        versus=investors[1].rule.name if investors[1:] else "oracle",
        n_tests=n_tests,
        alpha=float(alpha),
        wealth=investors[0].wealth,
        boundary=tuple(boundary),
        gap=gap,
        _investors=investors,
        _recursion=recursion,
    )


def plot(feasible: FeasibleSet, path: PathLike | None = None) -> "Figure":
    """Draw a feasible set, and save it if `path` (.png, .svg, .pdf or .jpg) is given."""
    from matplotlib.figure import Figure

    outline = [*feasible.boundary, feasible.boundary[0]]
    risks, rivals = [point.risk for point in outline], [point.versus_risk for point in outline]
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes = figure.subplots()
    axes.fill(rivals, risks, color=_BLUE, alpha=0.18, linewidth=0, label="feasible risks")
    axes.plot(rivals, risks, ".-", color=_BLUE, markersize=5, label="computed boundary points")
    axes.axline((0, 0), slope=1, color=_GREY, linestyle="--", linewidth=1, label="equal risk")
    right, top = 1.05 * max(rivals), 1.05 * max(risks)
    # Equal scales show at a glance which rule is worse, unless they would squash the set.
    if max(right, top) < 2 * min(right, top):
        right = top = max(right, top)
    axes.set(xlim=(0, right), ylim=(0, top))
    axes.set_xlabel(f"Cumulative risk of {feasible.versus}", parse_math=False)
    axes.set_ylabel(f"Cumulative risk of {feasible.rule}", parse_math=False)
    title = f"Feasible risks: {feasible.rule} against {feasible.versus}\n{feasible.setting}"
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    if path is not None:
        save(figure, path)
    return figure


def _gap(p: BoundaryPoint, q: BoundaryPoint) -> tuple[float, float]:
    """The height of the triangle between a chord and its two supporting lines, and its normal."""
    dx, dy = q.risk - p.risk, q.versus_risk - p.versus_risk
    turn = (q.angle - p.angle) % math.tau
    part = (math.atan2(-dx, dy) - p.angle) % math.tau
    if not 0 < part < turn:
        return 0.0, p.angle
    height = math.hypot(dx, dy) * math.sin(part) * math.sin(turn - part) / math.sin(turn)
    return height, (p.angle + part) % math.tau
