"""The default method: fitted Q-iteration that backs up every action at once.

With λ the loss that a unit of money is worth and D the loss that a value saves, the advantage
over stopping of asking for column a in state s is

    Q(s, a, λ) = G(s, a, λ) − λ·price(s, a)
    G(s, a, λ) = E[ D(s′, s) + γ·max(0, maxₐ′ Q(s′, a′, λ)) ]

A training row shows every column's value, so each state gives a target for every action. The
network learns log G, and takes as inputs λ and how far each price has moved: one fit serves every
budget, and other prices. An action brings the column's prerequisites and its panel's free members
with it, so a bundle is valued as a whole. A second head learns E[D] alone, for sharing out a cap.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from streamsel.acquire.serving.environment import CaseState, Tensors
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import LARGEST_LOG_GAIN, LARGEST_SHIFT, METHOD, TINY, Planner
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.boosting import Boosting
from streamsel.acquire.training.data import Sampler, TrainingData, log_shares
from streamsel.acquire.training.method import Method
from streamsel.acquire.training.predictor import Masks, PredictorAgent, PredictorTrainer
from streamsel.acquire.training.soap import Soap
from streamsel.acquire.training.subsets import SubsetSearch

#: The share of training episodes at other prices, and of their columns that cannot be had.
_REPRICED, _UNAVAILABLE = 0.3, 0.06
#: With error costs, this share of the episodes values money as they do, as a run with no budget
#: nearly will. The same share of those is moved to other prices too.
_AT_FAIR = 0.5
#: The steps of forward selection, and the share of the predictor's examples that show their sets.
_MOST_FIXED, _FIXED_SHARE = 16, 0.1


class TorchPlanner(PredictorAgent):
    """`serving.planner` computes the same from its weights."""

    log_weights: Tensor
    boosting: Boosting

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__(pool, outcome, width)
        self.outcome, self.n_columns = outcome, len(pool.columns)
        self.first = nn.Linear(width + 2 * outcome.width + self.n_columns + 1, width)
        self.repricing = nn.Linear(self.n_columns, width, bias=False)
        self.second = nn.Linear(width, width)
        self.last, self.alone = (nn.Linear(width, self.n_columns + 1) for _ in range(2))
        nn.init.zeros_(self.repricing.weight)
        for head in (self.last, self.alone):
            nn.init.zeros_(head.weight)
            nn.init.constant_(head.bias, -1.5)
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
        if self.outcome.classes:
            means = log_shares(outputs).exp()
            belief = [2 * means, (means + TINY).log() / 3]
        columns = known[..., : self.n_columns].to(hidden.dtype)
        return torch.cat([hidden, *belief, columns, 4 * effort[..., None] - 2], -1)

    def log_gains(self, features: Tensor, shifts: Tensor | None) -> Tensor:
        return _log_gains(self.last(self.hidden(features, shifts)))

    def hidden(self, features: Tensor, shifts: Tensor | None) -> Tensor:
        first: Tensor = self.first(features)
        hidden = (first if shifts is None else first + self.repricing(shifts)).relu_()
        return hidden.add(self.second(hidden).relu_())


def _log_gains(head: Tensor) -> Tensor:
    """A head gives what all the columns have in common, and then what each adds."""
    return (head[..., :1] + head[..., 1:]).clamp(max=LARGEST_LOG_GAIN)


@dataclass(frozen=True, kw_only=True)
class Lookahead(Method[TorchPlanner]):
    """The default policy.

    width: the size of the embeddings and of the hidden layers.
    steps: the most updates of the predictor on whole rows. Subsets then get 70% as many.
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

    def serve(self, weights: Tensors, pool: Pool, outcome: Outcome) -> Planner:
        return Planner(weights, pool, outcome)

    def train(self, agent: TorchPlanner, data: TrainingData) -> None:
        environment = data.environment
        cheapest = min((p for p in environment.cost.tolist() if p > 0), default=1.0)
        dearest_weight = 0.7 / max(cheapest, environment.mean_price / 50)
        weights = environment.numbers([dearest_weight, 3e-4 / environment.mean_price])
        agent.log_weights.copy_(weights.log())
        if data.outcome.error_costs:
            agent.fair_effort = agent.effort_at(1 / data.loss.risk)
        trainer = PredictorTrainer(agent.predictor, data, self.steps)
        iteration = _Iteration(agent, trainer, self)
        search = SubsetSearch(agent.predictor, data)
        fixed = search.masks([frozenset(), *search.forward_path(_MOST_FIXED)[1:]])
        iteration.run(iteration.rounds // 3)
        trainer.refine(iteration.masks(fixed))
        iteration.run(iteration.rounds - iteration.done)
        agent.boosting = Boosting(agent.predictor, data, iteration.masks(fixed), fixed)
        agent.boosting.grow(0)


class _Iteration:
    """Each round plays episodes, backs up their states, and fits the latest rounds' targets."""

    STATES, ACTIONS, ROUNDS_KEPT, UPDATES, BATCH, RATE = 3072, 24, 6, 80, 384, 8e-3

    def __init__(self, agent: TorchPlanner, trainer: PredictorTrainer, method: Lookahead) -> None:
        self.agent, self.data, self.environment = agent, trainer.data, trainer.data.environment
        self.rounds = method.rounds or min(max(self.data.n_distinct // 300, 12), 40)
        self.discount, self.done = method.discount, 0
        layers = agent.first, agent.repricing, agent.second, agent.last, agent.alone
        self.optimiser = Soap(nn.ModuleList(layers).parameters(), decay=0.05)
        self.sampler = Sampler(self.data, trainer.information)

    def run(self, rounds: int) -> None:
        agent, memory = self.agent, list[tuple[Tensor, ...]]()
        for _ in range(rounds):
            with torch.no_grad():
                memory = [*memory, self._back_up(*self._visit())][-self.ROUNDS_KEPT :]
            features, shifts, actions, targets, counts = map(torch.cat, zip(*memory, strict=True))
            pace = min(1, 1.6 * (1 - self.done / self.rounds))
            for rows in self.data.integers(len(features), self.UPDATES, self.BATCH):
                hidden = agent.hidden(features[rows], shifts[rows])
                heads = torch.stack([agent.last(hidden), agent.alone(hidden.detach())])
                log_gains = _log_gains(heads).gather(2, actions[rows].expand(2, -1, -1))
                # Tweedie deviance with power 3/2: least at the mean, and mindful of small gains.
                root = (log_gains.exp() + TINY).sqrt()
                loss = root + (targets[rows].transpose(0, 1) + TINY) / root
                self.optimiser.descend((loss * counts[rows]).mean(), self.RATE * pace)
            self.done += 1
            self.data.progress("Learning what to ask", self.done, self.rounds)

    def masks(self, fixed: Tensor) -> Masks:
        """The sets of columns that the policy asks for in each row, and some `fixed` ones."""
        data, ends = self.data, []
        for rows in (data.train, data.held):
            copies = min(max(12_000 // len(data.train), 1), 8)
            repeated = rows.repeat(copies, 1)
            start = self.environment.start(len(repeated))
            with torch.no_grad():
                final = self._play(repeated, start, *self._random_prices(start), 0.05)[0]
            ends.append(torch.unflatten(final.turn, 0, (copies, -1)))

        def draw(rows: Tensor, held: bool) -> Tensor:
            turns = ends[held][data.integers(len(ends[held]), len(rows)), rows]
            # A path cut short is a state on the way, where the predictor must be right too. It is
            # cut by another row's length: its own would tell what the columns after the cut held.
            lengths = ends[False][0].amax(1, keepdim=True)
            others = lengths[data.integers(len(lengths), len(rows))]
            reach = (others + lengths.float().mean()) * 2 * data.uniform(len(rows), 1) + 1
            sets = (
                fixed[(len(fixed) * data.uniform(len(rows)) ** 1.5).long()] | self.environment.free
            )
            at_fixed = data.uniform(len(rows), 1) < _FIXED_SHARE
            return torch.where(at_fixed, sets, (turns > 0) & (turns <= reach))

        return draw

    def _random_prices(self, start: CaseState) -> tuple[Tensor, Tensor]:
        """An effort and shifts in price for each episode. Closes the columns that cannot be had."""
        uniform, shape = self.data.uniform, start.closed.shape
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
        self, rows: Tensor, start: CaseState, effort: Tensor, shifts: Tensor, exploration: float
    ) -> tuple[CaseState, list[tuple[CaseState, Tensor]]]:
        steps = []

        def explore(state: CaseState, episodes: Tensor, offers: Tensor) -> Tensor:
            steps.append((state, episodes))
            advantages = self.agent.advantages(state, offers, effort[episodes], shifts[episodes])
            actions = self.environment.greedy(advantages, offers)
            return self.data.explore(actions, offers, exploration, stop=False)

        return self.environment.play(explore, rows, start), steps

    def _visit(self) -> tuple[CaseState, Tensor, Tensor, Tensor, Tensor]:
        """States that the policy meets, with their rows' positions, efforts, shifts and odds."""
        data, environment, n = self.data, self.environment, self.STATES // 3
        drawn = self.sampler.draw(n)
        rows = data.train[drawn]
        # Some cases arrive with a few columns known, and some with columns that cannot be had.
        draws = data.uniform(n, environment.n_columns)
        few = data.uniform(n, 1) * min(0.5, 6 / environment.n_columns)
        shown = (draws < few) & (data.uniform(n, 1) < 0.25)
        start = environment.given(rows, shown | environment.free)
        start.closed.logical_or_((draws > 0.7) & (data.uniform(n, 1) < 0.15))
        effort, shifts = self._random_prices(start)
        steps = self._play(rows, start, effort, shifts, 0.15)[1]
        parts = zip(*(state.parts() for state, _ in steps), strict=True)
        states = CaseState(*map(torch.cat, parts))
        # Deep states would crowd out the early ones, which every case passes through.
        kept = (data.uniform(len(states)) * (states.turn.amax(1) + 2)).argsort()[: self.STATES]
        episodes = torch.cat([step[1] for step in steps])[kept]
        facts = rows, effort, shifts, self.sampler.odds[drawn]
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

        # From here on, states × actions. Each input that becomes known adds its embedding.
        n_columns, (n, n_actions) = environment.n_columns, actions.shape
        asked = environment.brought(actions) & ~state.closed[:, None]
        columns = state.known[:, None, :n_columns] | asked
        new = environment.with_terms(columns) & ~state.known[:, None]
        inputs = torch.arange(environment.n_inputs, device=actions.device).expand(n, -1)
        added = new.to(sums.dtype) @ predictor.embedding.each(positions, inputs)
        next_outputs, next_hidden = predictor.read(sums[:, None] + added)
        saved = self.data.loss.saved(next_outputs, outputs[:, None])

        following = agent.features(
            next_outputs, next_hidden, columns, effort[:, None].expand_as(actions)
        )
        closed, paid = (
            (part[:, None] | asked).flatten(0, 1) for part in (state.closed, state.paid)
        )
        after = replace(state, known=columns.flatten(0, 1), closed=closed, paid=paid)
        charges = weights[:, None] * environment.offers(after).view(n, n_actions, -1)
        value = (agent.log_gains(following, shifts[:, None]).exp() - charges).amax(2).clamp(min=0)
        targets = torch.stack([saved + self.discount * value, saved], 1)
        return features, shifts, actions, targets, ~state.closed.gather(1, actions) / odds[:, None]

    def _actions(self, state: CaseState, log_gains: Tensor, weights: Tensor) -> Tensor:
        """Every column, or in a large pool the most promising ones and some others at random."""
        n_columns = self.environment.n_columns
        if n_columns <= self.ACTIONS:
            return torch.arange(n_columns, device=weights.device).expand(len(state), -1)
        charges = weights * self.environment.offers(state)
        best = (log_gains.exp() - charges).topk(self.ACTIONS // 3).indices
        keys = self.data.uniform(len(state), n_columns).scatter_(1, best, 2.0)
        return keys.masked_fill(state.closed, -1).topk(self.ACTIONS).indices
