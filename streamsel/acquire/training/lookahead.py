"""The default method: fitted Q-iteration that backs up every action at once.

With λ the loss that a unit of money is worth and D the loss that a value saves, the advantage
over stopping of asking for column a in state s is

    Q(s, a, λ) = G(s, a, λ) − λ·price(s, a)
    G(s, a, λ) = E[ D(s′, s) + γ·max(0, maxₐ′ Q(s′, a′, λ)) ]

A training row shows every column's value, so each state gives a target for every action. The
network learns log G, and takes as inputs λ and how far each price has moved: one fit serves every
budget, and other prices.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from streamsel.acquire.serving.environment import CaseState, FullRows
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import LARGEST_LOG_GAIN, LARGEST_SHIFT, METHOD, TINY
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.loss import Loss
from streamsel.acquire.training.method import Lesson, Method
from streamsel.acquire.training.predictor import PredictorAgent
from streamsel.acquire.training.sampling import Sampler
from streamsel.acquire.training.soap import Soap
from streamsel.acquire.training.teaching import Masks, Teaching

#: The share of training episodes at other prices, and of their columns that cannot be had.
_REPRICED, _UNAVAILABLE = 0.3, 0.06
#: With error costs, this share of the episodes values money as they do, as a run with no budget
#: nearly will. The same share of those is moved to other prices too.
_AT_FAIR = 0.5


class TorchPlanner(PredictorAgent):
    """`serving.planner` computes the same from its weights."""

    efforts = tuple(k / 12 for k in range(13))
    continuous = True
    log_weights: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__(pool, outcome, width)
        self.loss, self.n_columns = Loss(outcome), len(pool.columns)
        self.first = nn.Linear(width + 2 * outcome.width + self.n_columns + 1, width)
        self.repricing = nn.Linear(self.n_columns, width, bias=False)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, self.n_columns + 1)
        nn.init.zeros_(self.repricing.weight)
        nn.init.zeros_(self.last.weight)
        nn.init.constant_(self.last.bias, -1.5)
        #: log λ at effort 0 and at effort 1, in shares of the prior's loss for a unit of money.
        self.register_buffer("log_weights", torch.zeros(2))

    def advantages(
        self, state: CaseState, prices: Tensor, effort: Tensor, shifts: Tensor | None = None
    ) -> Tensor:
        """`shifts` are the log ratios of today's prices to these."""
        sums = self.predictor.embedding(state.positions, state.known)
        seen = self.features(*self.predictor.read(sums), state.known, effort)
        charges = self.weight(effort)[:, None] * (
            prices if shifts is None else prices * shifts.exp()
        )
        return self.log_gains(seen, shifts).exp() - charges

    def weight(self, effort: Tensor) -> Tensor:
        return torch.lerp(self.log_weights[0], self.log_weights[1], effort).exp()

    def effort_at(self, weight: float) -> float:
        high, low = self.log_weights.tolist()
        return min(max((high - math.log(weight)) / (high - low), 0.0), 1.0)

    def features(self, outputs: Tensor, hidden: Tensor, known: Tensor, effort: Tensor) -> Tensor:
        # Only what is known is an input: that a value proved unavailable must teach nothing.
        belief = [outputs, outputs.tanh()]
        if self.loss.outcome.classes:
            means = self.loss.means(outputs)
            belief = [2 * means, (means + TINY).log() / 3]
        columns = known[..., : self.n_columns].to(hidden.dtype)
        return torch.cat([hidden, *belief, columns, 4 * effort[..., None] - 2], -1)

    def log_gains(self, features: Tensor, shifts: Tensor | None) -> Tensor:
        first = self.first(features)
        hidden = (first if shifts is None else first + self.repricing(shifts)).relu_()
        last: Tensor = self.last(hidden + self.second(hidden).relu_())
        return (last[..., :1] + last[..., 1:]).clamp(max=LARGEST_LOG_GAIN)


