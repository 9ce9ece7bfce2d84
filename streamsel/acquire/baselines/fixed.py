"""Comparisons that do not adapt what they ask: a fixed subset, and a fixed order.

Both use the default method's predictor, refined on their own columns, so that a difference from
the default is owed to the asking alone. With `corrected=False` the predictor has one additive model
for whole rows and subsets alike, as in a file of format 1.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor

from streamsel.acquire.serving.costs import total_price
from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.measuring import NEGLIGIBLE_SHARE
from streamsel.acquire.training.method import Lesson, Method
from streamsel.acquire.training.predictor import Predictor, PredictorAgent
from streamsel.acquire.training.teaching import Teaching
from streamsel.data.storage import Json

Subset = frozenset[int]

_MOST_SUBSETS = 48
_LONGEST_ORDER = 64
_SEARCH_CELLS = 100_000


class Subsets(PredictorAgent):
    """Each effort has its subset, of which the cheapest open column is asked for next."""

    efforts = tuple(k / (_MOST_SUBSETS - 1) for k in range(_MOST_SUBSETS))
    members: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int, *, corrected: bool) -> None:
        super().__init__(pool, outcome, width, corrected=corrected)
        self.register_buffer("members", torch.zeros(_MOST_SUBSETS, len(pool.columns)))

    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        return self.members[(effort * (_MOST_SUBSETS - 1)).round().long()] / (1 + prices)


class Order(PredictorAgent):
    """Asks in order of `priority` until the entropy falls below a threshold set by the effort."""

    efforts = tuple(k / 12 for k in range(13))
    continuous = True
    priority: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int, *, corrected: bool) -> None:
        super().__init__(pool, outcome, width, corrected=corrected)
        self.register_buffer("priority", torch.zeros(len(pool.columns)))

    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        log_shares = self.outputs(state).log_softmax(1)
        entropy = -(log_shares.exp() * log_shares).sum(1)
        unsure = entropy > math.log(log_shares.shape[1]) * 10 ** (-4 * effort**2)
        return self.priority * unsure[:, None]


class _SubsetTrials:
    """The training loss and the price of subsets, tried one change at a time."""

    def __init__(self, predictor: Predictor, lesson: Lesson) -> None:
        self.predictor, self.lesson, self.environment = predictor, lesson, lesson.environment
        rows = lesson.shuffled(len(lesson.train))[: _SEARCH_CELLS // self.environment.n_inputs]
        positions, self.targets = lesson.train.positions[rows], lesson.targets[rows]
        inputs = torch.arange(positions.shape[1], device=rows.device).expand_as(positions)
        self.embeddings = predictor.embedding.each(positions, inputs).transpose(0, 1).contiguous()
        self.free = frozenset((self.environment.cost == 0).nonzero()[:, 0].tolist())
        self.losses: dict[Subset, float] = {}
        self.prices: dict[Subset, float] = {}
        self.expanded: set[Subset] = set()
        self._try([self.free])

    def expand(self, subset: Subset) -> None:
        self.expanded.add(subset)
        changed = (subset ^ {j} for j in range(self.environment.n_columns) if j not in self.free)
        self._try([other for other in changed if other not in self.losses])

    def forward_path(self) -> list[Subset]:
        """Nested subsets, each adding the column that saves the most loss for its price."""
        path = [self.free]
        while len(path[-1]) < self.environment.n_columns and len(path) <= _LONGEST_ORDER:
            self.expand(last := path[-1])
            worth = {
                more: (self.losses[last] - self.losses[more])
                / max(self.prices[more] - self.prices[last], 1e-12)
                for more in (last | {j} for j in range(self.environment.n_columns) if j not in last)
            }
            path.append(max(worth, key=worth.__getitem__))
        return self.useful(path)

    def useful(self, subsets: list[Subset]) -> list[Subset]:
        """The first of the subsets, up to where more would not help."""
        losses = [self.losses[subset] for subset in subsets]
        enough = min(losses) + NEGLIGIBLE_SHARE * (losses[0] - min(losses))
        return subsets[: next(k for k, loss in enumerate(losses) if loss <= enough) + 1]

    def front(self, without: frozenset[Subset] = frozenset()) -> list[Subset]:
        """The subsets tried that no cheaper one beats."""
        front: list[Subset] = []
        for subset in sorted(self.losses, key=lambda s: (self.prices[s], self.losses[s])):
            if subset not in without and (
                not front or self.losses[subset] < self.losses[front[-1]]
            ):
                front.append(subset)
        return self.useful(front) if front else []

    def masks(self, subsets: list[Subset]) -> Tensor:
        columns = range(self.environment.n_columns)
        masks: Tensor = self.environment.numbers(
            [[j in subset for j in columns] for subset in subsets]
        ).bool()
        return masks

    @torch.no_grad()
    def _try(self, subsets: list[Subset]) -> None:
        if not subsets:
            return
        shown = self.masks(subsets)
        blank = self.environment.start(len(subsets)).positions
        known = self.environment.given(blank, shown).known.to(blank.dtype)
        outputs = self.predictor.read(torch.tensordot(known, self.embeddings, 1))[0]
        losses = self.lesson.loss(outputs, self.targets.expand(len(subsets), -1)).mean(1)
        for subset, loss in zip(subsets, losses.tolist(), strict=True):
            self.losses[subset] = loss
            self.prices[subset] = total_price(self.environment.pool.prices[j] for j in subset)


def _refine_on(teaching: Teaching, masks: Tensor) -> None:
    teaching.refine(lambda rows, held: masks[teaching.lesson.integers(len(masks), len(rows))])


@dataclass(frozen=True, kw_only=True)
class FixedSubset(Method[Subsets]):
    """The best subset for each budget: a forward search, then `expansions` of a local one.

    The local search adds or removes one column of each subset on, or next behind, the front of
    price against loss.
    """

    name: ClassVar[str] = "fixed-subset"
    finds_jumps: ClassVar[bool] = True
    in_format_1: ClassVar[Json] = {"corrected": False}
    width: int = 64
    corrected: bool = True
    steps: int | None = None
    expansions: int = 100

    def build(self, pool: Pool, outcome: Outcome) -> Subsets:
        return Subsets(pool, outcome, self.width, corrected=self.corrected)

    def train(self, agent: Subsets, lesson: Lesson) -> None:
        teaching = Teaching(agent.predictor, lesson, self.steps)
        search = _SubsetTrials(agent.predictor, lesson)
        search.forward_path()
        for done in range(1, self.expansions + 1):
            front = search.front()
            waiting = [
                s for s in front + search.front(frozenset(front)) if s not in search.expanded
            ]
            if waiting:
                search.expand(min(waiting, key=search.prices.__getitem__))
            lesson.progress("Searching subsets", done, self.expansions)
        front = search.front()
        while len(front) > _MOST_SUBSETS:
            gains = [search.losses[a] - search.losses[b] for a, b in pairwise(front[:-1])]
            del front[1 + gains.index(min(gains))]
        agent.members.copy_(search.masks(front + front[-1:] * (_MOST_SUBSETS - len(front))))
        _refine_on(teaching, search.masks(front))


@dataclass(frozen=True, kw_only=True)
class FixedOrder(Method[Order]):
    """The order of a forward search, and a stop as soon as the prediction is sure enough."""

    name: ClassVar[str] = "fixed-order"
    needs_classes: ClassVar[bool] = True
    finds_jumps: ClassVar[bool] = True
    in_format_1: ClassVar[Json] = {"corrected": False}
    width: int = 64
    corrected: bool = True
    steps: int | None = None

    def build(self, pool: Pool, outcome: Outcome) -> Order:
        return Order(pool, outcome, self.width, corrected=self.corrected)

    def train(self, agent: Order, lesson: Lesson) -> None:
        teaching = Teaching(agent.predictor, lesson, self.steps)
        search = _SubsetTrials(agent.predictor, lesson)
        masks = search.masks(search.forward_path())
        agent.priority.copy_(masks.sum(0))
        _refine_on(teaching, masks)
