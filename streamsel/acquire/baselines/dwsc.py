"""Datum-wise sparse classification (Dulac-Arnold, Denoyer, Preux and Gallinari, 2011)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from streamsel.acquire.baselines.dqn import QAgent
from streamsel.acquire.baselines.encoders import NaiveEncoder
from streamsel.acquire.baselines.objective import Objective
from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.data import TrainingData
from streamsel.acquire.training.method import Method


@dataclass(frozen=True, kw_only=True)
class DWSC(Method[QAgent]):
    """A linear score for each column and each class, learnt by policy iteration with rollouts.

    Each of the `iterations` draws states, tries every action in each, follows the current policy
    to the end, and regresses the returns on the states. It plays about `rollouts` episodes, and
    moves the policy a `step` of the way to the regression.
    """

    name: ClassVar[str] = "dwsc"
    needs_classes: ClassVar[bool] = True
    cost_weight: float = 0.02
    balanced: bool = False
    iterations: int = 20
    rollouts: int = 60_000
    step: float = 0.4

    def build(self, pool: Pool, outcome: Outcome) -> QAgent:
        return QAgent(pool, outcome, NaiveEncoder(pool), q=())

    @torch.no_grad()
    def train(self, agent: QAgent, data: TrainingData) -> None:
        objective = Objective(agent, data, self.cost_weight, balanced=self.balanced)
        scores = agent.q[0]
        assert isinstance(scores, nn.Linear)
        for iteration in range(1, self.iterations + 1):
            rows, state = self._states(agent, data)
            design = nn.functional.pad(agent.encoder(state), (0, 1), value=1)
            ridge = 10 * torch.eye(design.shape[1], device=design.device)
            returns = _returns(agent, objective, rows, state)
            fitted = torch.linalg.solve(design.T @ design + ridge, design.T @ returns).T
            step = self.step if iteration > 1 else 1.0
            scores.weight.lerp_(fitted[:, :-1], step)
            scores.bias.lerp_(fitted[:, -1], step)
            objective.check(iteration, self.iterations, by_errors=True)

    def _states(self, agent: QAgent, data: TrainingData) -> tuple[Tensor, CaseState]:
        """Half are random sets of columns, and half lie on the policy's own paths."""
        environment = data.environment
        n = max(self.rollouts // environment.n_columns, 50)
        rows = data.integers(len(data.train), n)
        turn = agent.play(environment, data.train[rows]).turn
        on_path = (turn > 0) & (turn <= 2 * data.uniform(n, 1) * turn.amax(1, keepdim=True))
        at_random = data.uniform(*turn.shape) < data.uniform(n, 1) ** 2
        shown = torch.where(data.uniform(n, 1) < 0.5, on_path, at_random)
        state = environment.given(data.train[rows], shown)
        state.paid.copy_(shown)
        return rows, state


def _returns(agent: QAgent, objective: Objective, rows: Tensor, state: CaseState) -> Tensor:
    """States × actions. Asking again for a known column wastes its price."""
    data = objective.data
    positions, labels, returns = data.train[rows], data.targets[rows], []
    for column in range(agent.n_columns):
        after = data.environment.step(state, torch.full_like(rows, column), positions)
        final = agent.play(data.environment, positions, start=after)
        errors = objective.errors(agent.forward(final)[1].argmax(1), labels)
        returns.append(-errors - objective.per_money * final.spent)
    for named in range(data.outcome.width):
        returns.append(-objective.errors(torch.full_like(labels, named), labels))
    return torch.stack(returns, 1)
