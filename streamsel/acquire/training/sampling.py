"""Training rows drawn by how much they teach."""

import torch
from torch import Tensor

from streamsel.acquire.training.method import TrainingData


class Sampler:
    """Most is learnt from a few rows, such as those of a rare class or near a boundary.

    They are drawn more often, and count for less by their `odds`, which takes noise out of a mean
    and leaves it unbiased. Each `importance` steers as many draws as are left to chance.
    """

    def __init__(self, data: TrainingData, *importance: Tensor) -> None:
        shares = torch.stack([one / (one.mean() + 1e-9) for one in importance])
        odds = 1 + shares.sum(0)
        self.data, self.odds = data, odds / odds.mean()
        self._cumulative = (odds.double().cumsum(0) / odds.double().sum()).float()

    def draw(self, n: int) -> Tensor:
        rows = torch.searchsorted(self._cumulative, self.data.uniform(n))
        return rows.clamp(max=len(self.odds) - 1)
