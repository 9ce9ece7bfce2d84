"""A torch agent behind the numpy interface that serving speaks."""

import numpy as np
import torch

from streamsel.acquire.serving.agent import Agent
from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.planner import Tensors
from streamsel.acquire.training.method import TorchAgent, one_thread
from streamsel.data.frame import Floats


class ServedAgent(Agent):
    def __init__(self, agent: TorchAgent, weights: Tensors) -> None:
        self._agent, self.continuous = agent.double().requires_grad_(False).eval(), agent.continuous
        self.efforts = agent.efforts
        agent.load_state_dict({name: torch.tensor(np.array(w)) for name, w in weights.items()})

    @one_thread()
    def advantages(self, state: CaseState, prices: Floats, effort: Floats) -> Floats:
        tensors = _tensors(state), torch.from_numpy(prices), torch.from_numpy(effort)
        return np.asarray(self._agent.advantages(*tensors).numpy())

    @one_thread()
    def outputs(self, state: CaseState) -> Floats:
        return np.asarray(self._agent.outputs(_tensors(state)).numpy())

    def attention(self, state: CaseState) -> Floats | None:
        weights = self._agent.attention(_tensors(state))
        return None if weights is None else np.asarray(weights.numpy())


def _tensors(state: CaseState) -> CaseState:
    return CaseState(*map(torch.from_numpy, state.parts()))