@dataclass(frozen=True, kw_only=True)
class Lookahead(Method[TorchPlanner]):
    """The default policy.

    width: the size of the embeddings and of the hidden layers.
    steps: the updates that pretrain the predictor on subsets. About half as many come before
        them, on whole rows, and after them, to refine it.
    rounds: the rounds of Q-iteration. For both, None gives fewer to fewer rows.
    discount: γ. The maximum of noisy estimates is too high, and near 1 that bias builds up
        until idle columns seem worth buying. At 0 the policy is greedy, and misses interactions.
    """

    name: ClassVar[str] = METHOD
    finds_jumps: ClassVar[bool] = True
    width: int = 64
    steps: int | None = None
    rounds: int | None = None
    discount: float = 0.3

    def build(self, pool: Pool, outcome: Outcome) -> TorchPlanner:
        return TorchPlanner(pool, outcome, self.width)

    def train(self, agent: TorchPlanner, lesson: Lesson) -> None:
        environment = lesson.environment
        cheapest = min((p for p in environment.cost.tolist() if p > 0), default=1.0)
        dearest_weight = 0.7 / max(cheapest, environment.mean_price / 50)
        agent.log_weights.copy_(
            environment.numbers([dearest_weight, 3e-4 / environment.mean_price]).log()
        )
        if lesson.outcome.error_costs:
            agent.fair_effort = agent.effort_at(1 / lesson.worth.risk)
        teaching = Teaching(agent.predictor, lesson, self.steps)
        rounds = self.rounds or min(max(round(math.sqrt(lesson.n_distinct) / 3.5), 12), 40)
        iteration = _Iteration(agent, lesson, self.discount, rounds, teaching.surprises)
        iteration.run(rounds // 3)
        teaching.refine(iteration.masks())
        iteration.run(rounds - rounds // 3)


class _Iteration:
    """Each round plays episodes, backs up their states, and fits the latest rounds' targets."""

    STATES, ACTIONS, ROUNDS_KEPT, UPDATES, BATCH, RATE = 3072, 24, 6, 80, 384, 8e-3

    def __init__(
        self, agent: TorchPlanner, lesson: Lesson, discount: float, rounds: int, surprises: Tensor
    ) -> None:
        self.agent, self.lesson, self.discount, self.rounds = agent, lesson, discount, rounds
        self.environment = lesson.environment
        layers = nn.ModuleList([agent.first, agent.repricing, agent.second, agent.last])
        self.optimiser = Soap(layers.parameters(), decay=0.05)
        self.done = 0
        self.sampler = Sampler(lesson, surprises)

    def run(self, rounds: int) -> None:
        memory: list[tuple[Tensor, ...]] = []
        for _ in range(rounds):
            with torch.no_grad():
                memory = [*memory, self._back_up(*self._visit())][-self.ROUNDS_KEPT :]
            features, shifts, actions, targets, counts = map(torch.cat, zip(*memory, strict=True))
            pace = min(1, 1.6 * (1 - self.done / self.rounds))
            for rows in self.lesson.integers(len(features), self.UPDATES, self.BATCH):
                log_gains = self.agent.log_gains(features[rows], shifts[rows])
                # Tweedie deviance with power 3/2: least at the mean, and mindful of small gains.
                root = (log_gains.gather(1, actions[rows]).exp() + TINY).sqrt()
                loss = root + (targets[rows] + TINY) / root
                self.optimiser.descend((loss * counts[rows]).mean(), self.RATE * pace)
            self.done += 1
            self.lesson.progress("Learning what to ask", self.done, self.rounds)

    def masks(self) -> Masks:
        """The sets of columns that the policy asks for in each row."""
        lesson, ends = self.lesson, []
        for rows in (lesson.train, lesson.held):
            copies = min(max(12_000 // len(lesson.train), 1), 8)
            repeated = FullRows(rows.positions.repeat(copies, 1))
            start = self.environment.start(len(repeated))
            with torch.no_grad():
                final = self._play(repeated, start, *self._markets(start), 0.05)[0]
            ends.append(torch.unflatten(final.turn, 0, (copies, -1)))

        def draw(rows: Tensor, held: bool) -> Tensor:
            turns = ends[held][lesson.integers(len(ends[held]), len(rows)), rows]
            # A path cut short is a state on the way, where the predictor must be right too. It is
            # cut by another row's length: its own would tell what the columns after the cut held.
            lengths = ends[False][0].amax(1, keepdim=True)
            others = lengths[lesson.integers(len(lengths), len(rows))]
            reach = (others + lengths.float().mean()) * 2 * lesson.uniform(len(rows), 1) + 1
            return (turns > 0) & (turns <= reach)

        return draw

    def _markets(self, start: CaseState) -> tuple[Tensor, Tensor]:
        """An effort and shifts in price for each episode. Closes the columns that cannot be had."""
        uniform, shape = self.lesson.uniform, start.closed.shape
        effort, repriced = uniform(len(start)), uniform(len(start), 1) < _REPRICED
        if (fair := self.agent.fair_effort) is not None:
            at_fair = uniform(len(start)) < _AT_FAIR
            effort = effort.masked_fill(at_fair, fair)
            repriced |= at_fair[:, None] & (uniform(len(start), 1) < _AT_FAIR)
        moved = repriced & (self.environment.cost > 0)
        gone = moved & (uniform(*shape) < _UNAVAILABLE)
        start.closed.logical_or_(gone)
        shifts = LARGEST_SHIFT * (2 * uniform(*shape) - 1) * moved
        return effort, shifts.masked_fill(gone, 2 * LARGEST_SHIFT)

    def _play(
        self, rows: FullRows, start: CaseState, effort: Tensor, shifts: Tensor, exploration: float
    ) -> tuple[CaseState, list[tuple[CaseState, Tensor]]]:
        steps = []

        def explore(state: CaseState, episodes: Tensor, offers: Tensor) -> Tensor:
            steps.append((state, episodes))
            advantages = self.agent.advantages(state, offers, effort[episodes], shifts[episodes])
            actions = self.environment.greedy(advantages, offers)
            return self.lesson.explore(actions, offers, exploration, stop=False)

        return self.environment.play(explore, rows, start), steps

    def _visit(self) -> tuple[CaseState, Tensor, Tensor, Tensor, Tensor]:
        """States that the policy meets, with their rows' positions, efforts, shifts and odds."""
        lesson, environment, n = self.lesson, self.environment, self.STATES // 3
        drawn = self.sampler.draw(n)
        rows = lesson.train[drawn]
        # Some cases arrive with a few columns known, and some with columns that cannot be had.
        draws = lesson.uniform(n, environment.n_columns)
        few = lesson.uniform(n, 1) * min(0.5, 6 / environment.n_columns)
        shown = (draws < few) & (lesson.uniform(n, 1) < 0.25)
        start = environment.given(rows.positions, shown | (environment.cost == 0))
        start.closed.logical_or_((draws > 0.7) & (lesson.uniform(n, 1) < 0.15))
        effort, shifts = self._markets(start)
        steps = self._play(rows, start, effort, shifts, 0.15)[1]
        parts = zip(*(state.parts() for state, _ in steps), strict=True)
        states = CaseState(*map(torch.cat, parts))
        # Deep states would crowd out the early ones, which every case passes through.
        kept = (lesson.uniform(len(states)) * (states.turn.amax(1) + 2)).argsort()[: self.STATES]
        episodes = torch.cat([step[1] for step in steps])[kept]
        facts = rows.positions, effort, shifts, self.sampler.odds[drawn]
        positions, effort, shifts, odds = (fact[episodes] for fact in facts)
        return states[kept], positions, effort, shifts, odds

    def _back_up(self, states: CaseState, *facts: Tensor) -> tuple[Tensor, ...]:
        size = max(2**19 // (self.ACTIONS * max(self.environment.n_inputs, 96)), 8)
        chunks = (slice(start, start + size) for start in range(0, len(states), size))
        parts = [self._targets(states[c], *(fact[c] for fact in facts)) for c in chunks]
        return tuple(torch.cat(part) for part in zip(*parts, strict=True))

    def _targets(
        self, state: CaseState, positions: Tensor, effort: Tensor, shifts: Tensor, odds: Tensor
    ) -> tuple[Tensor, ...]:
        agent, predictor, environment = self.agent, self.agent.predictor, self.environment
        sums = predictor.embedding(state.positions, state.known)
        outputs, hidden = predictor.read(sums)
        features = agent.features(outputs, hidden, state.known, effort)
        weights = agent.weight(effort)[:, None] * shifts.exp()
        actions = self._actions(state, agent.log_gains(features, shifts), weights)
        asked = actions[..., None] == torch.arange(environment.n_columns, device=actions.device)

        next_outputs, next_hidden = predictor.read(
            sums[:, None] + self._added(state, positions, actions)
        )
        saved = self.lesson.worth(next_outputs, outputs[:, None])

        known = state.known[:, None, : environment.n_columns] | asked
        efforts = effort[:, None].expand_as(actions)
        following = agent.features(next_outputs, next_hidden, known, efforts)
        charges = weights[:, None] * environment.prices(state.paid[:, None] | asked)
        advantages = agent.log_gains(following, shifts[:, None]).exp() - charges
        value = (advantages * ~(state.closed[:, None] | asked)).amax(2).clamp(min=0)
        targets = saved + self.discount * value
        return features, shifts, actions, targets, ~state.closed.gather(1, actions) / odds[:, None]

    def _added(self, state: CaseState, positions: Tensor, actions: Tensor) -> Tensor:
        """What each action adds to the sum: its column's embedding, and the terms it completes."""
        environment, embedding = self.environment, self.agent.predictor.embedding
        n_columns, needs = environment.n_columns, environment.needs
        added = embedding.each(positions.gather(1, actions), actions)
        if len(needs):
            lacking = environment.n_needed - state.known[:, :n_columns].float() @ needs.T
            completed = needs.T[actions] * (lacking == 1)[:, None]
            terms = torch.arange(n_columns, environment.n_inputs, device=actions.device)
            added += completed @ embedding.each(
                positions[:, n_columns:], terms.expand(len(state), -1)
            )
        return added

    def _actions(self, state: CaseState, log_gains: Tensor, weights: Tensor) -> Tensor:
        """Every column, or in a large pool the most promising ones and some others at random."""
        n_columns = self.environment.n_columns
        if n_columns <= self.ACTIONS:
            return torch.arange(n_columns, device=weights.device).expand(len(state), -1)
        charges = weights * self.environment.offers(state)
        best = (log_gains.exp() - charges).topk(self.ACTIONS // 3).indices
        keys = self.lesson.uniform(len(state), n_columns).scatter_(1, best, 2.0)
        return keys.masked_fill(state.closed, -1).topk(self.ACTIONS).indices
