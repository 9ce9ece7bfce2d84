"""The default method: fitted Q-iteration that backs up every action at once.

With λ the loss that a unit of money is worth and D the loss that a value saves, the advantage
over stopping of asking for column a in state s is

    Q(s, a, λ) = G(s, a, λ) − λ·price(s, a)
    G(s, a, λ) = E[ D(s′, s) + γ·max(0, maxₐ′ Q(s′, a′, λ)) ]

A training row shows every column's value, so each state gives a target for every action. The
network learns log G and takes λ as an input: one fit serves every budget.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from streamsel.acquire.serving.environment import CaseState, FullRows
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.method import Lesson, Method, descend
from streamsel.acquire.training.predictor import Masks, PredictorAgent, pretrain, refine


class Planner(PredictorAgent):
    efforts = tuple(k / 12 for k in range(13))
    continuous = True
    log_weights: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__(pool, outcome, width)
        self.n_columns = len(pool.columns)
        self.first = nn.Linear(width + 2 * outcome.width + self.n_columns + 1, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, self.n_columns + 1)
        nn.init.zeros_(self.last.weight)
        nn.init.constant_(self.last.bias, -1.5)
        #: log λ at effort 0 and at effort 1, in shares of the prior's loss for a unit of money.
        self.register_buffer("log_weights", torch.zeros(2))

    def advantages(self, state: CaseState, prices: Tensor, effort: Tensor) -> Tensor:
        sums = self.predictor.embedding(state.positions, state.known)
        seen = self.features(*self.predictor.read(sums), state.known, effort)
        return self.log_gains(seen).exp() - self.weight(effort)[:, None] * prices

    def weight(self, effort: Tensor) -> Tensor:
        return torch.lerp(self.log_weights[0], self.log_weights[1], effort).exp()

    def features(self, outputs: Tensor, hidden: Tensor, known: Tensor, effort: Tensor) -> Tensor:
        # Only what is known is an input: that a value proved unavailable must teach nothing.
        outcome = self.predictor.outcome
        means = outcome.means(outputs)
        belief = (
            [2 * means, (means + 1e-4).log() / 3] if outcome.classes else [outputs, outputs.tanh()]
        )
        columns = known[..., : self.n_columns].to(hidden.dtype)
        return torch.cat([hidden, *belief, columns, 4 * effort[..., None] - 2], -1)

    def log_gains(self, features: Tensor) -> Tensor:
        hidden = self.first(features).relu()
        last: Tensor = self.last(hidden + self.second(hidden).relu())
        return (last[..., :1] + last[..., 1:]).clamp(max=3)


@dataclass(frozen=True, kw_only=True)
class Lookahead(Method[Planner]):
    """The default policy.

    width: the size of the embeddings and of the hidden layers.
    steps: the updates that pretrain the predictor; half as many more refine it.
    rounds: the rounds of Q-iteration. For both, None gives fewer to fewer rows.
    discount: γ. The maximum of noisy estimates is too high, and near 1 that bias builds up
        until idle columns seem worth buying. At 0 the policy is greedy, and misses interactions.
    """

    name: ClassVar[str] = "lookahead"
    width: int = 64
    steps: int | None = None
    rounds: int | None = None
    discount: float = 0.5

    def build(self, pool: Pool, outcome: Outcome) -> Planner:
        return Planner(pool, outcome, self.width)

    def train(self, agent: Planner, lesson: Lesson) -> None:
        environment = lesson.environment
        cheapest = min((p for p in environment.cost.tolist() if p > 0), default=1.0)
        dearest_weight = 0.7 / max(cheapest, environment.mean_price / 50)
        agent.log_weights.copy_(
            environment.tensor([dearest_weight, 3e-4 / environment.mean_price]).log()
        )
        pretrain(agent.predictor, lesson, self.steps)
        rounds = self.rounds or min(max(round(math.sqrt(lesson.n_distinct) / 3), 12), 48)
        iteration = _Iteration(agent, lesson, self.discount, rounds)
        iteration.run(rounds // 3)
        refine(agent.predictor, lesson, iteration.masks(), self.steps)
        iteration.run(rounds - rounds // 3)


class _Iteration:
    """Each round plays episodes, backs up their states, and fits the latest rounds' targets."""

    STATES, ACTIONS, ROUNDS_KEPT, UPDATES, BATCH, RATE = 3072, 24, 3, 96, 256, 4e-3

    def __init__(self, agent: Planner, lesson: Lesson, discount: float, rounds: int) -> None:
        self.agent, self.lesson, self.discount, self.rounds = agent, lesson, discount, rounds
        self.environment = lesson.environment
        prior = agent.predictor.prior.expand(len(lesson.targets), -1)
        self.unit = float(lesson.outcome.loss(prior, lesson.targets).mean())
        layers = nn.ModuleList([agent.first, agent.second, agent.last])
        self.optimiser = torch.optim.AdamW(
            layers.parameters(), self.RATE, weight_decay=0.05, fused=True
        )
        self.done = 0

    def run(self, rounds: int) -> None:
        memory: list[tuple[Tensor, ...]] = []
        for _ in range(rounds):
            with torch.no_grad():
                visited = self._visit()
                memory.append(self._back_up(*visited))
            features, actions, targets, valid = map(
                torch.cat, zip(*memory[-self.ROUNDS_KEPT :], strict=True)
            )
            self.optimiser.param_groups[0]["lr"] = self.RATE * min(
                1, 1.6 * (1 - self.done / self.rounds)
            )
            for rows in self.lesson.integers(len(features), self.UPDATES, self.BATCH):
                log_gains = self.agent.log_gains(features[rows]).gather(1, actions[rows])
                # Tweedie deviance with power 3/2: least at the mean, and mindful of small gains.
                root = (log_gains.exp() + 1e-4).sqrt()
                loss = root + (targets[rows] + 1e-4) / root
                descend(self.optimiser, (loss * valid[rows]).mean())
            self.done += 1
            del memory[: -self.ROUNDS_KEPT]
            self.lesson.progress("Learning what to ask", self.done, self.rounds)

    def masks(self) -> Masks:
        """The sets of columns that the policy asks for in each row."""
        lesson, ends = self.lesson, []
        for rows in (lesson.train, lesson.held):
            copies = min(max(16_000 // len(rows), 1), 8)
            repeated = FullRows(rows.positions.repeat(copies, 1))
            with torch.no_grad():
                final = self._play(repeated, self.environment.start(len(repeated)), 0.05)[0]
            ends.append(torch.unflatten(final.turn, 0, (copies, -1)))

        def draw(rows: Tensor, held: bool) -> Tensor:
            turns = ends[held][lesson.integers(len(ends[held]), len(rows)), rows]
            # A path cut short is a state on the way, where the predictor must be right too.
            reach = turns.amax(1, keepdim=True) * 2 * lesson.uniform(len(rows), 1) + 1
            return (turns > 0) & (turns <= reach)

        return draw

    def _play(
        self, rows: FullRows, start: CaseState, exploration: float
    ) -> tuple[CaseState, Tensor, list[tuple[CaseState, Tensor]]]:
        effort = self.lesson.uniform(len(rows))
        choose, steps = self.agent.chooser(effort), []

        def explore(state: CaseState, episodes: Tensor, offers: Tensor) -> Tensor:
            actions = choose(state, episodes, offers)
            return self.lesson.explore(actions, offers, exploration, stop=False)

        def watch(state: CaseState, episodes: Tensor, actions: Tensor) -> None:
            steps.append((state, episodes))

        return self.environment.play(explore, rows, start, watch=watch), effort, steps

    def _visit(self) -> tuple[CaseState, Tensor, Tensor]:
        """States that the policy meets, with their rows' positions and their efforts."""
        lesson, environment, n = self.lesson, self.environment, self.STATES // 3
        rows = lesson.train[lesson.integers(len(lesson.train), n)]
        # Some cases arrive with a few columns known, and some with columns that cannot be had.
        draws = lesson.uniform(n, environment.n_columns)
        few = lesson.uniform(n, 1) * min(0.5, 6 / environment.n_columns)
        shown = (draws < few) & (lesson.uniform(n, 1) < 0.25)
        start = environment.given(rows.positions, shown | (environment.cost == 0))
        start.closed.logical_or_((draws > 0.7) & (lesson.uniform(n, 1) < 0.15))
        _, effort, steps = self._play(rows, start, 0.15)
        episodes = torch.cat([step[1] for step in steps])
        states = CaseState.join([step[0] for step in steps])
        # Deep states would crowd out the early ones, which every case passes through.
        kept = (lesson.uniform(len(states)) * (states.turn.amax(1) + 2)).argsort()[: self.STATES]
        return states[kept], rows.positions[episodes[kept]], effort[episodes[kept]]

    def _back_up(self, states: CaseState, positions: Tensor, effort: Tensor) -> tuple[Tensor, ...]:
        size = max(2**19 // (self.ACTIONS * max(self.environment.n_inputs, 96)), 8)
        chunks = (slice(start, start + size) for start in range(0, len(states), size))
        parts = [self._targets(states[c], positions[c], effort[c]) for c in chunks]
        return tuple(torch.cat(part) for part in zip(*parts, strict=True))

    def _targets(self, state: CaseState, positions: Tensor, effort: Tensor) -> tuple[Tensor, ...]:
        agent, predictor, environment = self.agent, self.agent.predictor, self.environment
        n_columns = environment.n_columns
        sums = predictor.embedding(state.positions, state.known)
        outputs, hidden = predictor.read(sums)
        features = agent.features(outputs, hidden, state.known, effort)
        actions = self._actions(state, features, effort)
        asked = torch.zeros(*actions.shape, n_columns, dtype=torch.bool, device=actions.device)
        asked.scatter_(2, actions[..., None], True)

        next_sums = sums[:, None] + predictor.embedding.each(positions.gather(1, actions), actions)
        if len(environment.needs):
            lacking = (
                environment.n_needed - state.known[:, :n_columns].float() @ environment.needs.T
            )
            completed = environment.needs.T[actions] * (lacking == 1)[:, None]
            terms = torch.arange(n_columns, environment.n_inputs, device=actions.device)
            next_sums += completed @ predictor.embedding.each(
                positions[:, n_columns:], terms.expand(len(state), -1)
            )
        next_outputs, next_hidden = predictor.read(next_sums)
        saved = self.lesson.outcome.divergence(next_outputs, outputs[:, None]) / self.unit

        known = state.known[:, None, :n_columns] | asked
        following = agent.features(
            next_outputs, next_hidden, known, effort[:, None].expand_as(actions)
        )
        prices = environment.prices(state.paid[:, None] | asked)
        advantages = agent.log_gains(following).exp() - agent.weight(effort)[:, None, None] * prices
        value = (advantages * ~(state.closed[:, None] | asked)).amax(2).clamp(min=0)
        return features, actions, saved + self.discount * value, ~state.closed.gather(1, actions)

    def _actions(self, state: CaseState, features: Tensor, effort: Tensor) -> Tensor:
        """Every column, or in a large pool the most promising ones and some others at random."""
        n_columns = self.environment.n_columns
        if n_columns <= self.ACTIONS:
            return torch.arange(n_columns, device=effort.device).expand(len(state), -1)
        charges = self.agent.weight(effort)[:, None] * self.environment.offers(state)
        best = (self.agent.log_gains(features).exp() - charges).topk(self.ACTIONS // 3).indices
        keys = self.lesson.uniform(len(state), n_columns).scatter_(1, best, 2.0)
        return keys.masked_fill(state.closed, -1).topk(self.ACTIONS).indices
